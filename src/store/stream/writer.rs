//! Changes to a stream that is in the store, each reported with its undo step.
//!
//! As in Redis, a group's bookkeeping does not trip `WATCH`. Nor does it wake blocked readers, which would otherwise
//! wake each other for ever.

use std::ops::Deref;

use triomphe::Arc;

use super::undo::StreamUndo;
use super::{
    Consumer, Counters, Entries, Group, Name, Pending, Position, Producers, ReceiptWindow, Stream, StreamId, StreamNode,
};
use crate::store::open_key::Changed;
use crate::text::same_bytes;

/// A node takes no more entries once it is this big, whatever the settings say.
const MAX_NODE_BYTES: usize = 256 << 20;

/// About what a change to the receipts copies, while undo holds the old ones.
const COPIED_PATHS: usize = 4096;

/// When to start a new node. Zero is no limit.
#[derive(Clone, Copy)]
pub struct NodeLimits {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

/// What deleting an entry means for the groups that still need it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum References {
    /// It stays pending.
    #[default]
    Keep,
    /// It stops being pending.
    Delete,
    /// It is spared until every group has read and acknowledged it.
    Respect,
}

#[derive(Clone, Copy)]
pub struct Trim {
    pub threshold: Threshold,
    /// If set, no more than this many entries go. Unless references need a look at each, only whole nodes do.
    pub whole_nodes: Option<usize>,
    pub references: References,
}

pub struct StreamWriter<'w, 'l, 'a> {
    pub(super) stream: &'w mut Stream,
    pub(super) changed: &'w mut Changed<'l, 'a, Stream>,
}

