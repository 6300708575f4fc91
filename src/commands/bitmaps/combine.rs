//! `BITOP`.

use smallvec::SmallVec;

use crate::commands::prelude::*;
use crate::commands::vectors;
use crate::store::{Str, Type};

pub const FAMILY: Family = Family {
    group: Topic::Bitmaps,
    commands: &[Command::write("bitop", bitop)
        .arity(AtLeast(4))
        .keys(&[Keys::at(2, KeyAccess::Write), Keys::from(3, KeyAccess::Read)])
        .deny_oom()
        .flags(Flags::LOGS_DATA)
        .help(
            "AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE destination key [key ...]",
            "Combines strings bit by bit, and stores the result.",
        )],
};

/// The result is made this much at a time, so that it stays in the nearest cache.
const BLOCK: usize = 16 * LANE;
/// This much of every source is combined in registers, so that all the sources stream from memory together.
const LANE: usize = 64;

type Lane = [u8; LANE];

#[derive(Clone, Copy)]
enum BitOperation {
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

impl BitOperation {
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

    /// Fills `block`, which starts at byte `start` of the result.
    #[inline(always)]
    fn fill(self, block: &mut [u8], start: usize, sources: &[LaneSource]) {
        let (lanes, rest) = block.as_chunks_mut();
        self.fill_lanes(Stripe { lanes, first_lane: start / LANE, sources });
        if !rest.is_empty() {
            let mut last = [[0; LANE]];
            self.fill_lanes(Stripe { lanes: &mut last, first_lane: start / LANE + lanes.len(), sources });
            rest.copy_from_slice(&last[0][..rest.len()]);
        }
    }

    #[inline(always)]
    fn fill_lanes(self, block: Stripe) {
        match self {
            Self::And => block.fold(|all, _, byte| (all & byte, 0), |all, _| all),
            Self::Or => block.fold(|any, _, byte| (any | byte, 0), |any, _| any),
            Self::Xor => block.fold(|odd, _, byte| (odd ^ byte, 0), |odd, _| odd),
            Self::Not => block.fold(|first, _, _| (first, 0), |first, _| !first),
            Self::OnlyFirst => block.fold(|left, _, byte| (left & !byte, 0), |left, _| left),
            Self::OnlyOthers => {
                block.fold(|first, others, byte| (first, others | byte), |first, others| !first & others)
            }
            Self::FirstAndOthers => {
                block.fold(|first, others, byte| (first, others | byte), |first, others| first & others)
            }
            Self::ExactlyOne => block.fold(|any, two, byte| (any | byte, two | any & byte), |any, two| any & !two),
        }
    }
}

/// A string in lanes, with zeros for ever after its end.
struct LaneSource<'a> {
    whole: &'a [Lane],
    last: Lane,
}

impl<'a> LaneSource<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let ((whole, rest), mut last) = (bytes.as_chunks(), [0; LANE]);
        last[..rest.len()].copy_from_slice(rest);
        Self { whole, last }
    }

    #[inline(always)]
    fn lane(&self, index: usize) -> &Lane {
        self.whole.get(index).unwrap_or(if index == self.whole.len() { &self.last } else { &[0; LANE] })
    }
}

struct Stripe<'a> {
    lanes: &'a mut [Lane],
    first_lane: usize,
    sources: &'a [LaneSource<'a>],
}

impl Stripe<'_> {
    /// Each byte starts as a pair: the first source's byte, and zero. `step` takes in each other source's.
    #[inline(always)]
    fn fold(self, step: impl Fn(u8, u8, u8) -> (u8, u8), finish: impl Fn(u8, u8) -> u8) {
        for (index, result) in (self.first_lane..).zip(self.lanes) {
            let (mut left, mut right) = (*self.sources[0].lane(index), [0; LANE]);
            for source in &self.sources[1..] {
                // With a copy, the compiler knows that the pairs are elsewhere, and keeps them in registers.
                let lane = *source.lane(index);
                for at in 0..LANE {
                    (left[at], right[at]) = step(left[at], right[at], lane[at]);
                }
            }
            for at in 0..LANE {
                result[at] = finish(left[at], right[at]);
            }
        }
    }
}

fn bitop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (operation, destination) = (BitOperation::parse(args[1], args.len() - 3)?, args[2]);
    let result = combined(&tx.reader(), operation, destination, &args[3..])?;
    let len = Str::view(&result, 0).len();
    let is_common = matches!(operation, BitOperation::And | BitOperation::Or | BitOperation::Xor | BitOperation::Not);
    let copy = (!is_common && tx.effects().are_for_stock_replicas()).then(|| result.clone());
    let mut opened = tx.open(destination);
    if len > 0 {
        opened.overwrite(result);
        opened.notify(EventClasses::STRING, "set");
        copy.inspect(|result| tx.effect(&[b"SET", destination, &Str::view(result, 0).whole()]));
    } else if opened.remove() {
        opened.notify(EventClasses::GENERIC, "del");
        copy.inspect(|_| tx.effect(&[b"DEL", destination]));
    }
    reply.count(len);
    Ok(())
}

fn combined(tx: &ReadTx, operation: BitOperation, destination: &[u8], keys: Args) -> Result<Record, Error> {
    let sources = keys.iter().map(|key| tx.get::<Str>(key).map(Option::unwrap_or_default));
    let sources = sources.collect::<Result<SmallVec<[_; 8]>, _>>()?;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    Ok(Record::string_of_parts(destination, len, |key, part| {
        let sources: SmallVec<[_; 4]> =
            sources.iter().map(|source| LaneSource::new(source.run_at(part.start))).collect();
        vectors::widest(
            #[inline(always)]
            || {
                Record::string_by_blocks(
                    key,
                    part.len(),
                    BLOCK,
                    #[inline(always)]
                    |start, block| operation.fill(block, start, &sources),
                )
            },
        )
    }))
}
