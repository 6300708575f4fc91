//! Opening the ports, and handing each new connection to a worker.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::{info, warn};

use super::{Server, connection};
use crate::config::Config;

/// After a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Listener(TcpListener);

pub fn bind(config: &Config) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for address in config.bind.iter().filter(|_| config.port != 0) {
        match address.resolve(config.port).and_then(|address| listen(address, config.tcp_backlog)) {
            Ok(listener) => listeners.push(Listener(listener)),
            Err(error) if address.optional && error.kind() != ErrorKind::AddrInUse => {
                info!("Not listening on {}: {error}", address.host);
            }
            Err(error) => {
                // Redis's words, which start-up scripts look for.
                return Err(error).context(format!("Failed listening on port {} of {}", config.port, address.host));
            }
        }
    }
    if listeners.is_empty() {
        bail!("there is nothing to listen on: check port and bind");
    }
    Ok(listeners)
}

fn listen(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    TcpListener::from_std(socket.into())
}

impl Listener {
    pub async fn accept_for(self, server: Arc<Server>) {
        loop {
            if let Err(error) = self.0.accept().await.and_then(|(stream, _)| hand_over(stream, &server)) {
                warn!("Cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn hand_over(stream: TcpStream, server: &Arc<Server>) -> io::Result<()> {
    let worker = server.workers.assign(server.engine.reads_in_parallel());
    let (stream, server) = (stream.into_std()?, server.clone());
    // Registered again there, so that the worker itself polls it.
    server.workers.get(worker).clone().spawn(async move {
        stream.set_nodelay(true)?;
        let addresses = connection::Addresses { remote: stream.peer_addr().ok(), local: stream.local_addr().ok() };
        connection::serve(server, worker, Box::new(TcpStream::from_std(stream)?), addresses).await
    });
    Ok(())
}
