//! Short byte strings, for which a call to the C library costs more than the work.

/// `a == b`. The two ends overlap, so that only the length is branched on.
#[inline]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        len @ 1..4 => (a[0], a[len / 2], a[len - 1]) == (b[0], b[len / 2], b[len - 1]),
        4..8 => ends::<4>(a) == ends::<4>(b),
        8..=16 => ends::<8>(a) == ends::<8>(b),
        17..=32 => ends::<16>(a) == ends::<16>(b),
        _ => a == b,
    }
}

/// `to.copy_from_slice(from)`, in the same way.
#[inline]
pub fn copy_bytes(to: &mut [u8], from: &[u8]) {
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..last + N]);
    }
    assert_eq!(to.len(), from.len());
    match from.len() {
        len @ 1..4 => [0, len / 2, len - 1].into_iter().for_each(|at| to[at] = from[at]),
        4..8 => ends::<4>(to, from),
        8..=16 => ends::<8>(to, from),
        17..=32 => ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// The first eight bytes, padded with zeros, as a number that sorts as they do.
#[inline]
pub fn leading_bytes(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => text.iter().enumerate().fold(0, |bits, (index, &byte)| bits | u64::from(byte) << (56 - 8 * index)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_whole() {
        for from in (0..40).map(|len| Vec::from_iter(1..=len)) {
            let mut to = vec![0; from.len()];
            super::copy_bytes(&mut to, &from);
            assert_eq!(to, from);
        }
    }

    #[test]
    fn a_difference_anywhere_is_found() {
        let text = [7; 40];
        for len in 0..text.len() {
            assert!(super::same_bytes(&text[..len], &text[1..=len]) && !super::same_bytes(&text[..len], &text[..=len]));
            for at in 0..len {
                let mut other = text;
                other[at] = 8;
                assert!(!super::same_bytes(&text[..len], &other[..len]), "{at} of {len}");
            }
        }
    }
}
