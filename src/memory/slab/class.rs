//! The sizes that blocks come in: every 4 bytes up to 128, and then 16 sizes for each doubling.

const FINE_STEP: usize = 4;
const FINE_END: usize = 128;
const PER_DOUBLING: usize = 16;
/// The longest block that shares a small page.
pub(super) const SMALL_END: usize = 2048;
/// Longer blocks have this much added, so that a value of a round size fits with its key and header.
const HEADROOM: usize = 64;
/// A free block holds a pointer.
const SHORTEST: usize = 8;
const LONGEST: usize = (64 << 10) + HEADROOM;

pub(super) const CLASSES: usize = index_for(LONGEST) + 1;

/// As many as a byte can name, so that looking one up needs no check.
static SIZES: [u32; 256] = {
    let (mut sizes, mut size) = ([0; _], SHORTEST);
    while size <= LONGEST {
        sizes[index_for(size)] = size as u32;
        size += FINE_STEP;
    }
    sizes
};

#[inline(always)]
const fn index_for(len: usize) -> usize {
    if len <= FINE_END {
        return if len < SHORTEST { SHORTEST } else { len }.div_ceil(FINE_STEP);
    }
    let last = match len {
        ..=SMALL_END => len - 1,
        _ if len <= SMALL_END + HEADROOM => SMALL_END,
        _ => len - HEADROOM - 1,
    };
    let doublings = (last.ilog2() - FINE_END.ilog2()) as usize;
    let steps = last >> (last.ilog2() - PER_DOUBLING.ilog2());
    FINE_END / FINE_STEP + doublings * PER_DOUBLING + (steps - PER_DOUBLING) + 1
}

/// A size of block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// The smallest that holds `len` bytes, unless the slab has none so large.
    #[inline(always)]
    pub(super) fn holding(len: usize) -> Option<Self> {
        (len <= LONGEST).then(|| Self(index_for(len) as u8))
    }

    /// Stands for a block that is not the slab's. Its size is 0.
    pub const NONE: Self = Self(0);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (index_for(SHORTEST)..CLASSES).map(|index| Self(index as u8))
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        SIZES[self.index()] as usize
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_has_a_close_class_that_keeps_its_alignment() {
        for len in SHORTEST..=LONGEST {
            let size = Class::holding(len).unwrap().size();
            assert!(size >= len && size - len <= (len / 10).max(3), "{len} takes {size}");
            assert!(size.is_multiple_of(1 << len.trailing_zeros().clamp(2, 6)), "{len} takes {size}");
        }
        assert!(Class::all().all(|class| Class::holding(class.size()) == Some(class)));
        assert_eq!((Class::holding(LONGEST + 1), Class::NONE.size()), (None, 0));
    }
}
