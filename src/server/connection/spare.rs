//! One large output buffer for each thread, which its connections take turns to use, so that it stays in the cache.

use std::cell::Cell;

const LARGEST: usize = 512 * 1024;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Takes an empty buffer away from its connection if it is large.
#[inline]
pub fn offer(buffer: &mut Vec<u8>) {
    if (super::URGENT_OUTPUT..=LARGEST).contains(&buffer.capacity()) && buffer.is_empty() {
        SPARE.set(std::mem::take(buffer));
    }
}

/// Gives it to a connection that has none.
#[inline]
pub fn lend(buffer: &mut Vec<u8>) {
    if buffer.capacity() == 0 {
        *buffer = SPARE.take();
    }
}
