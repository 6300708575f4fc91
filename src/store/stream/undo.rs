//! The steps that reverse changes to a stream. What does not fit in a step is saved as words beside it.

use triomphe::Arc;

use super::{Consumer, Counters, Group, Name, Pending, Position, Producers, Stream, StreamId, StreamNode};

/// `node`, `group` and `consumer` are ranks, which hold again by the time that a step is undone.
pub enum StreamUndo {
    Appended {
        last_id: StreamId,
    },
    Deleted {
        node: usize,
        offset: usize,
    },
    NodeRemoved(usize, Box<StreamNode>),
    /// Words: last id, highest deleted id, entries added.
    Counted,
    Producers(Option<Arc<Producers>>),
    GroupAdded(usize),
    GroupRemoved(usize, Arc<Group>),
    /// Words: last id, entries read.
    Moved {
        group: usize,
        knew_read: bool,
    },
    ConsumerAdded {
        group: usize,
        consumer: usize,
    },
    ConsumerRemoved {
        group: usize,
        consumer: Arc<Consumer>,
    },
    /// Words: seen time, active time.
    Seen {
        group: usize,
        consumer: usize,
        was_active: bool,
    },
    /// Words: id, delivery time, deliveries.
    Pending {
        group: u32,
        existed: bool,
        owner: Option<Name>,
    },
}

const _: () = assert!(size_of::<StreamUndo>() <= 24);

impl Stream {
    pub(super) fn revert(&mut self, step: StreamUndo, bytes: &[u8]) {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let id = |index| StreamId::new(word(index), word(index + 1));
        let entries = &mut self.entries;
        match step {
            StreamUndo::Appended { last_id } => {
                let rank = entries.nodes.len() - 1;
                match entries.nodes.last().is_some_and(|node| node.written == 1) {
                    true => drop(entries.remove_node(rank)),
                    false => entries.change_node(rank, StreamNode::pop),
                }
                entries.counters.last_id = last_id;
                entries.counters.added = entries.counters.added.wrapping_sub(1);
            }
            StreamUndo::Deleted { node, offset } => entries.change_node(node, |node| node.restore(offset)),
            StreamUndo::NodeRemoved(rank, node) => entries.insert_node(rank, *node),
            StreamUndo::Counted => {
                entries.counters = Counters { last_id: id(0), max_deleted_id: id(2), added: word(4) }
            }
            StreamUndo::Producers(old) => self.producers = old,
            StreamUndo::GroupAdded(rank) => drop(self.remove_group(rank)),
            StreamUndo::GroupRemoved(rank, group) => self.insert_group(rank, group),
            StreamUndo::Moved { group, knew_read } => {
                self.open_group(group).0.position = Position { last_id: id(0), read: knew_read.then_some(word(2)) };
            }
            StreamUndo::ConsumerAdded { group, consumer } => drop(self.open_group(group).0.consumers.remove(consumer)),
            StreamUndo::ConsumerRemoved { group, consumer } => {
                self.open_group(group).0.add_consumer(Arc::unwrap_or_clone(consumer));
            }
            StreamUndo::Seen { group, consumer, was_active } => {
                let consumer = self.open_group(group).0.consumer_mut(consumer);
                (consumer.seen_at, consumer.active_at) = (word(0), was_active.then_some(word(1)));
            }
            StreamUndo::Pending { group, existed, owner } => {
                let old = Pending { id: id(0), owner, delivered_at: word(2), deliveries: word(3) };
                self.open_group(group as usize).0.set_pending(id(0), existed.then_some(old));
            }
        }
    }
}
