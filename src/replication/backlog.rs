//! The recent stream, held once for all replicas.
//!
//! It keeps the last `size` bytes, for partial resyncs, and whatever a [`BacklogReader`] has yet to take. Readers get shared
//! slices, never copies. How far one may fall behind is for its owner to decide.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::memory::Exemption;

const CHUNK_SIZE: usize = 64 * 1024;

#[derive(Default)]
pub struct Backlog(Mutex<Window>);

#[derive(Default)]
struct Window {
    /// `None` while nobody is expected to follow, and nothing is kept.
    size: Option<u64>,
    kept: Range<u64>,
    /// Each with its start offset. Together with `unshared`, they cover `kept`.
    pieces: VecDeque<(u64, Bytes)>,
    /// The written part of the newest chunk that no reader has asked for yet, and the chunk's free room.
    unshared: BytesMut,
    /// How many of the last `pieces` are slices of the newest chunk.
    slices: usize,
    cursors: Vec<Arc<Cursor>>,
    exemption: Exemption,
}

struct Cursor {
    offset: AtomicU64,
    woken: Notify,
}

/// The offset of a cursor whose stream was replaced.
const CUT: u64 = u64::MAX;

impl Backlog {
    /// Adds the bytes that end at `end`. If they do not follow the last ones, the stream starts afresh with them.
    pub fn append(&self, bytes: &[u8], end: u64) {
        let mut window = self.0.lock();
        let start = end - bytes.len() as u64;
        if start != window.kept.end {
            window.restart(start);
        }
        if window.size.is_none() {
            window.kept = end..end;
            return;
        }
        window.push(bytes);
        window.trim();
        window.cursors.iter().for_each(|cursor| cursor.woken.notify_one());
    }

    /// Forgets the stream and cuts off every reader.
    pub fn restart(&self, offset: u64) {
        self.0.lock().restart(offset);
    }

    /// Starts keeping `size` bytes, or changes how many.
    pub fn keep(&self, size: u64) {
        let mut window = self.0.lock();
        window.size = Some(size);
        window.trim();
    }

    /// Frees the memory and stops keeping bytes, unless there is a reader.
    pub fn release(&self) {
        let mut window = self.0.lock();
        if window.cursors.is_empty() {
            *window = Window { kept: window.kept.end..window.kept.end, ..Window::default() };
        }
    }

    pub fn end(&self) -> u64 {
        self.0.lock().kept.end
    }

    /// The offsets that a reader can start from, unless the backlog is released.
    pub fn kept(&self) -> Option<Range<u64>> {
        let window = self.0.lock();
        window.size.map(|_| window.kept.clone())
    }

    /// `offset` may be ahead of the end, where the bytes before it are still on their way through the log.
    pub fn reader(self: &Arc<Self>, offset: u64) -> Option<BacklogReader> {
        let mut window = self.0.lock();
        if window.size.is_none() || offset < window.kept.start {
            return None;
        }
        let cursor = Arc::new(Cursor { offset: offset.into(), woken: Notify::new() });
        window.cursors.push(cursor.clone());
        Some(BacklogReader { backlog: self.clone(), cursor })
    }
}

impl Window {
    fn restart(&mut self, offset: u64) {
        for cursor in &self.cursors {
            cursor.offset.store(CUT, Relaxed);
            cursor.woken.notify_one();
        }
        *self = Self { size: self.size, kept: offset..offset, ..Self::default() };
    }

    fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.unshared.len() == self.unshared.capacity() {
                self.start_chunk();
            }
            let (now, later) = bytes.split_at(bytes.len().min(self.unshared.capacity() - self.unshared.len()));
            self.unshared.extend_from_slice(now);
            self.kept.end += now.len() as u64;
            bytes = later;
        }
    }

    fn start_chunk(&mut self) {
        self.share();
        // Under light traffic a chunk is shared in slices smaller than their own bookkeeping.
        if self.slices > 64 {
            let slices = self.pieces.split_off(self.pieces.len().saturating_sub(self.slices));
            if let Some((start, _)) = slices.front() {
                let parts: Vec<&[u8]> = slices.iter().map(|(_, slice)| &slice[..]).collect();
                self.pieces.push_back((*start, parts.concat().into()));
            }
        }
        (self.unshared, self.slices) = (BytesMut::with_capacity(CHUNK_SIZE), 0);
        self.recount();
    }

    fn share(&mut self) {
        if !self.unshared.is_empty() {
            self.pieces.push_back((self.kept.end - self.unshared.len() as u64, self.unshared.split().freeze()));
            self.slices += 1;
        }
    }

    fn trim(&mut self) {
        let by_size = self.kept.end.saturating_sub(self.size.unwrap_or(0));
        let needed = self.cursors.iter().map(|cursor| cursor.offset.load(Relaxed)).fold(by_size, u64::min);
        self.kept.start = self.kept.start.max(needed);
        while self.pieces.pop_front_if(|(start, piece)| *start + piece.len() as u64 <= self.kept.start).is_some() {}
        self.recount();
    }

    /// Exempts what it holds, which is more than `kept`: whole pieces, and the newest chunk's free room.
    fn recount(&mut self) {
        let shared_end = self.kept.end - self.unshared.len() as u64;
        let shared = self.pieces.front().map_or(0, |(start, _)| (shared_end - start) as usize);
        self.exemption.cover(self.pieces.capacity() * size_of::<(u64, Bytes)>(), shared + self.unshared.capacity());
    }
}

