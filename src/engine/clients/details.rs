//! What `CLIENT LIST` says about a connection. It is brought up to date once per batch of commands.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Client, CountedAs, Session};
use crate::acl::User;
use crate::engine::invalidation::{CacheOptions, Scope};
use crate::engine::{Subscription, unix_millis};
use crate::protocol::Protocol;

/// What the other end of a connection is to this server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Normal,
    Replica,
    Primary,
}

#[derive(Default)]
pub struct Details {
    pub role: Role,
    pub address: String,
    pub local_address: String,
    pub descriptor: i32,
    pub user: Arc<User>,
    pub library_name: String,
    pub library_version: String,
    /// Exempt from `maxmemory-clients`.
    pub no_evict: bool,
    /// In milliseconds since the Unix epoch.
    pub connected_at: u64,
    pub activity: Activity,
    pub(in crate::engine) cache: Option<CacheOptions>,
}

impl Details {
    /// Who gets its invalidations: 0 for itself, and -1 for nobody.
    pub(in crate::engine) fn redirection(&self) -> i64 {
        self.cache.map_or(-1, |cache| cache.redirect.unwrap_or(0) as i64)
    }
}

/// A copy of parts of the session.
#[derive(Default)]
pub struct Activity {
    /// In milliseconds since the Unix epoch.
    pub at: u64,
    pub subscriptions: [usize; 3],
    pub watches: usize,
    pub is_monitor: bool,
    db: usize,
    queued: Option<usize>,
    queued_bytes: usize,
    no_touch: bool,
    pub command: Option<&'static str>,
    commands: u64,
}

impl Activity {
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

impl Session {
    #[inline]
    pub fn publish_activity(&self, unix_millis: u64) {
        self.client.membership.set(CountedAs::Subscribed, self.is_subscribed());
        self.client.membership.set(CountedAs::Watching, self.watch_count() > 0);
        self.client.details.lock().activity = Activity {
            at: unix_millis,
            subscriptions: Subscription::ALL.map(|kind| self.subscriptions.of(kind).len()),
            watches: self.watch_count(),
            is_monitor: self.is_monitor,
            db: self.db,
            queued: self.multi.queued(),
            queued_bytes: self.multi.held_bytes(),
            no_touch: self.no_touch,
            command: self.latest_command,
            commands: self.commands,
        };
    }
}

impl Client {
    /// Lists this as one end of a replication link.
    pub fn introduce(&self, role: Role, address: Option<String>) {
        let details = &mut *self.details.lock();
        details.role = role;
        self.membership.set(CountedAs::Connected, role != Role::Replica);
        details.address = address.unwrap_or(std::mem::take(&mut details.address));
    }

    /// Whether it is in a blocking command, in `WAIT` or the like, or held by a pause.
    pub fn is_waiting(&self) -> bool {
        self.is_blocked.load(Relaxed) || self.membership.has(CountedAs::Suspended)
    }

    /// The memory that its buffers, its `MULTI` queue and the names that it listens for take.
    pub fn memory(&self) -> usize {
        self.traffic.buffers.get() as usize + self.mail_len() + self.held_names.bytes()
    }

    /// Its line in `CLIENT LIST`, without the line end.
    pub fn describe(&self) -> String {
        let (name, mail, protocol) = (self.name.lock().clone(), self.mail_len() as u64, self.protocol());
        let (traffic, memory, details) = (&self.traffic, self.memory(), self.details.lock());
        let Details { activity, role, .. } = &*details;
        let flags = [
            ('O', activity.is_monitor),
            ('S', *role == Role::Replica),
            ('M', *role == Role::Primary),
            ('P', activity.is_subscribed()),
            ('x', activity.queued.is_some()),
            ('b', self.is_waiting()),
            ('t', details.cache.is_some()),
            ('R', details.cache.is_some_and(|cache| cache.is_redirect_broken)),
            ('B', details.cache.is_some_and(|cache| cache.scope == Scope::Broadcast)),
            ('U', details.address.starts_with('/')),
            ('e', details.no_evict),
            ('T', activity.no_touch),
        ];
        let flags: String = flags.iter().filter(|(_, is_set)| *is_set).map(|(letter, _)| letter).collect();
        let seconds_since = |time: u64| unix_millis().saturating_sub(time.max(details.connected_at)) / 1000;
        let fields: [(&str, &dyn std::fmt::Display); 32] = [
            ("addr", &details.address),
            ("laddr", &details.local_address),
            ("fd", &details.descriptor),
            ("name", &String::from_utf8_lossy(&name)),
            ("age", &seconds_since(0)),
            ("idle", &seconds_since(activity.at)),
            ("flags", &if flags.is_empty() { "N" } else { &flags }),
            ("db", &activity.db),
            ("sub", &activity.subscriptions[0]),
            ("psub", &activity.subscriptions[1]),
            ("ssub", &activity.subscriptions[2]),
            ("multi", &activity.queued.map_or(-1, |queued| queued as i64)),
            ("watch", &activity.watches),
            ("qbuf", &traffic.unread.get()),
            // Clients parse these fields, which describe buffers that only Redis has.
            ("qbuf-free", &0),
            ("argv-mem", &0),
            ("multi-mem", &activity.queued_bytes),
            ("rbs", &0),
            ("rbp", &0),
            ("obl", &0),
            ("oll", &0),
            ("omem", &(traffic.unsent.get() + mail)),
            ("tot-mem", &memory),
            ("events", &if traffic.unsent.get() == 0 { "r" } else { "rw" }),
            ("cmd", &activity.command.unwrap_or("NULL")),
            ("user", &String::from_utf8_lossy(details.user.name())),
            ("redir", &details.redirection()),
            ("resp", &if protocol == Protocol::Resp2 { 2 } else { 3 }),
            ("lib-name", &details.library_name),
            ("lib-ver", &details.library_version),
            ("tot-net-in", &traffic.received.get()),
            ("tot-net-out", &traffic.sent.get()),
        ];
        let mut line = format!("id={}", self.id);
        for (field, value) in fields.into_iter().chain([("tot-cmds", &activity.commands as _)]) {
            let _ = write!(line, " {field}={value}");
        }
        line
    }
}
