//! Opening the ports and the Unix socket, and handing each new connection to a worker.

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
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::{debug, info, warn};

use super::connection::{self, Addresses};
use super::{Server, admin};
use crate::config::Config;

/// After a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The longest idle time that Linux takes for its probes.
const MAX_KEEPALIVE: Duration = Duration::from_secs(32_767);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Plain,
    Tls,
    Metrics,
}

pub enum Listener {
    Tcp(TcpListener, Service),
    /// The path is removed when the listener is dropped.
    Unix(UnixListener, PathBuf),
}

pub fn bind(config: &Config) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    let ports =
        [(config.port, Service::Plain), (config.tls_port, Service::Tls), (config.metrics_port, Service::Metrics)];
    for (port, service) in ports.into_iter().filter(|(port, _)| *port != 0) {
        for address in &config.bind {
            match address.resolve(port).and_then(|address| listen(address, config.tcp_backlog)) {
                Ok(listener) => listeners.push(Listener::Tcp(listener, service)),
                Err(error) if address.optional && error.kind() != ErrorKind::AddrInUse => {
                    info!("Not listening on {}: {error}", address.host);
                }
                // Redis's words, which start-up scripts look for.
                Err(error) => {
                    return Err(error).context(format!("Failed listening on port {port} of {}", address.host));
                }
            }
        }
    }
    if let Some(path) = &config.unixsocket {
        let listener = listen_on_path(path, config).with_context(|| format!("Failed listening on {path:?}"))?;
        listeners.push(Listener::Unix(listener, path.clone()));
    }
    if listeners.iter().all(|listener| matches!(listener, Listener::Tcp(_, Service::Metrics))) {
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

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

impl Listener {
    pub async fn accept_for(self, server: Arc<Server>) {
        loop {
            if let Err(error) = self.accept(server.clone()).await {
                warn!("Cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    /// A client's socket is registered again on its worker, so that the worker itself polls it.
    async fn accept(&self, server: Arc<Server>) -> io::Result<()> {
        let (socket, service) = match self {
            Self::Tcp(listener, service) => (Socket::from(listener.accept().await?.0.into_std()?), Some(*service)),
            Self::Unix(listener, _) => (Socket::from(listener.accept().await?.0.into_std()?), None),
        };
        let worker = server.workers.assign(server.engine.reads_may_share());
        server.workers.get(worker).clone().spawn(async move {
            let [remote, local] = [socket.peer_addr()?, socket.local_addr()?].map(|address| address.as_socket());
            let addresses = Addresses { remote, local, descriptor: socket.as_raw_fd() };
            let socket: Box<dyn connection::Socket> = match service {
                None => Box::new(UnixStream::from_std(socket.into())?),
                Some(Service::Plain) => Box::new(tcp_stream(socket, &server)?),
                Some(Service::Tls) => Box::pin(shake_hands(tcp_stream(socket, &server)?, &server)).await?,
                Some(Service::Metrics) => {
                    return Box::pin(admin::serve_metrics(server, TcpStream::from_std(socket.into())?)).await;
                }
            };
            connection::serve(server, worker, socket, addresses).await
        });
        Ok(())
    }
}

fn tcp_stream(socket: Socket, server: &Server) -> io::Result<TcpStream> {
    let (stream, idle) = (TcpStream::from_std(socket.into())?, server.engine.config().tcp_keepalive.min(MAX_KEEPALIVE));
    stream.set_nodelay(true)?;
    if !idle.is_zero() {
        let probes = TcpKeepalive::new().with_time(idle).with_interval((idle / 3).max(Duration::from_secs(1)));
        SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(3))?;
    }
    Ok(stream)
}

async fn shake_hands(stream: TcpStream, server: &Server) -> io::Result<Box<dyn connection::Socket>> {
    let (tls, client) = (server.admin.tls.load_full(), stream.peer_addr()?);
    let secured = tokio::time::timeout(TLS_HANDSHAKE_TIME, tls.accept(stream)).await?;
    Ok(Box::new(secured.inspect_err(|error| debug!("The TLS handshake with {client} failed: {error}"))?))
}
