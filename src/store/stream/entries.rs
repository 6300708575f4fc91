//! The entries of a stream, and the counters from which a group's progress is worked out.

use super::{StreamEntry, StreamId, StreamNode};
use crate::store::Tree;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// No entry is higher, and every new one must be.
    pub last_id: StreamId,
    /// The highest id that was deleted by name. Trimming does not count.
    pub max_deleted_id: StreamId,
    /// How many entries have ever been added.
    pub added: u64,
}

/// Nodes are in order of id, and none is empty.
#[derive(Clone, Default)]
pub struct Entries {
    pub counters: Counters,
    pub(super) nodes: Tree<StreamNode>,
    pub(super) len: usize,
    pub(super) size: usize,
}

impl Entries {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &StreamNode> {
        self.nodes.iter()
    }

    /// For loading. The node must have entries, all higher than those here.
    pub fn push_node(&mut self, node: StreamNode) {
        self.insert_node(self.nodes.len(), node);
    }

    pub(super) fn insert_node(&mut self, rank: usize, node: StreamNode) {
        self.len += node.len();
        self.size += node.size();
        self.nodes.insert(rank, node);
    }

    pub(super) fn remove_node(&mut self, rank: usize) -> StreamNode {
        let node = self.nodes.remove(rank);
        self.len -= node.len();
        self.size -= node.size();
        node
    }

    #[inline]
    pub(super) fn change_node(&mut self, rank: usize, change: impl FnOnce(&mut StreamNode)) {
        let node = self.nodes.get_mut(rank).expect("the node exists");
        let (len, size) = (self.len - node.len(), self.size - node.size());
        change(node);
        (self.len, self.size) = (len + node.len(), size + node.size());
    }

    #[inline]
    pub fn first(&self) -> Option<StreamEntry<'_>> {
        self.nodes.first()?.entries().next()
    }

    pub fn last(&self) -> Option<StreamEntry<'_>> {
        self.nodes.last()?.entries().next_back()
    }

    #[inline]
    pub fn last_entry_id(&self) -> Option<StreamId> {
        self.nodes.last().map(|node| node.last)
    }

    /// The first entry's id, or zero.
    pub fn first_id(&self) -> StreamId {
        self.first().map_or(StreamId::MIN, |entry| entry.id)
    }

    pub fn get(&self, id: StreamId) -> Option<StreamEntry<'_>> {
        self.find(id).map(|(_, entry)| entry)
    }

    /// An entry, and the rank of its node.
    #[inline]
    pub(super) fn find(&self, id: StreamId) -> Option<(usize, StreamEntry<'_>)> {
        let (rank, node) = self.nodes.seek(|node| node.last < id);
        let entry = node?.entries_from(node?.offset_of(id)).next()?;
        (entry.id == id).then_some((rank, entry))
    }

    /// The entries from `low` to `high`, both included.
    #[inline]
    pub fn range(&self, low: StreamId, high: StreamId) -> impl DoubleEndedIterator<Item = StreamEntry<'_>> {
        let start = if low == StreamId::MIN { 0 } else { self.nodes.seek(|node| node.last < low).0 };
        let end = if high == StreamId::MAX { usize::MAX } else { self.nodes.seek(|node| node.last < high).0 + 1 };
        self.nodes.range(start..end).flat_map(move |node| node.between(low, high))
    }

    /// The entries that are higher than `id`.
    #[inline]
    pub fn after(&self, id: StreamId) -> impl Iterator<Item = StreamEntry<'_>> {
        let low = id.next().filter(|_| id < self.counters.last_id);
        low.into_iter().flat_map(|low| self.range(low, StreamId::MAX))
    }

    /// Whether an entry at or after `id` has been deleted by name, so that counting from there is unsafe.
    pub(super) fn has_gaps_from(&self, id: StreamId) -> bool {
        let max_deleted_id = self.counters.max_deleted_id;
        !self.is_empty() && max_deleted_id != StreamId::MIN && id <= max_deleted_id
    }

    /// How many entries had ever been added up to and including `id`, where the counters can tell.
    pub fn added_up_to(&self, id: StreamId) -> Option<u64> {
        let (Counters { last_id, max_deleted_id, added }, first_id) = (self.counters, self.first_id());
        if added == 0 || (self.is_empty() && id <= last_id) {
            Some(added)
        } else if id != StreamId::MIN && id < max_deleted_id {
            None
        } else if id >= last_id {
            (id == last_id).then_some(added)
        } else {
            let countable = id <= first_id && max_deleted_id < first_id;
            countable.then(|| added.saturating_sub(self.len as u64) + u64::from(id == first_id))
        }
    }
}
