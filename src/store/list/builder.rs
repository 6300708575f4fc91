//! Makes a list, or a run of its chunks, in bulk.

use super::{Chunks, fits};
use crate::store::packed::{PackingFlags, SmallBuilder};
use crate::store::{Kind, Record};

#[derive(Default)]
pub struct ListBuilder {
    full: Vec<Record>,
    open: SmallBuilder,
}

impl ListBuilder {
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        let rows = self.open.rows(1);
        if !fits(rows.len() + 1, rows.size() + item.len()) {
            self.close_chunk();
        }
        if !self.open.has_begun() {
            self.open.begin(PackingFlags::empty(), &[item]);
        }
        self.open.push_text(item, 0);
    }

    /// Ends the chunk that is being filled, so that the next item starts another.
    pub(super) fn close_chunk(&mut self) {
        self.full.extend(self.open.finish(Kind::List, &[], 1));
    }

    /// Adds another list's chunk without copying it.
    pub(super) fn share_chunk(&mut self, chunk: &Record) {
        self.close_chunk();
        self.full.push(chunk.clone());
    }

    pub(super) fn take_chunks(&mut self) -> Vec<Record> {
        self.close_chunk();
        std::mem::take(&mut self.full)
    }

    /// `None` if nothing was pushed.
    #[inline]
    pub fn finish(&mut self, key: &[u8]) -> Option<Record> {
        if self.full.is_empty() {
            return self.open.finish(Kind::List, key, 1);
        }
        Some(Record::large(key, Chunks::new(self.take_chunks())))
    }
}
