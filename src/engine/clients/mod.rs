//! A connection as other connections see it: something to list, send messages to, and close.

mod details;
mod eviction;
mod session;
mod totals;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

pub use self::details::{Details, Role};
use self::eviction::HeldNames;
pub(super) use self::session::{Leftover, Leftovers};
pub use self::session::{Replies, Session};
pub use self::totals::{CountedAs, Flow};
use self::totals::{Membership, Totals};
use super::unix_millis;
use crate::config::BufferLimit;
use crate::figures::Counter;
use crate::memory::Exemption;
use crate::protocol::{Protocol, Reply, RespReply};

/// A mailbox that has grown past this gives its buffer away with the mail.
const KEPT_MAILBOX: usize = 512;
/// A smaller mailbox is that of a client that keeps up, and not worth a write to a shared count.
const EXEMPT_MAILBOX: usize = 16 * 1024;

bitflags::bitflags! {
    /// What a connection is woken for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Signals: u8 {
        const MAIL = 1;
        const KILL = 1 << 1;
        /// Stop blocking as if the timeout had passed.
        const UNBLOCK = 1 << 2;
        const UNBLOCK_WITH_ERROR = 1 << 3;
        /// It has said `QUIT`, and stays listed only until its last replies are sent.
        const LEAVING = 1 << 4;
    }
}

#[derive(Default)]
pub struct Client {
    /// 0 for the server's own sessions.
    pub id: u64,
    pub name: Mutex<Vec<u8>>,
    /// Waiting in a blocking command.
    pub is_blocked: AtomicBool,
    pub membership: Membership,
    pub details: Mutex<Details>,
    pub traffic: Traffic,
    pub(super) held_names: HeldNames,
    signals: AtomicU8,
    waker: Mutex<Option<Waker>>,
    mailbox: Mutex<Mailbox>,
}

/// In bytes, written only by the connection's I/O worker.
#[derive(Default)]
pub struct Traffic {
    pub received: Counter,
    pub sent: Counter,
    pub unread: Counter,
    pub unsent: Counter,
    pub buffers: Counter,
}

#[derive(Default)]
struct Mailbox {
    mail: RespReply,
    /// The outbox's position when the latest mail was written.
    position: u64,
    /// Where the answer of a blocked command belongs. The mail behind it may make that answer stale.
    answer_at: Option<usize>,
    over_soft_limit_since: Option<Instant>,
    exemption: Exemption,
}

impl Client {
    /// Names the task to wake.
    pub fn attach(&self, waker: &Waker) {
        *self.waker.lock() = Some(waker.clone());
    }

    pub fn signal(&self, signals: Signals) {
        if signals.contains(Signals::KILL) {
            self.membership.end();
        }
        let before = Signals::from_bits_retain(self.signals.fetch_or(signals.bits(), Ordering::AcqRel));
        if !before.contains(signals) {
            self.wake();
        }
    }

    fn wake(&self) {
        self.waker.lock().iter().for_each(Waker::wake_by_ref);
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
    ///
    /// The mail leaves once the log has reached `position`.
    pub fn send(&self, limit: &BufferLimit, position: u64, write: impl FnOnce(&mut RespReply)) {
        if self.signals().contains(Signals::KILL) {
            return;
        }
        let Mailbox { mail, position: latest, over_soft_limit_since, exemption, .. } = &mut *self.mailbox.lock();
        *latest = position.max(*latest);
        write(mail);
        if limit.is_exceeded(mail.bytes.len(), over_soft_limit_since) {
            tracing::warn!("Closing client {}: {} bytes of messages are waiting for it", self.id, mail.bytes.len());
            (mail.bytes, *exemption) = Default::default();
            self.membership.totals.output_overflows.fetch_add(1, Ordering::Relaxed);
            self.signal(Signals::KILL);
        } else if mail.bytes.capacity() >= EXEMPT_MAILBOX {
            exemption.cover(mail.bytes.capacity(), 0);
        }
        self.signal(Signals::MAIL);
    }

    pub fn mail_len(&self) -> usize {
        self.mailbox.lock().mail.bytes.len()
    }

    /// Moves the mail, up to any answer's place, to the end of `output`. Returns the position that it has to wait for.
    pub fn collect_mail(&self, output: &mut Vec<u8>) -> u64 {
        let Mailbox { mail, position, answer_at, over_soft_limit_since, exemption } = &mut *self.mailbox.lock();
        *over_soft_limit_since = None;
        self.clear(Signals::MAIL);
        if let Some(at) = answer_at {
            output.extend(mail.bytes.drain(..std::mem::take(at).min(mail.bytes.len())));
        } else if mail.bytes.capacity() <= KEPT_MAILBOX {
            output.append(&mut mail.bytes);
        } else {
            match std::mem::take(&mut mail.bytes) {
                bytes if output.is_empty() => *output = bytes,
                bytes => output.extend(bytes),
            }
            exemption.cover(0, 0);
        }
        *position
    }

    /// Keeps the mail from now on behind the answer that the client's blocked command is about to get.
    pub(super) fn reserve_place_for_answer(&self) {
        let mailbox = &mut *self.mailbox.lock();
        mailbox.answer_at = Some(mailbox.mail.bytes.len());
    }

    /// For when the answer has been taken, or has not come after all.
    pub fn release_place_for_answer(&self) {
        let mailbox = &mut *self.mailbox.lock();
        if mailbox.answer_at.take().is_some() && !mailbox.mail.bytes.is_empty() {
            self.signal(Signals::MAIL);
        }
    }

    /// Starts loading what every request touches.
    #[inline]
    pub fn prefetch(&self) {
        crate::memory::prefetch(std::ptr::from_ref(&self.signals).addr());
    }
}

#[derive(Default)]
pub struct Clients {
    register: Mutex<Register>,
    pub totals: Arc<Totals>,
    /// The replies that all clients together have left unread.
    pub unsent_bytes: AtomicUsize,
    /// Under `maxmemory-clients`: what they held when last counted, and all their growth since.
    memory_bound: AtomicUsize,
}

#[derive(Default)]
struct Register {
    open: BTreeMap<u64, Arc<Client>>,
    latest_id: u64,
}

impl Clients {
    /// Registers a connection, unless `limit` are open already.
    pub fn admit(&self, limit: usize) -> Option<Arc<Client>> {
        let register = &mut *self.register.lock();
        if register.open.len() >= limit {
            self.totals.rejected.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        self.totals.accepted.fetch_add(1, Ordering::Relaxed);
        register.latest_id += 1;
        let details = Mutex::new(Details { connected_at: unix_millis(), ..Details::default() });
        let membership = Membership::new(self.totals.clone());
        let client = Client { id: register.latest_id, details, membership, ..Client::default() };
        Some(register.open.entry(client.id).or_insert(Arc::new(client)).clone())
    }

    pub fn remove(&self, id: u64) {
        self.register.lock().open.remove(&id).inspect(|client| client.membership.end());
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.register.lock().open.get(&id).cloned()
    }

    /// Those that have not been told to close.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.register.lock().open.values().filter(|client| !client.signals().contains(Signals::KILL)).cloned().collect()
    }
}
