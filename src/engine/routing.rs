//! Which slots this server serves, and where the others are.
//!
//! A slot is served on the word of the shard's own [`Holding`](crate::cluster::Holding), which changes at a point in the
//! stream, so a replica never serves a slot whose keys it lacks or has been told to give up. The map only says where
//! the other slots are, and overrules a holding that is older than it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Client, Engine, Exclusive, State, blocking, unix_millis};
use crate::cluster::{ShardMember, SlotMap, SlotSet, Stage, Transport, key_slot};
use crate::config::Config;
use crate::protocol::Error;
use crate::store::Store;

/// Calls wait no longer than this for a slot whose owner is in doubt.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

pub(super) const UNSETTLED: Error = Error::fixed("CLUSTERDOWN The owner of a slot is not settled yet");
pub(super) const UNASSIGNED: Error = Error::fixed("CLUSTERDOWN Hash slot not served");
pub(super) const NO_PRIMARY: Error = Error::fixed("CLUSTERDOWN The slot's shard has no primary");

/// What the coordinator last said.
#[derive(Default, PartialEq)]
pub struct Routes {
    /// This server's.
    pub shard: String,
    pub map: Option<Arc<SlotMap>>,
    pub primaries: BTreeMap<String, ShardMember>,
}

#[derive(Clone)]
pub struct Routing {
    /// What the map gives to this shard.
    granted: Box<SlotSet>,
    /// From `shard-slots`.
    wanted: Arc<SlotSet>,
    /// `None` without a coordinator.
    routes: Option<Arc<Routes>>,
    /// When the holding or the routes last changed, in milliseconds since the Unix epoch.
    changed_at: u64,
}

/// Where a slot is that this server does not serve.
pub(super) enum Whereabouts<'a> {
    /// With its primary, or on its way in or out.
    ThisShard,
    Elsewhere(&'a str),
    Nowhere,
}

impl Routing {
    pub(super) fn new(config: &Config) -> Self {
        let routes = config.has_shards().then(Arc::default);
        let granted = Box::new(if routes.is_some() { SlotSet::NONE } else { SlotSet::ALL });
        let wanted = config.shard_slots.as_ref().and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        Self { granted, wanted: wanted.unwrap_or(SlotSet::ALL).into(), routes, changed_at: unix_millis() }
    }

    /// Whether there is no coordinator, and so no other shard.
    pub fn is_alone(&self) -> bool {
        self.routes.is_none()
    }

    pub fn map(&self) -> Option<&Arc<SlotMap>> {
        self.routes.as_ref()?.map.as_ref()
    }

    #[inline(always)]
    pub(super) fn is_here(&self, store: &Store, slot: u16) -> bool {
        store.is_open(slot) && (self.granted.contains(slot) || self.is_map_behind(store))
    }

    /// Whether the slot is coming in from the server that `replicaof` names, before this one joins the cluster.
    pub(super) fn is_moving_in(&self, store: &Store, config: &Config, slot: u16) -> bool {
        config.replicaof.is_some() && store.holding().is_none() && self.wanted.contains(slot)
    }

    #[cold]
    fn is_map_behind(&self, store: &Store) -> bool {
        let (Some(routes), Some(map), Some(holding)) = (&self.routes, self.map(), store.holding()) else {
            return false;
        };
        (holding.cluster, &holding.shard) == (map.cluster, &routes.shard) && map.epoch_of(&routes.shard) < holding.epoch
    }

    /// Whether some slots are between this shard and another.
    pub(super) fn is_switching(&self, store: &Store) -> bool {
        let transfer = store.holding().and_then(|holding| holding.transfer.as_ref());
        !self.is_alone() && transfer.is_some_and(|transfer| matches!(transfer.stage, Stage::Frozen | Stage::Ready))
    }

    pub(super) fn locate<'a>(&'a self, store: &'a Store, slot: u16) -> Whereabouts<'a> {
        let (Some(routes), Some(map)) = (&self.routes, self.map()) else { return Whereabouts::ThisShard };
        let transfer = store.holding().and_then(|holding| holding.transfer.as_ref());
        match (transfer.filter(|transfer| transfer.slots.contains(slot)), map.owner(slot)) {
            (Some(transfer), _) if transfer.stage == Stage::Ready => Whereabouts::ThisShard,
            (_, Some(owner)) if owner != routes.shard => Whereabouts::Elsewhere(owner),
            (Some(transfer), _) if transfer.stage == Stage::Given => Whereabouts::Elsewhere(&transfer.peer),
            (_, Some(_)) => Whereabouts::ThisShard,
            (_, None) if store.holding().is_some_and(|holding| holding.slots.contains(slot)) => Whereabouts::ThisShard,
            (_, None) => Whereabouts::Nowhere,
        }
    }

    /// Sends a client to a shard's primary, by the kind of port that it came by.
    pub(super) fn redirection(&self, slot: u16, shard: &str, client: &Client, config: &Config) -> Error {
        let Some(primary) = self.routes.as_ref().and_then(|routes| routes.primaries.get(shard)) else {
            return NO_PRIMARY;
        };
        let port = client.details.lock().local_address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        moved(slot, &format!("{}:{}", primary.host, primary.ports.by(Transport::of_port(port, config))))
    }

    pub(super) fn has_held_for_long(&self, now: u64) -> bool {
        now.abs_diff(self.changed_at) >= LONGEST_HOLD.as_millis() as u64
    }
}

pub(super) fn moved(slot: u16, address: &str) -> Error {
    Error::new(format!("MOVED {slot} {address}"))
}

pub fn set_routes(sole: &mut Exclusive, routes: Routes) {
    let routing = &mut sole.state.routing;
    if routing.routes.as_deref() != Some(&routes) {
        *routing.granted = routes.map.as_ref().map_or(SlotSet::NONE, |map| map.slots_of(&routes.shard).clone());
        routing.routes = Some(routes.into());
        follow_change(sole);
    }
}

/// Lets the held calls try again, and sends those who wait or listen after the slots that have left.
pub fn follow_change(sole: &mut Exclusive) {
    sole.state.routing.changed_at = sole.moment().now;
    sole.engine.slot_changes.send_replace(());
    if sole.state.routing.is_alone() {
        return;
    }
    let config = &*sole.worker.config.clone();
    blocking::redirect(sole, |State { routing, store, .. }, client, key| {
        let slot = key_slot(key);
        Some(routing.redirection(slot, new_owner(routing, store, slot)?, client, config))
    });
    let State { routing, store, channels, .. } = &mut *sole.state;
    let has_left = |channel: &[u8]| new_owner(routing, store, key_slot(channel)).is_some();
    channels.end_shard_channels(has_left, config, sole.engine.outbox.position());
}

fn new_owner<'a>(routing: &'a Routing, store: &'a Store, slot: u16) -> Option<&'a str> {
    match (!routing.is_here(store, slot)).then(|| routing.locate(store, slot))? {
        Whereabouts::Elsewhere(shard) => Some(shard),
        Whereabouts::ThisShard | Whereabouts::Nowhere => None,
    }
}

impl Engine {
    /// Call it within the turn that held a call back. It also ends when that call should be refused.
    pub fn until_slots_change(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.slot_changes.subscribe();
        async move { drop(tokio::time::timeout(LONGEST_HOLD / 10, changes.changed()).await) }
    }
}
