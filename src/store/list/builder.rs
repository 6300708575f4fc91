//! Makes a list, or a run of its chunks, in bulk.

use super::{Chunks, fits};
use crate::store::packed::{self, Buffer};
use crate::store::{Kind, Record};

#[derive(Default)]
pub struct ListBuilder {
    full: Vec<Record>,
    open: Buffer,
    open_count: usize,
}

impl ListBuilder {
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        let size = packed::framed_size(item.len());
        if !fits(self.open_count + 1, self.open.len() + size) {
            self.close_chunk();
        }
        packed::write_framed(packed::grow(&mut self.open, size), item);
        self.open_count += 1;
    }

    /// Ends the chunk that is being filled, so that the next item starts another.
    pub(super) fn close_chunk(&mut self) {
        if self.open_count > 0 {
            self.full.push(Record::packed(Kind::List, &[], &self.open, self.open_count as u8));
            self.open.clear();
            self.open_count = 0;
        }
    }

    /// Adds another list's chunk without copying it.
    pub(super) fn share_chunk(&mut self, chunk: &Record) {
        self.close_chunk();
        self.full.push(chunk.clone());
    }

    pub(super) fn into_chunks(mut self) -> Vec<Record> {
        self.close_chunk();
        self.full
    }

    /// `None` if nothing was pushed.
    #[inline]
    pub fn finish(self, key: &[u8]) -> Option<Record> {
        if self.full.is_empty() {
            return (self.open_count > 0).then(|| Record::packed(Kind::List, key, &self.open, self.open_count as u8));
        }
        Some(Record::large(key, Chunks::new(self.into_chunks())))
    }
}
