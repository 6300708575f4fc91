//! The kinds of socket that a client can have.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub trait ClientSocket: Socket {
    /// Has the calling thread watch it from now on, under a new descriptor.
    ///
    /// After an error the thread that watched it before goes on doing so, which is only slower.
    fn register_here(&mut self) -> io::Result<RawFd>;
}

impl ClientSocket for TcpStream {
    fn register_here(&mut self) -> io::Result<RawFd> {
        *self = Self::from_std(self.as_fd().try_clone_to_owned()?.into())?;
        Ok(self.as_raw_fd())
    }
}

impl ClientSocket for UnixStream {
    fn register_here(&mut self) -> io::Result<RawFd> {
        *self = Self::from_std(self.as_fd().try_clone_to_owned()?.into())?;
        Ok(self.as_raw_fd())
    }
}

impl ClientSocket for TlsStream<TcpStream> {
    fn register_here(&mut self) -> io::Result<RawFd> {
        self.get_mut().0.register_here()
    }
}