impl<'l, 'a> StreamWriter<'_, 'l, 'a> {
    /// Adds an entry above the last id. `fields` has names and values in turn, of at most a gigabyte in all.
    #[inline]
    pub fn append(&mut self, id: StreamId, fields: &[&[u8]], limits: NodeLimits) {
        // The count stops where a reply's integers do. Undoing the append takes one off it.
        if self.entries.counters.added >= i64::MAX as u64 {
            self.set_counters(Counters { added: i64::MAX as u64 - 1, ..self.entries.counters });
        }
        let (entries, pairs) = (&mut self.stream.entries, fields.as_chunks::<2>().0);
        let (names, values) = (pairs.iter().map(|[name, _]| *name), pairs.iter().map(|[_, value]| *value));
        let has_room = |node: &StreamNode| {
            let size = node.size() + fields.iter().map(|string| string.len()).sum::<usize>();
            (limits.entries == 0 || (node.written as usize) < limits.entries)
                && (limits.bytes == 0 || size < limits.bytes)
                && size < MAX_NODE_BYTES
                && node.highest_written() < id
        };
        if !entries.nodes.last().is_some_and(has_room) {
            entries.push_node(StreamNode::new(id, names.clone()));
        }
        let has_names = |node: &StreamNode| {
            let own = node.names();
            own.len() == pairs.len() && own.zip(names).all(|(own, name)| own.with(|own| same_bytes(own, name)))
        };
        entries.change_node(entries.nodes.len() - 1, |node| match has_names(node) {
            true => node.push(id, true, values),
            false => node.push(id, false, fields.iter().copied()),
        });
        let last_id = std::mem::replace(&mut entries.counters.last_id, id);
        entries.counters.added = entries.counters.added.wrapping_add(1);
        self.changed.report(StreamUndo::Appended { last_id }, &[]);
    }

    /// The last id must not fall below any entry's.
    pub fn set_counters(&mut self, counters: Counters) {
        let Counters { last_id, max_deleted_id, added } =
            std::mem::replace(&mut self.stream.entries.counters, counters);
        let words = [last_id.ms, last_id.seq, max_deleted_id.ms, max_deleted_id.seq, added];
        self.changed.report(StreamUndo::Counted, words.map(u64::to_le_bytes).as_flattened());
    }

    /// Opens the receipts for a change. If the stream has had none, they start with `window`.
    pub fn producers_mut(&mut self, window: ReceiptWindow) -> &mut Producers {
        let old = self.stream.producers.clone().filter(|_| self.changed.is_recording());
        self.changed.retains(COPIED_PATHS);
        self.changed.report_unwatched(StreamUndo::Producers(old), &[]);
        Arc::make_mut(self.stream.producers.get_or_insert_with(|| Arc::new(Producers::new(window))))
    }

    /// Returns whether there was such an entry.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let Some((rank, entry)) = self.entries.find(id) else { return false };
        self.delete_at(rank, entry.start);
        if id > self.entries.counters.max_deleted_id {
            self.set_counters(Counters { max_deleted_id: id, ..self.entries.counters });
        }
        true
    }

    /// Returns whether the node went with its last entry.
    #[inline]
    fn delete_at(&mut self, rank: usize, offset: usize) -> bool {
        let empties = self.entries.nodes.get(rank).is_some_and(|node| node.len() == 1);
        if empties {
            self.remove_node(rank);
        } else {
            self.stream.entries.change_node(rank, |node| node.delete(offset));
            self.changed.report(StreamUndo::Deleted { node: rank, offset }, &[]);
        }
        empties
    }

    fn remove_node(&mut self, rank: usize) {
        let node = self.stream.entries.remove_node(rank);
        self.changed.retains(node.size());
        self.changed.report(StreamUndo::NodeRemoved(rank, Box::new(node)), &[]);
    }

    /// Deletes the oldest entries, and returns how many.
    #[inline]
    pub fn trim(&mut self, trim: Trim) -> usize {
        self.trim_reporting(trim, |_, _| {})
    }

    /// The same, with a report of each entry that is deleted by itself, and before that of each group that releases it.
    #[inline]
    pub fn trim_reporting(&mut self, trim: Trim, mut report: impl FnMut(StreamId, Option<&[u8]>)) -> usize {
        let (old_len, mut rank) = (self.entries.len(), 0);
        if matches!(trim.threshold, Threshold::MaxLen(max) if old_len <= max) {
            return 0;
        }
        while let Some(node) = self.entries.nodes.get(rank) {
            let len_without = self.entries.len() - node.len();
            let is_surplus = match trim.threshold {
                Threshold::MaxLen(max) => len_without >= max,
                Threshold::MinId(min) => node.highest_written() < min,
            };
            let stops_between_nodes = !is_surplus && trim.references == References::Keep;
            if trim.whole_nodes.is_some_and(|limit| stops_between_nodes || old_len - len_without > limit) {
                break;
            }
            if is_surplus && (trim.references == References::Keep || self.groups.is_empty()) {
                self.remove_node(rank);
            } else if let Some(next) = self.trim_node(rank, trim, &mut report) {
                rank = next;
            } else {
                break;
            }
        }
        old_len - self.entries.len()
    }

    /// Trims one entry at a time. Returns the rank of the next node, unless the threshold has been reached.
    fn trim_node(&mut self, rank: usize, trim: Trim, mut report: impl FnMut(StreamId, Option<&[u8]>)) -> Option<usize> {
        let mut offset = self.entries.nodes.get(rank)?.entries().next()?.start;
        while let Some(entry) = self.entries.nodes.get(rank)?.entries_from(offset).next() {
            let (id, start) = (entry.id, entry.start);
            offset = entry.end;
            match trim.threshold {
                Threshold::MaxLen(max) if self.entries.len() <= max => return None,
                Threshold::MinId(min) if id >= min => return None,
                _ => {}
            }
            match trim.references {
                References::Keep => {}
                References::Delete => self.release(id, |group| report(id, Some(group))),
                References::Respect if self.is_unread(id) => return None,
                References::Respect if self.is_needed(id) => continue,
                References::Respect => {}
            }
            report(id, None);
            if self.delete_at(rank, start) {
                return Some(rank);
            }
        }
        Some(rank + 1)
    }

    /// Acknowledges an entry in every group where it is pending, and names those groups.
    pub fn release(&mut self, id: StreamId, mut released: impl FnMut(&[u8])) {
        for rank in 0..self.groups.len() {
            let mut group = self.group_at(rank);
            if group.acknowledge(id) {
                released(&group.name);
            }
        }
    }

    /// Returns false if the name is taken.
    pub fn create_group(&mut self, name: &[u8], position: Position) -> bool {
        let added = self.stream.add_group(Group::new(name, position));
        added.inspect(|rank| self.changed.report_unwatched(StreamUndo::GroupAdded(*rank), &[])).is_some()
    }

    /// This does wake blocked readers, since some may have lost their group.
    pub fn destroy_group(&mut self, name: &[u8]) -> bool {
        let Ok((rank, _)) = self.find_group(name) else { return false };
        let group = self.stream.remove_group(rank);
        self.changed.retains(group.memory());
        self.changed.report(StreamUndo::GroupRemoved(rank, group), &[]);
        true
    }

    #[inline]
    pub fn group_mut(&mut self, name: &[u8]) -> Option<GroupWriter<'_, 'l, 'a>> {
        let (rank, _) = self.find_group(name).ok()?;
        Some(self.group_at(rank))
    }

    #[inline]
    fn group_at(&mut self, rank: usize) -> GroupWriter<'_, 'l, 'a> {
        let (group, entries) = self.stream.open_group(rank);
        GroupWriter { entries, group, rank, changed: self.changed }
    }
}

