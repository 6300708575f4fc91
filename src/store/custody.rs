//! A shard's slots, and the keys of those that are on their way in.
//!
//! Incoming keys are in a store of their own, so nothing that clients see, and no upkeep, comes across them.

use std::sync::Arc;

use super::stream::Stream;
use super::{Database, Keyspace, Mark, Moment, Record, Store, Type};
use crate::cluster::{Holding, SlotSet, key_slot};

pub(super) struct Custody {
    pub holding: Arc<Holding>,
    /// See [`Holding::open_slots`].
    open: SlotSet,
    /// There is one while the holding has an incoming move.
    pub incoming: Option<Store>,
}

impl Custody {
    pub fn new(holding: Arc<Holding>, incoming: Option<Store>) -> Box<Self> {
        Box::new(Self { open: holding.open_slots(), holding, incoming })
    }
}

impl Store {
    /// `None` until the data has been part of a cluster with a coordinator.
    pub fn holding(&self) -> Option<&Arc<Holding>> {
        self.custody.as_ref().map(|custody| &custody.holding)
    }

    /// Whether the holding, if there is one, leaves no doubt that the slot is here.
    #[inline(always)]
    pub fn is_open(&self, slot: u16) -> bool {
        self.custody.as_ref().is_none_or(|custody| custody.open.contains(slot))
    }

    pub fn incoming(&self) -> Option<&Self> {
        self.custody.as_ref()?.incoming.as_ref()
    }

    #[inline]
    pub fn incoming_bytes(&self) -> usize {
        self.incoming().map_or(0, Self::data_bytes)
    }

    pub fn incoming_mut(&mut self) -> Option<&mut Self> {
        self.custody.as_mut()?.incoming.as_mut()
    }

    /// Runs `work` with the incoming keys in the place of these. `None` if no move is incoming.
    pub fn with_incoming<T, R>(
        owner: &mut T,
        store: fn(&mut T) -> &mut Self,
        work: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let incoming = store(owner).custody.as_mut()?.incoming.take()?;
        let own = std::mem::replace(store(owner), incoming);
        let result = work(owner);
        let incoming = std::mem::replace(store(owner), own);
        store(owner).custody.as_mut()?.incoming = Some(incoming);
        Some(result)
    }

    /// Appends a piece to the stream of the same name. Returns false if there is none that it fits.
    pub fn join_stream(&mut self, piece: &Record, moment: &Moment) -> bool {
        let mut opened = self.open(0, piece.key(), moment);
        opened.change_large::<Stream, _>(|stream, _| stream.append(Stream::view(piece, 0))) == Some(true)
    }

    /// A point-in-time copy of some slots.
    pub fn copy_of_slots(&self, slots: &SlotSet) -> Database {
        Database { keys: self.databases[0].keys.copy_of(slots), _hold: Some(self.hold.clone()) }
    }

    /// Takes the next holding, and drops the keys of `dropped`. It cannot be undone.
    ///
    /// If an incoming move has ended, its keys join the others or are dropped, as their slots are now held or not.
    pub fn set_holding(&mut self, holding: Holding, dropped: &SlotSet) {
        let (old, mut incoming) = self.custody.take().map_or((None, None), |old| (Some(old.holding), old.incoming));
        let old_move = old.as_ref().and_then(|old| old.incoming());
        self.drop_slots(dropped);
        if let Some(ended) = old_move.filter(|old| holding.incoming().is_none_or(|new| new.id != old.id))
            && let Some(mut arrived) = incoming.take()
            && holding.slots.covers(&ended.slots)
        {
            self.drop_slots(&ended.slots);
            self.changes.count += arrived.databases[0].keys.len() as u64;
            self.changes.data_bytes += arrived.changes.data_bytes;
            self.databases[0].keys.absorb(std::mem::take(&mut arrived.databases[0].keys));
        }
        // Clients' caches hear at the freeze, which is before the target can take a write.
        if old.is_some_and(|old| !holding.open_slots().covers(&old.open_slots())) {
            self.changes.trail.add(Mark::Everything, &[]);
        }
        let by_slot = self.databases[0].keys.is_by_slot();
        let incoming = holding.incoming().map(|_| incoming.unwrap_or_else(|| Self::for_incoming(by_slot)));
        self.changes.count += 1;
        self.custody = Some(Custody::new(holding.into(), incoming));
    }

    fn for_incoming(by_slot: bool) -> Self {
        Self::of_databases(vec![Keyspace::new(by_slot).into()])
    }

    /// Removes every key of some slots, without events. It cannot be undone.
    fn drop_slots(&mut self, slots: &SlotSet) {
        if slots.is_empty() {
            return;
        }
        let gone = Database::from(self.databases[0].keys.split_off(slots));
        self.changes.count += gone.keys.len() as u64;
        self.changes.data_bytes -= gone.keys.bytes();
        self.changes.interests.note_writes(|name| slots.contains(key_slot(&name.key)));
    }
}
