//! A queue of shared buffers, as one source for vectored writes.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// No piece may be empty.
pub struct Pieces<'a>(pub &'a mut VecDeque<Bytes>);

impl Buf for Pieces<'_> {
    fn remaining(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    fn has_remaining(&self) -> bool {
        !self.0.is_empty()
    }

    fn chunk(&self) -> &[u8] {
        self.0.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'b>(&'b self, slices: &mut [IoSlice<'b>]) -> usize {
        slices.iter_mut().zip(&*self.0).for_each(|(slice, piece)| *slice = IoSlice::new(piece));
        slices.len().min(self.0.len())
    }

    fn advance(&mut self, mut len: usize) {
        while let Some(piece) = self.0.pop_front_if(|piece| piece.len() <= len) {
            len -= piece.len();
        }
        self.0.front_mut().into_iter().for_each(|piece| piece.advance(len));
    }
}
