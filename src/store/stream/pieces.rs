//! Taking a huge stream apart into small ones, and putting it together again, so that it can travel a little at a time.

use super::{Consumer, Group, Stream};
use crate::store::Collection;

impl Stream {
    /// Visits streams of about `bytes` each, which [`Stream::append`] makes into this one.
    pub fn visit_pieces(&self, bytes: usize, mut visit: impl FnMut(Self)) {
        let empty = || {
            let mut piece = Self::default();
            piece.entries.counters = self.entries.counters;
            piece
        };
        let mut piece = Self { producers: self.producers.clone(), ..empty() };
        let mut add = |change: &dyn Fn(&mut Self)| {
            change(&mut piece);
            if piece.memory() >= bytes {
                visit(std::mem::replace(&mut piece, empty()));
            }
        };
        self.entries.nodes().for_each(|node| add(&|piece| piece.entries.push_node(node.clone())));
        for group in self.groups() {
            add(&|piece| _ = piece.counterpart(group));
            group.consumers().for_each(|consumer| add(&|piece| piece.counterpart(group).introduce(consumer)));
            for pending in group.pending().iter() {
                add(&|piece| {
                    let copy = piece.counterpart(group);
                    pending.owner.as_ref().and_then(|name| group.consumer(name)).inspect(|owner| copy.introduce(owner));
                    copy.set_pending(pending.id, Some(pending.clone()));
                });
            }
        }
        visit(piece);
    }

    /// Adds the next piece. It returns false, and adds nothing, if the piece's entries do not come after these.
    pub fn append(&mut self, piece: &Self) -> bool {
        let follows = piece.entries.first().is_none_or(|first| Some(first.id) > self.entries.last_entry_id());
        if !follows || piece.entries.counters != self.entries.counters {
            return false;
        }
        piece.entries.nodes().for_each(|node| self.entries.push_node(node.clone()));
        for group in piece.groups() {
            let own = self.counterpart(group);
            group.consumers().for_each(|consumer| own.introduce(consumer));
            group.pending().iter().for_each(|pending| drop(own.set_pending(pending.id, Some(pending.clone()))));
        }
        true
    }

    /// The group with the same name, which is made if need be.
    fn counterpart(&mut self, group: &Group) -> &mut Group {
        let found = self.find_group(&group.name).map(|(rank, _)| rank);
        let rank = found.unwrap_or_else(|rank| {
            self.insert_group(rank, Group::new(&group.name, group.position).into());
            rank
        });
        self.open_group(rank).0
    }
}

impl Group {
    /// Adds a consumer without its pending entries, unless it is here already.
    fn introduce(&mut self, consumer: &Consumer) {
        if self.consumer(&consumer.name).is_none() {
            self.add_consumer(Consumer::new(&consumer.name, consumer.seen_at, consumer.active_at));
        }
    }
}
