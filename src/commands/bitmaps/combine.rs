//! `BITOP`.

use smallvec::SmallVec;

use crate::commands::prelude::*;
use crate::commands::vectors;
use crate::store::Str;

pub const FAMILY: Family = Family {
    group: Group::Bitmaps,
    commands: &[Command::write("bitop", bitop)
        .arity(AtLeast(4))
        .keys(&[Keys::at(2, KeyAccess::Write), Keys::from(3, KeyAccess::Read)])
        .deny_oom()
        .help(
            "AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE destination key [key ...]",
            "Combines strings bit by bit, and stores the result.",
        )],
};

/// The result is made this much at a time, so that it stays in the nearest cache.
const BLOCK: usize = 4096;

#[derive(Clone, Copy)]
enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// In the first and in none of the others.
    OnlyFirst,
    /// In one of the others, and not in the first.
    OnlyOthers,
    /// In the first and in one of the others.
    FirstAndOthers,
    ExactlyOne,
}

impl Operation {
    fn parse(name: &[u8], sources: usize) -> Result<Self, Error> {
        let name = Keyword::new(name);
        Ok(match (&*name, sources) {
            (b"AND", _) => Self::And,
            (b"OR", _) => Self::Or,
            (b"XOR", _) => Self::Xor,
            (b"ONE", _) => Self::ExactlyOne,
            (b"NOT", 1) => Self::Not,
            (b"NOT", _) => return Err(Error::fixed("ERR BITOP NOT must be called with a single source key.")),
            (b"DIFF" | b"DIFF1" | b"ANDOR", 1) => {
                return Err(Error::quoting("ERR BITOP ", &name, " must be called with at least two source keys."));
            }
            (b"DIFF", _) => Self::OnlyFirst,
            (b"DIFF1", _) => Self::OnlyOthers,
            (b"ANDOR", _) => Self::FirstAndOthers,
            _ => return Err(Error::SYNTAX),
        })
    }

    /// Fills `block`, which is all zeros and starts at byte `start` of the result.
    #[inline(always)]
    fn fill(self, block: &mut [u8], start: usize, sources: &[&[u8]]) {
        let parts = sources.iter().map(|source| source.get(start..).unwrap_or_default());
        let first = sources[0].get(start..).unwrap_or_default();
        match self {
            Self::Or => merge_all(block, parts, |merged, byte| merged | byte),
            Self::Xor => merge_all(block, parts, |merged, byte| merged ^ byte),
            Self::Not => merge(block, first, |_, byte| !byte),
            Self::And => {
                let shared = parts.clone().map(<[u8]>::len).fold(block.len(), usize::min);
                block[..shared].copy_from_slice(&first[..shared]);
                merge_all(&mut block[..shared], parts.skip(1), |merged, byte| merged & byte);
            }
            Self::OnlyFirst | Self::OnlyOthers | Self::FirstAndOthers => {
                let len = if matches!(self, Self::OnlyOthers) { block.len() } else { block.len().min(first.len()) };
                merge_all(&mut block[..len], parts.skip(1), |merged, byte| merged | byte);
                match self {
                    Self::OnlyFirst => merge(block, first, |others, byte| byte & !others),
                    Self::OnlyOthers => merge(block, first, |others, byte| others & !byte),
                    _ => merge(block, first, |others, byte| others & byte),
                }
            }
            Self::ExactlyOne => {
                let mut seen = [0; BLOCK];
                for part in parts {
                    for ((once, seen), byte) in block.iter_mut().zip(&mut seen).zip(part) {
                        *once = (*once & !byte) | (byte & !*seen);
                        *seen |= byte;
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn merge(block: &mut [u8], part: &[u8], combine: impl Fn(u8, u8) -> u8) {
    for (merged, byte) in block.iter_mut().zip(part) {
        *merged = combine(*merged, *byte);
    }
}

#[inline(always)]
fn merge_all<'a>(block: &mut [u8], parts: impl Iterator<Item = &'a [u8]>, combine: impl Fn(u8, u8) -> u8) {
    for part in parts {
        merge(block, part, &combine);
    }
}

fn bitop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (operation, destination) = (Operation::parse(args[1], args.len() - 3)?, args[2]);
    let result = combined(&tx.reader(), operation, destination, &args[3..])?;
    let len = result.value().len();
    let mut slot = tx.slot(destination);
    if len > 0 {
        slot.put(result);
        slot.notify(EventClasses::STRING, "set");
    } else if slot.remove() {
        slot.notify(EventClasses::GENERIC, "del");
    }
    reply.count(len);
    Ok(())
}

fn combined(tx: &ReadTx, operation: Operation, destination: &[u8], keys: Args) -> Result<Record, Error> {
    let sources = keys.iter().map(|key| tx.get::<Str>(key).map(Option::unwrap_or_default));
    let sources = sources.collect::<Result<SmallVec<[_; 8]>, _>>()?;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    Ok(vectors::widest(
        #[inline(always)]
        || {
            Record::string_by_blocks(
                destination,
                len,
                BLOCK,
                #[inline(always)]
                |start, block| operation.fill(block, start, &sources),
            )
        },
    ))
}
