//! Streams: entries in order of id, and the consumer groups that read them.
//!
//! A stream is never packed, and unlike other collections it stays when it is empty.

mod entries;
mod group;
mod id;
mod node;
mod pieces;
mod producers;
#[cfg(test)]
mod tests;
mod undo;
mod writer;

pub use entries::{Counters, Entries};
pub use group::{Consumer, Group, Name, Pending, Position};
pub use id::{IdText, StreamId};
pub use node::{StreamEntry, StreamNode};
pub use producers::{Producers, Receipt, ReceiptWindow};
use triomphe::Arc;
pub use writer::{GroupWriter, NodeLimits, References, StreamWriter, Threshold, Trim};

use super::{Collection, Editor, Kind, Record, Tree, Type, rehome};

/// The most bytes that the names and values of one entry may have.
pub const MAX_ENTRY_BYTES: usize = 1 << 30;
/// Groups are relocated in one step, unless they have more allocations than this.
const MOST_RELOCATED_AT_ONCE: usize = 1024;

#[derive(Clone, Default)]
pub struct Stream {
    pub entries: Entries,
    /// `None` until the stream is first used idempotently.
    pub producers: Option<Arc<Producers>>,
    /// In order of name.
    groups: Tree<Arc<Group>>,
    /// The rank of the group that was last opened for changes, and the memory of all the others.
    opened: Option<u32>,
    unopened_memory: usize,
}

impl Stream {
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.groups.iter().map(|group| &**group)
    }

    #[inline]
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.find_group(name).ok().map(|(_, group)| group)
    }

    #[inline]
    fn find_group(&self, name: &[u8]) -> Result<(usize, &Group), usize> {
        group::find(&self.groups, name, |group| &group.name)
    }

    #[inline]
    fn open_group(&mut self, rank: usize) -> (&mut Group, &Entries) {
        self.set_opened(Some(rank as u32));
        (Arc::make_mut(self.groups.get_mut(rank).expect("the group exists")), &self.entries)
    }

    #[inline]
    fn set_opened(&mut self, rank: Option<u32>) {
        if self.opened != rank {
            self.unopened_memory += self.opened_memory();
            self.opened = rank;
            self.unopened_memory -= self.opened_memory();
        }
    }

    #[inline]
    fn opened_memory(&self) -> usize {
        self.opened.and_then(|rank| self.groups.get(rank as usize)).map_or(0, |group| group.memory())
    }

    fn insert_group(&mut self, rank: usize, group: Arc<Group>) {
        self.set_opened(None);
        self.unopened_memory += group.memory();
        self.groups.insert(rank, group);
    }

    fn remove_group(&mut self, rank: usize) -> Arc<Group> {
        self.set_opened(Some(rank as u32));
        self.opened = None;
        self.groups.remove(rank)
    }

    /// Returns the new group's rank, or `None` if the name is taken.
    pub fn add_group(&mut self, group: Group) -> Option<usize> {
        let rank = self.find_group(&group.name).err()?;
        self.insert_group(rank, Arc::new(group));
        Some(rank)
    }

    /// Whether some group has yet to read this far.
    fn is_unread(&self, id: StreamId) -> bool {
        self.groups().any(|group| group.position.last_id < id)
    }

    /// Whether some group has yet to read or to acknowledge this id.
    pub fn is_needed(&self, id: StreamId) -> bool {
        self.is_unread(id) || self.groups().any(|group| group.find_pending(id).is_some())
    }
}

impl Type for Stream {
    const KIND: Kind = Kind::Stream;
    type View<'a> = &'a Self;

    #[inline]
    fn view(record: &Record, _: u64) -> &Self {
        record.collection().expect("streams are never packed")
    }
}

impl Collection for Stream {
    type Undo = undo::StreamUndo;

    fn undo(&mut self, step: Self::Undo, bytes: &[u8]) {
        self.revert(step, bytes);
    }

    fn relocate(&mut self, from: usize) -> Option<usize> {
        if from == 0 && self.groups().map(Group::allocations).sum::<usize>() <= MOST_RELOCATED_AT_ONCE {
            self.groups.relocate_all(|group| _ = rehome::moved(group).map(Group::relocate));
        }
        self.entries.nodes.relocate(from, |node| _ = node.bytes.relocate())
    }

    fn allocations(&self) -> usize {
        let receipts = self.producers.as_ref().map_or(0, |producers| producers.memory() / 64);
        self.entries.nodes.len() + receipts + self.groups().map(Group::allocations).sum::<usize>()
    }

    fn memory(&self) -> usize {
        let producers = self.producers.as_ref().map_or(0, |producers| producers.memory());
        self.entries.size + self.entries.nodes.overhead() + producers + self.unopened_memory + self.opened_memory()
    }
}

impl Editor<'_, Stream> {
    /// Makes an empty stream if the key is missing.
    #[inline]
    pub fn create_stream(&mut self) {
        if !self.exists() {
            let record = Record::large(self.key(), Stream::default());
            self.put_value(record);
        }
    }

    /// Opens the stream for changes, if there is one.
    #[inline]
    pub fn change<R>(&mut self, change: impl FnOnce(&mut StreamWriter) -> R) -> Option<R> {
        self.change_large(|stream, changed| change(&mut StreamWriter { stream, changed }))
    }

    /// Opens a group for changes, if there is one.
    #[inline]
    pub fn change_group<R>(&mut self, name: &[u8], change: impl FnOnce(&mut GroupWriter) -> R) -> Option<R> {
        self.change(|stream| stream.group_mut(name).map(|mut group| change(&mut group)))?
    }
}
