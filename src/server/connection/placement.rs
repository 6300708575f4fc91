//! Moves a connection to another worker when the server's role changes: a replica spreads them, a primary gathers them.
//!
//! Only plain TCP sockets can be registered anew. The others stay where they are, and work all the same.

use std::any::Any;
use std::io;
use std::pin::Pin;

use tokio::net::TcpStream;

use super::Connection;

impl Connection {
    #[inline]
    pub(super) fn is_misplaced(&self) -> bool {
        // A subscriber belongs beside the applier, which then wakes no other thread to deliver a message.
        self.is_spread != (self.server.engine.reads_may_share() && !self.session.is_subscribed())
            && !self.is_waiting()
            && self.socket.as_deref().is_some_and(|socket| (socket as &dyn Any).is::<TcpStream>())
    }

    pub(super) fn move_to_worker(mut self: Box<Self>) -> io::Result<()> {
        let socket = self.socket.take().and_then(|socket| (socket as Box<dyn Any>).downcast::<TcpStream>().ok());
        let socket = socket.ok_or(io::ErrorKind::NotConnected)?.into_std()?;
        self.is_spread = !self.is_spread;
        self.worker = self.server.workers.assign(self.is_spread);
        self.trim_timer = None;
        let runtime = self.server.workers.get(self.worker).clone();
        // Boxed, since this future and the one that it starts would otherwise contain each other.
        let resumed: Pin<Box<dyn Future<Output = io::Result<()>> + Send>> = Box::pin(async move {
            self.socket = Some(Box::new(TcpStream::from_std(socket)?));
            self.run().await
        });
        runtime.spawn(resumed);
        Ok(())
    }
}
