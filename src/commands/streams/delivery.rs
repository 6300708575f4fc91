//! One visit by a consumer to its group, which `XREADGROUP`, `XCLAIM` and `XAUTOCLAIM` all are.
//!
//! Replicas get the outcome, as Redis sends it: an `XCLAIM` for each pending entry and an `XGROUP SETID` for the rest.

use crate::commands::EffectSink;
use crate::commands::prelude::*;
use crate::store::Editor;
use crate::store::stream::{GroupWriter, Name, Pending, Position, Stream, StreamId};

#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub key: &'a [u8],
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    pub now: u64,
}

/// The group during a visit.
pub struct Delivery<'d, 'e, 'w, 'l, 'a> {
    pub group: &'d mut GroupWriter<'w, 'l, 'a>,
    effects: &'d mut EffectSink<'e>,
    visitor: Visitor<'d>,
    owner: Option<Name>,
    /// Whether replicas have been sent a command that names the consumer.
    announced: bool,
    /// Whether the consumer was given anything that it did not have.
    pub active: bool,
}

impl Visitor<'_> {
    /// Creates the consumer if need be, and runs `visit`. Returns `None` if there is no such group.
    #[inline]
    pub fn visit<R>(
        self,
        editor: &mut Editor<Stream>,
        effects: &mut EffectSink,
        visit: impl FnOnce(&mut Delivery) -> R,
    ) -> Option<R> {
        effects.none();
        let (result, is_new) = editor.change_group(self.group, |group| {
            let is_new = group.create_consumer(self.consumer, self.now);
            let owner = group.see_consumer(self.consumer, self.now, false);
            let mut delivery = Delivery { group, effects, visitor: self, owner, announced: !is_new, active: false };
            let result = visit(&mut delivery);
            if delivery.active {
                delivery.group.see_consumer(self.consumer, self.now, true);
            }
            if !delivery.announced {
                effects.add(&[b"XGROUP", b"CREATECONSUMER", self.key, self.group, self.consumer]);
            }
            (result, is_new)
        })?;
        if is_new {
            editor.notify(EventClasses::STREAM, "xgroup-createconsumer");
        }
        Some(result)
    }
}

/// One more delivery, stopping where a reply's integers do.
#[inline]
pub fn one_more(deliveries: u64) -> u64 {
    deliveries.min(i64::MAX as u64 - 1) + 1
}

impl Delivery<'_, '_, '_, '_, '_> {
    /// Makes an entry pending for the consumer.
    #[inline]
    pub fn assign(&mut self, id: StreamId, delivered_at: u64, deliveries: u64) {
        self.group.set_pending(Pending { id, owner: self.owner.clone(), delivered_at, deliveries });
        self.replicate_claim(id, delivered_at, deliveries);
    }

    /// Drops a pending entry that has been deleted from the stream. Claiming it does the same on a replica.
    pub fn forget(&mut self, id: StreamId) {
        if let Some(&Pending { delivered_at, deliveries, .. }) = self.group.find_pending(id) {
            self.group.acknowledge(id);
            self.replicate_claim(id, delivered_at, deliveries);
        }
    }

    fn replicate_claim(&mut self, id: StreamId, delivered_at: u64, deliveries: u64) {
        let (Visitor { key, group, consumer, .. }, last_id) = (self.visitor, self.group.position.last_id.text());
        let [time, count] = [delivered_at, deliveries].map(|number| NumberText::integer(number as i64));
        let options: [&[u8]; _] = [b"TIME", &time, b"RETRYCOUNT", &count, b"FORCE", b"JUSTID", b"LASTID", &last_id];
        self.effects.add_with(&[b"XCLAIM", key, group, consumer, b"0", &id.text()], options.len(), options);
        self.announced = true;
    }

    pub fn replicate_position(&mut self) {
        let (Visitor { key, group, .. }, Position { last_id, read }) = (self.visitor, self.group.position);
        let read = NumberText::integer(read.map_or(-1, |read| read as i64));
        self.effects.add(&[b"XGROUP", b"SETID", key, group, &last_id.text(), b"ENTRIESREAD", &read]);
    }
}
