//! A consumer group: how far it has read, its consumers, and the entries that await acknowledgement.
//!
//! Each consumer also lists the ids that it owns. Only [`Group::set_pending`] changes either list, so they agree.

use triomphe::Arc;

use super::{Entries, StreamId};
use crate::store::{Tree, rehome};

/// The name of a group or a consumer.
pub type Name = Arc<[u8]>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The highest id that was delivered.
    pub last_id: StreamId,
    /// How many entries had ever been added up to that one, if it is known.
    pub read: Option<u64>,
}

impl Position {
    /// Moves on to the next entry.
    #[inline]
    pub fn advance(&mut self, id: StreamId, entries: &Entries, first_id: StreamId) {
        self.read = match self.read {
            Some(read) if self.last_id >= first_id && !entries.has_gaps_from(self.last_id) => {
                Some(read.min(i64::MAX as u64 - 1) + 1)
            }
            _ => entries.added_up_to(id),
        };
        self.last_id = id;
    }

    /// How many entries are still to be delivered, where the counters can tell.
    pub fn lag(self, entries: &Entries) -> Option<i64> {
        let (counters, first_id) = (entries.counters, entries.first_id());
        if entries.is_empty() || (self.last_id < first_id && counters.max_deleted_id < first_id) {
            return Some(entries.len() as i64);
        }
        let counted = self.read.filter(|_| !entries.has_gaps_from(self.last_id));
        Some(counters.added.wrapping_sub(counted.or_else(|| entries.added_up_to(self.last_id))?) as i64)
    }
}

/// An entry that was delivered and not yet acknowledged. The entry itself may have been deleted since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub id: StreamId,
    /// One of the group's consumers, or nobody after `XNACK`.
    pub owner: Option<Name>,
    pub delivered_at: u64,
    pub deliveries: u64,
}

#[derive(Clone)]
pub struct Consumer {
    pub name: Name,
    /// When it last asked for anything, and when it last got something.
    pub seen_at: u64,
    pub active_at: Option<u64>,
    pending: Tree<StreamId>,
}

impl Consumer {
    pub fn new(name: &[u8], seen_at: u64, active_at: Option<u64>) -> Self {
        Self { name: name.into(), seen_at, active_at, pending: Tree::default() }
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    /// The ids that it owns, from `low` on.
    pub fn pending_from(&self, low: StreamId) -> impl ExactSizeIterator<Item = StreamId> {
        self.pending.range(self.pending.seek(|id| *id < low).0..usize::MAX).copied()
    }
}

#[derive(Clone)]
pub struct Group {
    pub name: Name,
    pub position: Position,
    pending: Tree<Pending>,
    /// The same by time of delivery, once somebody has asked for that order.
    by_time: Option<Tree<(u64, StreamId)>>,
    /// In order of name.
    pub(super) consumers: Tree<Arc<Consumer>>,
}

/// Finds an item in a tree that is sorted by name, or else the rank where it would go.
#[inline]
pub(super) fn find<'a, T>(
    tree: &'a Tree<Arc<T>>,
    name: &[u8],
    name_of: impl Fn(&T) -> &[u8],
) -> Result<(usize, &'a T), usize> {
    match tree.seek(|item| name_of(item) < name) {
        (rank, Some(item)) if name_of(item) == name => Ok((rank, item)),
        (rank, _) => Err(rank),
    }
}

impl Group {
    pub fn new(name: &[u8], position: Position) -> Self {
        Self { name: name.into(), position, pending: Tree::default(), by_time: None, consumers: Tree::default() }
    }

    /// In order of id.
    pub fn pending(&self) -> &Tree<Pending> {
        &self.pending
    }

    pub fn pending_from(&self, low: StreamId) -> impl Iterator<Item = &Pending> {
        self.pending.range(self.pending.seek(|pending| pending.id < low).0..usize::MAX)
    }

