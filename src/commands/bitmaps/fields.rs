//! Integers of any width at any bit of a string.

use std::ops::Range;

use smallvec::SmallVec;

use super::bit_offset;
use crate::commands::Context;
use crate::commands::prelude::*;
use crate::store::{Editor, Str, StrView};
use crate::text::parse_integer;

pub const FAMILY: Family = Family {
    group: Topic::Bitmaps,
    commands: &[
        Command::write("bitfield", bitfield).arity(AtLeast(2)).keys(&[Keys::First(access)]).deny_oom().help(
            "key [<GET type offset | SET type offset value | INCRBY type offset increment | \
             OVERFLOW <WRAP | SAT | FAIL>> ...]",
            "Reads and changes integers of any width inside a string.",
        ),
        Command::read("bitfield_ro", bitfield_ro)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key [GET type offset [GET type offset ...]]", "Reads integers of any width inside a string."),
    ],
};

fn access(args: Args) -> KeyAccess {
    let mut rest = args.get(2..).unwrap_or_default();
    loop {
        rest = match rest {
            [] => return KeyAccess::Read,
            [name, _, _, rest @ ..] if name.eq_ignore_ascii_case(b"GET") => rest,
            [name, _, rest @ ..] if name.eq_ignore_ascii_case(b"OVERFLOW") => rest,
            _ => return KeyAccess::ReadWrite,
        };
    }
}

#[derive(Clone, Copy)]
struct BitField {
    signed: bool,
    bits: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldAction {
    Get,
    Set(i64),
    Add(i64),
}

struct FieldStep {
    field: BitField,
    action: FieldAction,
    overflow: Overflow,
}

impl BitField {
    fn parse(context: &Context, kind: &[u8], offset: &[u8]) -> Result<Self, Error> {
        let (signed, bits) = match kind.split_first().map(|(sign, bits)| (sign, parse_integer(bits))) {
            Some((b'i', Some(bits @ 1..=64))) => (true, bits),
            Some((b'u', Some(bits @ 1..=63))) => (false, bits),
            _ => {
                return Err(Error::fixed(
                    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
                ));
            }
        };
        let offset = match offset.strip_prefix(b"#") {
            Some(index) => parse_integer(index).and_then(|index| index.checked_mul(bits)),
            None => parse_integer(offset),
        };
        Ok(Self { signed, bits: bits as usize, offset: bit_offset(context, offset)? })
    }

    /// The bytes that hold it: at most nine.
    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.bits).div_ceil(8)
    }

    /// Those bytes, as the top of a number.
    fn window(self, string: StrView) -> u128 {
        let present = string.part(self.bytes());
        present.iter().enumerate().fold(0, |window, (index, byte)| window | u128::from(*byte) << (120 - 8 * index))
    }

    /// How far its lowest bit is from that of the window.
    fn shift(self) -> usize {
        128 - self.offset % 8 - self.bits
    }

    /// Drops the bits that do not fit.
    fn wrapped(self, value: i128) -> i64 {
        let (top, unused) = (value << (128 - self.bits), 128 - self.bits);
        if self.signed { (top >> unused) as i64 } else { (top as u128 >> unused) as i64 }
    }

    fn fitted(self, value: i128, overflow: Overflow) -> Option<i64> {
        let highest = (1 << (self.bits - usize::from(self.signed))) - 1;
        let nearest = value.clamp(if self.signed { -highest - 1 } else { 0 }, highest);
        match overflow {
            Overflow::Wrap => Some(self.wrapped(value)),
            Overflow::Fail if nearest != value => None,
            Overflow::Fail | Overflow::Saturate => Some(nearest as i64),
        }
    }

    fn read(self, string: StrView) -> i64 {
        self.wrapped((self.window(string) >> self.shift()) as i128)
    }

    fn write(self, string: &mut Editor<Str>, value: i64) {
        let mask = ((1 << self.bits) - 1) << self.shift();
        let window = self.window(string.string()) & !mask | (value as u128) << self.shift() & mask;
        string.write(self.offset / 8, &window.to_be_bytes()[..self.bytes().len()]);
    }
}

fn parse_steps(context: &Context, mut rest: Args) -> Result<SmallVec<[FieldStep; 8]>, Error> {
    let mut steps = SmallVec::new();
    let mut overflow = Overflow::Wrap;
    while let Some((name, arguments)) = rest.split_first() {
        rest = match (&*Keyword::new(name), arguments) {
            (b"OVERFLOW", [mode, rest @ ..]) => {
                overflow = match &*Keyword::new(mode) {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(Error::fixed("ERR Invalid OVERFLOW type specified")),
                };
                rest
            }
            (b"GET", [kind, offset, rest @ ..]) => {
                steps.push(FieldStep {
                    field: BitField::parse(context, kind, offset)?,
                    action: FieldAction::Get,
                    overflow,
                });
                rest
            }
            (name @ (b"SET" | b"INCRBY"), [kind, offset, value, rest @ ..]) => {
                let (field, value) = (BitField::parse(context, kind, offset)?, parse::integer(value)?);
                let action = if name == b"SET" { FieldAction::Set(value) } else { FieldAction::Add(value) };
                steps.push(FieldStep { field, action, overflow });
                rest
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    Ok(steps)
}

/// How long the string must be for the steps that write, if any do.
fn written_len(steps: &[FieldStep]) -> Option<usize> {
    steps.iter().filter(|step| step.action != FieldAction::Get).map(|step| step.field.bytes().end).max()
}

fn bitfield_ro(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let steps = parse_steps(tx, &args[2..])?;
    if written_len(&steps).is_some() {
        return Err(Error::fixed("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    read_all(tx, args[1], &steps, reply)
}

fn read_all(tx: &ReadTx, key: &[u8], steps: &[FieldStep], reply: &mut dyn Reply) -> Outcome {
    let string = tx.get::<Str>(key)?.unwrap_or_default();
    reply.array(steps.len());
    steps.iter().for_each(|step| reply.integer(step.field.read(string)));
    Ok(())
}

fn bitfield(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let steps = parse_steps(tx, &args[2..])?;
    let Some(len) = written_len(&steps) else { return read_all(&tx.reader(), args[1], &steps, reply) };
    tx.check_string_len(len as u64)?;
    let mut string = tx.edit::<Str>(args[1])?;
    let grows = len > string.string().len();
    if grows {
        string.write(len, &[]);
    }
    let mut announces = false;
    reply.array(steps.len());
    for FieldStep { field, action, overflow } in steps {
        let old = field.read(string.string());
        let wanted = match action {
            FieldAction::Get => old.into(),
            // To an unsigned field, a negative value is a very large one.
            FieldAction::Set(value) if !field.signed => (value as u64).into(),
            FieldAction::Set(value) => value.into(),
            FieldAction::Add(increment) => i128::from(old) + i128::from(increment),
        };
        let Some(new) = field.fitted(wanted, overflow) else {
            reply.null();
            continue;
        };
        if new != old {
            field.write(&mut string, new);
        }
        announces |= new != old || grows && action != FieldAction::Get;
        reply.integer(if matches!(action, FieldAction::Add(_)) { new } else { old });
    }
    if announces {
        string.notify(EventClasses::STRING, "setbit");
    }
    Ok(())
}
