//! The commands of replication, and the socket that a replica opens.

mod attach;
mod role;
mod shard;
mod tokens;
mod wait;

use std::sync::Arc;

use tokio::net::TcpStream;

pub use self::shard::FAILOVER as SHARD_FAILOVER;
use super::ServerFn;
use super::tls::Tls;
use crate::commands::{Command, Family, Topic};
use crate::config::{Address, Config};
use crate::replication::{Dialing, Duplex};

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        attach::REPLCONF,
        attach::PSYNC,
        attach::SYNC,
        role::REPLICAOF,
        role::SLAVEOF,
        role::ROLE,
        role::FAILOVER,
        shard::FAILOVER,
        shard::SKIP_CONFIRMATION,
    ],
};

pub const WAITS: Family<ServerFn> =
    Family { group: Topic::Connection, commands: &[wait::WAIT, wait::WAITAOF, tokens::REPLTOKEN, tokens::WAITTOKEN] };

const fn command(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler)
}

pub fn dial(Address { host, port }: Address, config: Arc<Config>) -> Dialing {
    Box::pin(async move {
        let socket = TcpStream::connect((host.as_str(), port)).await?;
        socket.set_nodelay(true)?;
        if !config.tls_replication {
            return Ok(Box::new(socket) as Box<dyn Duplex>);
        }
        Ok(Box::new(Tls::load(&config).map_err(std::io::Error::other)?.connect(&host, socket).await?))
    })
}
