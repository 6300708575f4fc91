//! Single bits, and counting and finding them.

use std::ops::Range;

use super::bit_offset;
use crate::commands::prelude::*;
use crate::commands::vectors;
use crate::store::{Str, StrView};
use crate::text::parse_integer;

pub const FAMILY: Family = Family {
    group: Topic::Bitmaps,
    commands: &[
        Command::read("getbit", getbit)
            .arity(Exactly(3))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key offset", "Returns one bit of a string."),
        Command::write("setbit", setbit)
            .arity(Exactly(4))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .deny_oom()
            .help("key offset value", "Sets or clears one bit of a string, and returns what it was."),
        Command::read("bitcount", bitcount)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [start end [BYTE | BIT]]", "Counts the set bits in a string."),
        Command::read("bitpos", bitpos)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .help("key bit [start [end [BYTE | BIT]]]", "Finds the first set or clear bit in a string."),
    ],
};

#[inline]
fn byte_at(string: StrView, index: usize) -> u8 {
    string.run_at(index).first().copied().unwrap_or(0)
}

#[inline]
fn mask_of(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

fn getbit(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = bit_offset(tx, parse_integer(args[2]))?;
    let byte = byte_at(tx.get::<Str>(args[1])?.unwrap_or_default(), offset / 8);
    reply.integer((byte & mask_of(offset) != 0).into());
    Ok(())
}

fn setbit(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = bit_offset(tx, parse_integer(args[2]))?;
    let (b"0" | b"1") = args[3] else { return Err(Error::fixed("ERR bit is not an integer or out of range")) };
    let mut string = tx.edit::<Str>(args[1])?;
    let (old, mask) = (byte_at(string.string(), offset / 8), mask_of(offset));
    let new = if args[3] == b"1" { old | mask } else { old & !mask };
    if new != old || offset / 8 >= string.string().len() {
        string.write(offset / 8, &[new]);
        string.notify(EventClasses::STRING, "setbit");
    }
    reply.integer((old & mask != 0).into());
    Ok(())
}

/// Part of a string as a client names it: both ends count, and negative ones count from the back.
struct Span {
    start: i64,
    end: i64,
    bits_per_unit: usize,
}

impl Span {
    fn parse(args: Args) -> Result<Self, Error> {
        if args.len() > 3 {
            return Err(Error::SYNTAX);
        }
        let start = args.first().map_or(Ok(0), |start| parse::integer(start))?;
        let end = args.get(1).map_or(Ok(-1), |end| parse::integer(end))?;
        Ok(Self { start, end, bits_per_unit: Self::parse_unit(args.get(2).copied())? })
    }

    fn parse_unit(unit: Option<&[u8]>) -> Result<usize, Error> {
        match unit.map(Keyword::new).as_deref() {
            None | Some(b"BYTE") => Ok(8),
            Some(b"BIT") => Ok(1),
            Some(_) => Err(Error::SYNTAX),
        }
    }

    /// The bits of `string` that it covers, unless there are none.
    fn within(&self, string: StrView) -> Option<Range<usize>> {
        let units = string.len() * 8 / self.bits_per_unit;
        let position = |index: i64| if index < 0 { (index + units as i64).max(0) } else { index } as usize;
        let (start, end) = (position(self.start), units.min(position(self.end) + 1));
        (start < end).then(|| start * self.bits_per_unit..end * self.bits_per_unit)
    }
}

/// The whole bytes that hold `bits`, and the bits of the first and of the last byte that are outside.
fn covering(bits: &Range<usize>) -> (Range<usize>, u8, u8) {
    let last = bits.end - 1;
    (bits.start / 8..last / 8 + 1, !(0xff >> (bits.start % 8)), 0x7f >> (last % 8))
}

fn bitcount(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let span = if args.len() == 3 { Err(Error::SYNTAX) } else { Span::parse(&args[2..]) }?;
    let string = tx.get::<Str>(args[1])?.unwrap_or_default();
    let bits = span.within(string).filter(|_| !(span.end < span.start && span.start < 0));
    reply.count(bits.map_or(0, |bits| {
        let (bytes, before, after) = covering(&bits);
        let outside = count_ones(&[byte_at(string, bytes.start) & before, byte_at(string, bytes.end - 1) & after]);
        string.runs(bytes).map(count_ones).sum::<usize>() - outside
    }));
    Ok(())
}

fn count_ones(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    vectors::widest(
        #[inline(always)]
        || {
            let in_words: usize = words.iter().map(|word| u64::from_ne_bytes(*word).count_ones() as usize).sum();
            in_words + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
        },
    )
}

fn bitpos(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let unwanted = match parse::integer(args[2])? {
        0 => 0xff,
        1 => 0x00,
        _ => return Err(Error::fixed("ERR The bit argument must be 1 or 0.")),
    };
    // Unlike `BITCOUNT`, it reports a bad unit ahead of a bad end.
    if let [start, _, unit] = &args[3..] {
        parse::integer(start)?;
        Span::parse_unit(Some(unit))?;
    }
    let span = Span::parse(&args[3..])?;
    let found = match tx.get::<Str>(args[1])? {
        None => (unwanted != 0).then_some(0),
        Some(string) => span.within(string).and_then(|bits| {
            // Without an end, the zeros that follow the string count too.
            let padding = (unwanted != 0 && args.len() < 5).then_some(bits.end);
            first_unlike(string, &bits, unwanted).or(padding)
        }),
    };
    reply.integer(found.map_or(-1, |position| position as i64));
    Ok(())
}

/// The first of `bits` that differs from those of `unwanted`.
fn first_unlike(string: StrView, bits: &Range<usize>, unwanted: u8) -> Option<usize> {
    let (bytes, before, _) = covering(bits);
    let (mut index, mut differing) = (bytes.start, (byte_at(string, bytes.start) ^ unwanted) & !before);
    if differing == 0 {
        index += 1;
        differing = string.runs(index..bytes.end).find_map(|run| {
            let alike = run_length(run, unwanted);
            index += alike;
            Some(run.get(alike)? ^ unwanted)
        })?;
    }
    Some(index * 8 + differing.leading_zeros() as usize).filter(|position| *position < bits.end)
}

fn run_length(bytes: &[u8], repeated: u8) -> usize {
    const BLOCK: usize = 256;
    let is_uniform = |block: &&[u8; BLOCK]| block.iter().fold(0, |differing, byte| differing | (byte ^ repeated)) == 0;
    let skipped = BLOCK * bytes.as_chunks().0.iter().take_while(is_uniform).count();
    skipped + bytes[skipped..].iter().take_while(|byte| **byte == repeated).count()
}