/// One replica's place in the stream.
pub struct BacklogReader {
    backlog: Arc<Backlog>,
    cursor: Arc<Cursor>,
}

impl BacklogReader {
    /// How many bytes are waiting, or `None` if the stream was replaced.
    pub fn behind(&self) -> Option<u64> {
        Some(self.backlog.end().saturating_sub(self.offset()?))
    }

    pub fn offset(&self) -> Option<u64> {
        Some(self.cursor.offset.load(Relaxed)).filter(|offset| *offset != CUT)
    }

    /// Moves waiting bytes to `out`, stopping once it has passed `enough` of them. `None` if the stream was replaced.
    pub fn take(&mut self, enough: u64, out: &mut VecDeque<Bytes>) -> Option<()> {
        let mut window = self.backlog.0.lock();
        let from = self.offset()?;
        if from >= window.kept.end {
            return Some(());
        }
        window.share();
        let first = window.pieces.partition_point(|(start, _)| *start <= from) - 1;
        let mut offset = from;
        for (start, piece) in window.pieces.range(first..).take_while(|(start, _)| *start < from + enough) {
            out.push_back(piece.slice((offset - start) as usize..));
            offset = start + piece.len() as u64;
        }
        self.cursor.offset.store(offset, Relaxed);
        Some(())
    }

    /// Ends when the stream has changed since this last ended.
    pub async fn changed(&self) {
        self.cursor.woken.notified().await;
    }
}

impl Drop for BacklogReader {
    fn drop(&mut self) {
        let mut window = self.backlog.0.lock();
        window.cursors.retain(|cursor| !Arc::ptr_eq(cursor, &self.cursor));
        window.trim();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeping(size: u64) -> Arc<Backlog> {
        let backlog = Arc::new(Backlog::default());
        backlog.keep(size);
        backlog
    }

    fn take(reader: &mut BacklogReader, enough: u64) -> Vec<Bytes> {
        let mut pieces = VecDeque::new();
        reader.take(enough, &mut pieces);
        pieces.into()
    }

    #[test]
    fn readers_that_come_and_go_get_the_exact_stream() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (backlog, mut stream, mut readers) = (keeping(100_000), Vec::new(), Vec::new());
        for step in 0..30_000 {
            let longest = if step % 5000 == 0 { 300_000 } else { 100 };
            let start = stream.len();
            stream.extend((0..rng.usize(..longest)).map(|_| rng.u8(..)));
            backlog.append(&stream[start..], stream.len() as u64);
            if rng.u32(..300) == 0 {
                let from = stream.len().saturating_sub(rng.usize(..=100_000));
                readers.insert(0, (backlog.reader(from as u64).unwrap(), from));
                readers.truncate(3);
            }
            for (reader, offset) in &mut readers {
                if rng.bool() {
                    let taken = take(reader, rng.u64(1..2000)).concat();
                    assert!(stream[*offset..].starts_with(&taken) && (!taken.is_empty() || *offset == stream.len()));
                    *offset += taken.len();
                }
                assert_eq!(reader.behind(), Some((stream.len() - *offset) as u64));
            }
        }
        drop(readers);
        assert_eq!(backlog.kept(), Some(stream.len() as u64 - 100_000..stream.len() as u64));
        assert!(backlog.0.lock().pieces.len() < 1500);
    }

    #[test]
    fn a_slow_reader_holds_the_bytes_and_shares_them() {
        let backlog = keeping(4);
        let (mut first, mut second) = (backlog.reader(0).unwrap(), backlog.reader(0).unwrap());
        backlog.append(b"0123456789", 10);
        assert_eq!(take(&mut first, 99)[0].as_ptr(), take(&mut second, 99)[0].as_ptr());
        backlog.append(b"a", 11);
        assert_eq!(backlog.kept(), Some(7..11));
        assert!(backlog.reader(6).is_none());
    }

    #[test]
    fn a_gap_cuts_readers_off() {
        let backlog = keeping(100);
        let mut reader = backlog.reader(0).unwrap();
        backlog.append(b"abc", 50);
        assert_eq!((reader.behind(), take(&mut reader, 99), backlog.kept()), (None, vec![], Some(47..50)));
    }
}
