//! The connection as the server's own commands see it.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use super::Socket;
use crate::config::Config;
use crate::engine::{Details, Next, Transaction};
use crate::protocol::{Outcome, Reply};
use crate::replication::Introduction;
use crate::server::Server;

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Writes the reply of a command that had to wait.
pub type Answer = Box<dyn FnOnce(&mut dyn Reply) -> Outcome + Send>;

/// Gets the socket, and whatever input followed the command.
type Successor = Box<dyn FnOnce(Box<dyn Socket>, Vec<u8>) -> BoxFuture<()> + Send>;

/// Both are `None` on a Unix socket.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub remote: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
    pub descriptor: i32,
}

impl Addresses {
    /// Whether the client is on this machine.
    pub fn is_local(&self) -> bool {
        self.remote.is_none_or(|address| address.ip().to_canonical().is_loopback())
    }

    /// Fills them in for `CLIENT LIST`.
    pub(super) fn describe(&self, config: &Config, details: &mut Details) {
        let path = || format!("{}:0", config.dir.join(config.unixsocket.clone().unwrap_or_default()).display());
        [details.address, details.local_address] =
            [self.remote, self.local].map(|it| it.map_or_else(path, |it| it.to_string()));
        details.descriptor = self.descriptor;
    }
}

pub struct Peer {
    pub server: Arc<Server>,
    pub addresses: Addresses,
    pub introduction: Introduction,
    /// The replication offset that covers this connection's writes in earlier turns.
    pub(super) write_offset: u64,
    pub(super) suspended: Option<BoxFuture<Answer>>,
    /// The suspended command writes before it answers.
    pub(super) will_have_written: bool,
    pub(super) successor: Option<Successor>,
    /// Where the successor runs, if not on an I/O worker's thread.
    pub successor_runtime: Option<tokio::runtime::Handle>,
}

impl Peer {
    pub(super) fn new(server: Arc<Server>, addresses: Addresses) -> Self {
        Self {
            server,
            addresses,
            introduction: Introduction::default(),
            write_offset: 0,
            suspended: None,
            will_have_written: false,
            successor: None,
            successor_runtime: None,
        }
    }

    /// The replication offset that covers everything this connection has written.
    pub fn write_offset(&self, tx: &mut Transaction) -> u64 {
        if tx.has_written() { tx.publish_effects() } else { self.write_offset }
    }

    /// Answers later. The connection runs nothing else meanwhile, and drops the future if it closes.
    ///
    /// Only for [`Caller::Client`](crate::engine::Caller::Client): `EXEC` and scripts cannot wait.
    pub fn suspend(&mut self, tx: &mut Transaction, answer: impl Future<Output = Answer> + Send + 'static) {
        tx.then(Next::Suspend);
        self.suspended = Some(Box::pin(answer));
    }

    /// The same for a command that writes meanwhile. Its answer waits for the log, and `WAIT` counts its writes.
    pub fn suspend_writer(&mut self, tx: &mut Transaction, answer: impl Future<Output = Answer> + Send + 'static) {
        self.will_have_written = true;
        self.suspend(tx, answer);
    }

    /// Ends the exchange of commands and replies. Once the replies so far are sent, `successor` has the socket.
    ///
    /// It runs on an I/O worker's thread, and the client stays listed until it ends or is killed.
    pub fn hand_over<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        tx: &mut Transaction,
        successor: impl FnOnce(Box<dyn Socket>, Vec<u8>) -> F + Send + 'static,
    ) {
        tx.then(Next::Close);
        self.successor = Some(Box::new(|socket, input| Box::pin(successor(socket, input))));
    }
}
