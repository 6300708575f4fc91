//! Strings, which are also counters, bitmaps and HyperLogLogs.

use std::ops::Range;

use super::{Editor, Kind, Record, Type};

pub struct Str;

impl Type for Str {
    const KIND: Kind = Kind::String;
    type View<'a> = &'a [u8];

    #[inline]
    fn view(record: &Record, _: u64) -> &[u8] {
        record.value()
    }
}

/// Callers keep a string within [`MAX_LEN`](super::MAX_LEN).
impl Editor<'_, Str> {
    /// The string; empty if the key is missing.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.view().unwrap_or_default()
    }

    /// Replaces the whole string and keeps its deadline.
    #[inline(always)]
    pub fn set(&mut self, value: &[u8]) {
        match self.view() {
            Some(old) => self.replace(0..old.len(), value),
            None => {
                let key = self.key();
                self.put_value(Record::string(key, value));
            }
        }
    }

    /// Replaces part of the string with bytes of any length.
    #[inline(always)]
    pub fn replace(&mut self, range: Range<usize>, bytes: &[u8]) {
        self.create();
        crate::text::copy_bytes(self.splice(range, bytes.len(), 0), bytes);
    }

    /// Opens `range` for writing, after padding the string with zeros to reach it. This counts as a change.
    #[inline]
    pub fn overwrite(&mut self, range: Range<usize>) -> &mut [u8] {
        self.create();
        let len = self.bytes().len();
        let start = range.start.min(len);
        &mut self.splice(start..range.end.min(len), range.end - start, 0)[range.start - start..]
    }

    #[inline(always)]
    fn create(&mut self) {
        if !self.exists() {
            self.set(b"");
        }
    }
}
