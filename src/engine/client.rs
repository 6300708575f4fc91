//! A connection as other connections see it: something to list, send messages to, and close.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

use crate::config::BufferLimit;
use crate::protocol::{Protocol, Reply, RespReply};

bitflags::bitflags! {
    /// What a connection is woken for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Signals: u8 {
        const MAIL = 1;
        const KILL = 1 << 1;
        /// Stop blocking as if the timeout had passed.
        const UNBLOCK = 1 << 2;
        const UNBLOCK_WITH_ERROR = 1 << 3;
    }
}

#[derive(Default)]
pub struct Client {
    /// 0 for the server's own sessions.
    pub id: u64,
    pub name: Mutex<Vec<u8>>,
    /// Waiting in a blocking command.
    pub is_blocked: AtomicBool,
    signals: AtomicU8,
    waker: OnceLock<Waker>,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    mail: RespReply,
    over_soft_limit_since: Option<Instant>,
}

impl Client {
    /// Names the task to wake. It stays the same for the life of the connection.
    pub fn attach(&self, waker: &Waker) {
        self.waker.get_or_init(|| waker.clone());
    }

    pub fn signal(&self, signals: Signals) {
        let before = Signals::from_bits_retain(self.signals.fetch_or(signals.bits(), Ordering::AcqRel));
        if let Some(waker) = self.waker.get().filter(|_| !before.contains(signals)) {
            waker.wake_by_ref();
        }
    }

    #[inline]
    pub fn signals(&self) -> Signals {
        Signals::from_bits_retain(self.signals.load(Ordering::Acquire))
    }

    pub fn clear(&self, signals: Signals) {
        self.signals.fetch_and(!signals.bits(), Ordering::AcqRel);
    }

    /// The protocol that mail is written in.
    pub fn protocol(&self) -> Protocol {
        self.mailbox.lock().mail.protocol()
    }

    pub fn set_protocol(&self, protocol: Protocol) {
        self.mailbox.lock().mail.set_protocol(protocol);
    }

    /// Adds to what the client gets unasked. One that lets more than `limit` pile up is closed.
    pub fn send(&self, limit: &BufferLimit, write: impl FnOnce(&mut RespReply)) {
        if self.signals().contains(Signals::KILL) {
            return;
        }
        let Mailbox { mail, over_soft_limit_since } = &mut *self.mailbox.lock();
        write(mail);
        if limit.is_exceeded(mail.bytes.len(), over_soft_limit_since) {
            tracing::warn!("Closing client {}: {} bytes of messages are waiting for it", self.id, mail.bytes.len());
            mail.bytes = Vec::new();
            self.signal(Signals::KILL);
        }
        self.signal(Signals::MAIL);
    }

    pub fn mail_len(&self) -> usize {
        self.mailbox.lock().mail.bytes.len()
    }

    /// Moves any mail to the end of `output`.
    #[inline]
    pub fn collect_mail(&self, output: &mut Vec<u8>) {
        if self.signals().contains(Signals::MAIL) {
            let mail = &mut self.mailbox.lock().mail.bytes;
            self.clear(Signals::MAIL);
            output.append(mail);
            mail.shrink_to(16 * 1024);
        }
    }
}

/// The open connections, by id.
#[derive(Default)]
pub struct Clients {
    open: Mutex<BTreeMap<u64, Arc<Client>>>,
    latest_id: AtomicU64,
}

impl Clients {
    /// Registers a connection, unless `limit` are open already.
    pub fn admit(&self, limit: usize) -> Option<Arc<Client>> {
        let mut open = self.open.lock();
        (open.len() < limit).then(|| {
            let id = self.latest_id.fetch_add(1, Ordering::Relaxed) + 1;
            open.entry(id).or_insert(Arc::new(Client { id, ..Client::default() })).clone()
        })
    }

    pub fn remove(&self, id: u64) {
        self.open.lock().remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.open.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.open.lock().values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.open.lock().len()
    }
}
