//! What the engine remembers about one connection between its commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Client;
use crate::acl::User;
use crate::config::Permission;
use crate::engine::commands::multi::{Multi, Watch};
use crate::engine::invalidation::ClientCache;
use crate::engine::pubsub::Subscriptions;
use crate::engine::scripts::Debugger;
use crate::engine::{Engine, Entry, State, Subscription};
use crate::protocol::RespReply;
use crate::store::KeyName;

/// The default is a session of the server's own, with no connection behind it.
#[derive(Default)]
pub struct Session {
    pub client: Arc<Client>,
    pub user: Arc<User>,
    /// The client is on this machine.
    pub is_local: bool,
    pub needs_login: bool,
    pub db: usize,
    pub replies: Replies,
    pub is_monitor: bool,
    /// It has sent `READONLY`, so a replica in cluster mode serves its reads.
    pub reads_from_replica: bool,
    pub latest_command: Option<&'static str>,
    pub commands: u64,
    /// Its commands do not count as uses of keys.
    pub no_touch: bool,
    pub(in crate::engine) debugger: Debugger,
    pub multi: Multi,
    pub subscriptions: Subscriptions,
    pub(in crate::engine) cache: Option<Box<ClientCache>>,
    pub(in crate::engine) watches: hashbrown::HashMap<KeyName, Watch>,
}

/// What `CLIENT REPLY` has asked for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Replies {
    #[default]
    On,
    Off,
    SkipOne,
    /// The request to skip gets no reply either.
    SkipTwo,
}

impl Session {
    /// A client's session, as the default user.
    pub fn new(client: Arc<Client>, is_local: bool, engine: &Engine) -> Self {
        let user = engine.users.default_user().clone();
        client.details.lock().user = user.clone();
        Self { client, user, is_local, needs_login: !engine.users.is_open(), ..Self::default() }
    }

    /// A session of the server's own that is listed as a client.
    pub fn internal(client: Arc<Client>) -> Self {
        Self { client, ..Self::default() }
    }

    /// Takes back the reply that begins at `start`, if the client has asked not to get it.
    #[inline]
    pub fn filter_reply(&mut self, output: &mut RespReply, start: usize) {
        self.replies = match self.replies {
            Replies::On => return,
            Replies::Off => Replies::Off,
            Replies::SkipOne => Replies::On,
            Replies::SkipTwo => Replies::SkipOne,
        };
        output.truncate(start);
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.any()
    }

    pub fn is_caching(&self) -> bool {
        self.cache.is_some()
    }

    pub fn is_permitted(&self, permission: Permission) -> bool {
        permission == Permission::Yes || permission == Permission::Local && self.is_local
    }

    /// Whether a command of this session can run beside other readers.
    #[inline]
    pub fn can_share(&self, entry: &Entry) -> bool {
        entry.can_share() || entry.is_exec() && !self.multi.needs_exclusive
    }

    pub fn watch_count(&self) -> usize {
        self.watches.len()
    }

    pub(in crate::engine) fn stop_caching(&mut self, engine: &Engine) {
        if let Some(cache) = self.cache.take() {
            engine.invalidation.stop(&self.client, *cache);
        }
    }

    /// Gives up its watches, subscriptions and cache, and stops monitoring.
    pub fn leave(&mut self, engine: &Engine) {
        self.stop_caching(engine);
        if self.is_monitor {
            engine.monitors.set(&self.client, false);
        }
        engine.leftovers.add(self.watches.drain().map(|(name, _)| Leftover::Watch(name)));
        let id = self.client.id;
        engine.leftovers.add(self.subscriptions.take().map(|(kind, name)| Leftover::Subscription(kind, name, id)));
        self.client.held_names.clear();
    }
}

pub enum Leftover {
    Watch(KeyName),
    Subscription(Subscription, Arc<[u8]>, u64),
    Waiter(u64),
}

/// What sessions gave up while they had no exclusive access. The next exclusive turn starts by removing it.
#[derive(Default)]
pub struct Leftovers {
    any: AtomicBool,
    items: Mutex<Vec<Leftover>>,
}

impl Leftovers {
    pub fn add(&self, leftovers: impl Iterator<Item = Leftover>) {
        for leftover in leftovers {
            let mut items = self.items.lock();
            items.push(leftover);
            self.any.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn clear_away(&self, state: &mut State) {
        if !self.any.load(Ordering::Relaxed) {
            return;
        }
        let mut items = self.items.lock();
        self.any.store(false, Ordering::Relaxed);
        for leftover in std::mem::take(&mut *items) {
            match leftover {
                Leftover::Watch(name) => state.store.interests_mut().unwatch(&name),
                Leftover::Subscription(kind, name, id) => state.channels.remove(kind, &name, id),
                Leftover::Waiter(ticket) => state.blocked.stop_waiting(ticket, state.store.interests_mut()),
            }
        }
    }
}