impl Deref for StreamWriter<'_, '_, '_> {
    type Target = Stream;

    #[inline]
    fn deref(&self) -> &Stream {
        self.stream
    }
}

pub struct GroupWriter<'w, 'l, 'a> {
    pub entries: &'w Entries,
    group: &'w mut Group,
    rank: usize,
    changed: &'w mut Changed<'l, 'a, Stream>,
}

impl GroupWriter<'_, '_, '_> {
    #[inline]
    fn report<const N: usize>(&mut self, step: StreamUndo, words: [u64; N]) {
        self.changed.report_unwatched(step, words.map(u64::to_le_bytes).as_flattened());
    }

    pub fn set_position(&mut self, position: Position) {
        let Position { last_id, read } = std::mem::replace(&mut self.group.position, position);
        let step = StreamUndo::Moved { group: self.rank, knew_read: read.is_some() };
        self.report(step, [last_id.ms, last_id.seq, read.unwrap_or(0)]);
    }

    /// Returns false if the name is taken.
    pub fn create_consumer(&mut self, name: &[u8], now: u64) -> bool {
        let Some(consumer) = self.group.add_consumer(Consumer::new(name, now, None)) else { return false };
        self.report(StreamUndo::ConsumerAdded { group: self.rank, consumer }, []);
        true
    }

    /// Notes that a consumer has asked for entries, or with `active` that it has got some. Returns its stored name.
    pub fn see_consumer(&mut self, name: &[u8], now: u64, active: bool) -> Option<Name> {
        let (rank, _) = self.find_consumer(name).ok()?;
        let consumer = self.group.consumer_mut(rank);
        let (name, seen_at, active_at) = (consumer.name.clone(), consumer.seen_at, consumer.active_at);
        (consumer.seen_at, consumer.active_at) = (now, if active { Some(now) } else { active_at });
        if (consumer.seen_at, consumer.active_at) != (seen_at, active_at) {
            let step = StreamUndo::Seen { group: self.rank, consumer: rank, was_active: active_at.is_some() };
            self.report(step, [seen_at, active_at.unwrap_or(0)]);
        }
        Some(name)
    }

    /// Removes a consumer with the entries pending for it, and returns how many those were.
    pub fn delete_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let (rank, consumer) = self.find_consumer(name).ok()?;
        let ids: Vec<_> = consumer.pending_from(StreamId::MIN).collect();
        let released = ids.into_iter().rev().filter(|id| self.acknowledge(*id)).count();
        let consumer = self.group.consumers.remove(rank);
        self.report(StreamUndo::ConsumerRemoved { group: self.rank, consumer }, []);
        Some(released)
    }

    /// The pending entries, longest idle first. From now on the group keeps them in that order too.
    pub fn pending_by_idleness(&mut self) -> impl Iterator<Item = (u64, StreamId)> {
        self.group.index_by_time().iter().copied()
    }

    /// Adds or replaces a pending entry, whose owner must be a consumer of this group.
    #[inline]
    pub fn set_pending(&mut self, pending: Pending) {
        let id = pending.id;
        let old = self.group.set_pending(id, Some(pending));
        self.report_pending(id, old);
    }

    /// Returns whether the entry was pending.
    #[inline]
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.group.set_pending(id, None).map(|old| self.report_pending(id, Some(old))).is_some()
    }

    #[inline]
    fn report_pending(&mut self, id: StreamId, old: Option<Pending>) {
        let (delivered_at, deliveries) = old.as_ref().map_or((0, 0), |old| (old.delivered_at, old.deliveries));
        let (group, existed) = (self.rank as u32, old.is_some());
        let step = StreamUndo::Pending { group, existed, owner: old.and_then(|old| old.owner) };
        self.report(step, [id.ms, id.seq, delivered_at, deliveries]);
    }
}

impl Deref for GroupWriter<'_, '_, '_> {
    type Target = Group;

    #[inline]
    fn deref(&self) -> &Group {
        self.group
    }
}
