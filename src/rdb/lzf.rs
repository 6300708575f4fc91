//! Expands LZF, with which Redis compresses strings. Nothing is compressed on the way out.

use super::{Error, Result};

const DAMAGED: Error = Error::Damaged("a compressed string does not expand to its length");

/// Replaces `out` with the `len` bytes that `input` stands for.
pub fn expand(mut input: &[u8], len: u64, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    while let [control, rest @ ..] = input {
        let (high, low) = (usize::from(control >> 5), usize::from(control & 0x1f));
        input = match (high, rest) {
            (0, _) => {
                let (literal, rest) = rest.split_at_checked(low + 1).ok_or(DAMAGED)?;
                out.extend_from_slice(literal);
                rest
            }
            (7, [more, distance, rest @ ..]) => {
                repeat(out, low << 8 | usize::from(*distance), 9 + usize::from(*more))?;
                rest
            }
            (1..7, [distance, rest @ ..]) => {
                repeat(out, low << 8 | usize::from(*distance), high + 2)?;
                rest
            }
            _ => return Err(DAMAGED),
        };
        if out.len() as u64 > len {
            break;
        }
    }
    if out.len() as u64 == len { Ok(()) } else { Err(DAMAGED) }
}

/// Appends `len` bytes that start `distance + 1` from the end. They may run into what is being appended.
#[inline]
fn repeat(out: &mut Vec<u8>, distance: usize, len: usize) -> Result<()> {
    let start = out.len().checked_sub(distance + 1).ok_or(DAMAGED)?;
    let end = out.len() + len;
    while out.len() < end {
        out.extend_from_within(start..out.len().min(start + end - out.len()));
    }
    Ok(())
}
