//! Opening the ports and the Unix socket, and handing each new connection to an I/O worker.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tracing::{debug, info, warn};

use super::socket::ClientSocket;
use super::{Addresses, Connection, News, Peer};
use crate::config::Config;
use crate::engine::Session;
use crate::server::Server;

/// After a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The longest idle time that Linux takes for its probes.
const MAX_KEEPALIVE: Duration = Duration::from_secs(32_767);

const PROTECTED: &str = "-DENIED The server is in protected mode: the default user has no password, so only clients on \
    the same machine are accepted. Set a password with requirepass, or set protected-mode to no if the network is \
    trusted.\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Plain,
    Tls,
}

pub enum Listener {
    Tcp(TcpListener, Service),
    Unix(UnixListener),
}

/// Removes the Unix socket when it is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The listeners belong to the runtime that is current, which has to be the first thread's.
pub fn bind(config: &Config) -> anyhow::Result<(Vec<Listener>, Option<SocketFile>)> {
    let mut listeners = Vec::new();
    for (port, service) in [(config.port, Service::Plain), (config.tls_port, Service::Tls)] {
        listeners.extend(bind_port(port, config)?.into_iter().map(|listener| Listener::Tcp(listener, service)));
    }
    if let Some(path) = &config.unixsocket {
        let listener = listen_on_path(path, config).with_context(|| format!("Failed listening on {path:?}"))?;
        listeners.push(Listener::Unix(listener));
    }
    if listeners.is_empty() {
        bail!("there is nothing to listen on: check port and bind");
    }
    Ok((listeners, config.unixsocket.clone().map(SocketFile)))
}

/// Listens on each of the `bind` interfaces, unless `port` is 0.
pub fn bind_port(port: u16, config: &Config) -> anyhow::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in config.bind.iter().filter(|_| port != 0) {
        match address.resolve(port).and_then(|address| listen(address, config.tcp_backlog)) {
            Ok(listener) => listeners.push(listener),
            Err(error) if address.optional && error.kind() != ErrorKind::AddrInUse => {
                info!("Not listening on {}: {error}", address.host);
            }
            // Redis's words, which start-up scripts look for.
            Err(error) => return Err(error).context(format!("Failed listening on port {port} of {}", address.host)),
        }
    }
    Ok(listeners)
}

pub async fn pause_after_failure(error: &io::Error) {
    warn!("Cannot accept a connection: {error}");
    tokio::time::sleep(ACCEPT_PAUSE).await;
}

fn listen(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    TcpListener::from_std(socket.into())
}

fn listen_on_path(path: &Path, config: &Config) -> io::Result<UnixListener> {
    // Only a socket that a dead server left behind is replaced.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if config.unixsocketperm != 0 {
        fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
    }
    socket.listen(config.tcp_backlog)?;
    UnixListener::from_std(socket.into())
}

impl Listener {
    pub async fn accept_for(self, server: Arc<Server>) {
        let mut changes = server.engine.config_changes();
        changes.mark_changed();
        loop {
            let outcome = tokio::select! {
                biased;
                Ok(()) = changes.changed() => self.set_keepalive(server.engine.config().tcp_keepalive),
                outcome = self.accept(&server) => outcome,
            };
            if let Err(error) = outcome {
                pause_after_failure(&error).await;
            }
        }
    }

    /// Connections inherit the listener's options, which saves each of them five system calls.
    fn set_keepalive(&self, idle: Duration) -> io::Result<()> {
        let Self::Tcp(listener, _) = self else { return Ok(()) };
        let (socket, idle) = (SockRef::from(listener), idle.min(MAX_KEEPALIVE));
        let probes = TcpKeepalive::new().with_time(idle).with_interval((idle / 3).max(Duration::from_secs(1)));
        if idle.is_zero() { socket.set_keepalive(false) } else { socket.set_tcp_keepalive(&probes.with_retries(3)) }
    }

    async fn accept(&self, server: &Arc<Server>) -> io::Result<()> {
        let (listener, service) = match self {
            Self::Tcp(listener, service) => (listener, *service),
            Self::Unix(listener) => {
                let socket = listener.accept().await?.0;
                let addresses = Addresses { remote: None, local: None, descriptor: socket.as_raw_fd() };
                welcome(server, Box::new(socket), 0, addresses);
                return Ok(());
            }
        };
        let (socket, remote) = listener.accept().await?;
        let addresses =
            Addresses { remote: Some(remote), local: socket.local_addr().ok(), descriptor: socket.as_raw_fd() };
        match service {
            Service::Plain => welcome(server, Box::new(socket), 0, addresses),
            Service::Tls => {
                let (server, thread, socket) = (server.clone(), server.net.placement.aside(), socket.into_std()?);
                server.workers.get(thread).clone().spawn(async move {
                    let (tls, socket) = (server.admin.tls.load_full(), TcpStream::from_std(socket)?);
                    let secured = tokio::time::timeout(TLS_HANDSHAKE_TIME, tls.accept(socket)).await?;
                    let socket =
                        secured.inspect_err(|error| debug!("The TLS handshake with {remote} failed: {error}"))?;
                    welcome(&server, Box::new(socket), thread, addresses);
                    io::Result::Ok(())
                });
            }
        }
        Ok(())
    }
}

/// Lists a new client, or turns it away. `thread` is watching its socket.
pub(in crate::server) fn welcome(
    server: &Arc<Server>,
    mut socket: Box<dyn ClientSocket>,
    thread: usize,
    addresses: Addresses,
) {
    let (engine, config) = (&server.engine, server.engine.config());
    let is_stranger = !addresses.is_local() && engine.users.default_user().rules().needs_no_password();
    let admitted = match config.protected_mode && is_stranger {
        true => Err(PROTECTED),
        false => engine.clients.admit(config.maxclients).ok_or("-ERR max number of clients reached\r\n"),
    };
    let client = match admitted {
        Ok(client) => client,
        Err(refusal) => {
            return drop(tokio::spawn(async move {
                socket.write_all(refusal.as_bytes()).await?;
                socket.shutdown().await
            }));
        }
    };
    addresses.describe(&config, &mut client.details.lock());
    let (session, peer) = (Session::new(client, addresses.is_local(), engine), Peer::new(server.clone(), addresses));
    let mut connection = Box::new(Connection::new(socket, thread, session, peer));
    connection.layout = server.net.placement.layout(&config, engine.reads_may_share());
    server.net.lanes[server.net.placement.assign(connection.layout)].io_worker.add([News::Arrived(connection)]);
}