    #[inline]
    pub fn find_pending(&self, id: StreamId) -> Option<&Pending> {
        self.pending.seek(|pending| pending.id < id).1.filter(|pending| pending.id == id)
    }

    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumers.iter().map(|consumer| &**consumer)
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.find_consumer(name).ok().map(|(_, consumer)| consumer)
    }

    #[inline]
    pub(super) fn find_consumer(&self, name: &[u8]) -> Result<(usize, &Consumer), usize> {
        find(&self.consumers, name, |consumer| &consumer.name)
    }

    #[inline]
    pub(super) fn consumer_mut(&mut self, rank: usize) -> &mut Consumer {
        Arc::make_mut(self.consumers.get_mut(rank).expect("the consumer exists"))
    }

    /// Returns the new consumer's rank, or `None` if the name is taken.
    pub fn add_consumer(&mut self, consumer: Consumer) -> Option<usize> {
        let rank = self.find_consumer(&consumer.name).err()?;
        self.consumers.insert(rank, Arc::new(consumer));
        Some(rank)
    }

    /// Adds, replaces or removes the pending entry with this id, and returns the old one.
    pub fn set_pending(&mut self, id: StreamId, new: Option<Pending>) -> Option<Pending> {
        let (rank, found) = self.pending.seek(|pending| pending.id < id);
        let found = found.filter(|pending| pending.id == id);
        let owner_of = |pending: Option<&Pending>| Some(self.find_consumer(pending?.owner.as_ref()?).ok()?.0);
        let (old_owner, new_owner, exists) = (owner_of(found), owner_of(new.as_ref()), found.is_some());
        if let Some(by_time) = &mut self.by_time {
            if let Some(old) = found {
                by_time.remove(by_time.seek(|other| *other < (old.delivered_at, id)).0);
            }
            if let Some(new) = new.as_ref().map(|new| (new.delivered_at, id)) {
                by_time.insert(by_time.seek(|other| *other < new).0, new);
            }
        }
        if old_owner != new_owner {
            if let Some(ids) = old_owner.map(|owner| &mut self.consumer_mut(owner).pending) {
                ids.remove(ids.seek(|other| *other < id).0);
            }
            if let Some(ids) = new_owner.map(|owner| &mut self.consumer_mut(owner).pending) {
                ids.insert(ids.seek(|other| *other < id).0, id);
            }
        }
        match new {
            Some(new) if exists => self.pending.get_mut(rank).map(|old| std::mem::replace(old, new)),
            Some(new) => {
                self.pending.insert(rank, new);
                None
            }
            None => exists.then(|| self.pending.remove(rank)),
        }
    }

    pub(super) fn index_by_time(&mut self) -> &Tree<(u64, StreamId)> {
        self.by_time.get_or_insert_with(|| {
            let mut times: Vec<_> = self.pending.iter().map(|pending| (pending.delivered_at, pending.id)).collect();
            let mut tree = Tree::default();
            times.sort_unstable();
            times.into_iter().for_each(|time| tree.push(time));
            tree
        })
    }

    pub(super) fn allocations(&self) -> usize {
        1 + self.consumers.len() + self.pending.len() / 8
    }

    /// Moves every part that is not shared.
    pub(super) fn relocate(&mut self) {
        let move_name = |name: &mut Name| rehome::replace(name, Name::from(&**name));
        move_name(&mut self.name);
        self.consumers.relocate_all(|consumer| {
            if let Some(consumer) = rehome::moved(consumer) {
                move_name(&mut consumer.name);
                consumer.pending.relocate_all(|_| {});
            }
        });
        self.pending.relocate_all(|Pending { owner, .. }| {
            let found = owner.as_ref().and_then(|name| find(&self.consumers, name, |consumer| &consumer.name).ok());
            if let Some(name) = found.map(|(_, consumer)| consumer.name.clone()) {
                rehome::replace(owner, Some(name));
            }
        });
        self.by_time.iter_mut().for_each(|by_time| by_time.relocate_all(|_| {}));
    }

    pub(super) fn memory(&self) -> usize {
        let indexed = self.by_time.as_ref().map_or(0, |_| size_of::<(u64, StreamId)>());
        let each_pending = (size_of::<Pending>() + size_of::<StreamId>() + indexed) * 5 / 4;
        size_of::<Self>() + self.pending.len() * each_pending + self.consumers.len() * 2 * size_of::<Consumer>()
    }
}
