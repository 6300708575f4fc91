//! Some keys of a slot move, as a small snapshot. A stream that comes again is the next piece of a huge one.

use super::format::opcode;
use super::write_snapshot::write_key;
use super::{Dialect, Writer};
use crate::store::Record;

pub struct Parcel(Writer<'static>);

impl Default for Parcel {
    fn default() -> Self {
        let mut out = Writer::in_memory();
        out.bytes(Dialect::Redis.header().as_bytes());
        Self(out)
    }
}

impl Parcel {
    /// Says how many keys a slot has, before the first of them.
    pub fn start_slot(&mut self, slot: u16, keys: usize) {
        self.0.byte(opcode::SLOT_INFO);
        [slot.into(), keys as u64, 0].into_iter().for_each(|number| self.0.length(number));
    }

    #[inline]
    pub fn add(&mut self, record: &Record) {
        write_key(&mut self.0, record, Dialect::Redis);
    }

    pub fn size(&self) -> usize {
        self.0.buffered()
    }

    /// What [`read_parcel`](super::read_parcel) takes.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.byte(opcode::END);
        self.0.checksum();
        self.0.into_bytes()
    }
}
