//! `struct`, with the sizes of 64-bit Linux.

use super::arguments::{before_zero, long_or, to_unsigned_long};
use super::buffer::Buffer;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};

const WIDEST_INTEGER: usize = 32;

pub(super) fn push(stack: Stack) {
    stack.push_table(0, 4);
    stack.set_function(-1, "pack", pack);
    stack.set_function(-1, "unpack", unpack);
    stack.set_function(-1, "size", size);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldKind {
    Signed,
    Unsigned,
    Float,
    Double,
    Padding,
    /// With size 0, the whole string when packing, and as long as the previous value says when unpacking.
    Bytes,
    ZeroTerminated,
    Unknown(u8),
}

struct FormatItem {
    kind: FieldKind,
    size: usize,
    /// The zeros that align it.
    gap: usize,
}

struct Format<'a> {
    stack: Stack<'a>,
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(stack: Stack<'a>) -> LuaResult<Self> {
        Ok(Self { stack, rest: before_zero(stack.check_bytes(1)?), big_endian: false, alignment: 1 })
    }

    /// The next item, if it is to follow `offset` bytes.
    fn next(&mut self, offset: usize) -> LuaResult<Option<FormatItem>> {
        while let Some(&option) = self.rest.split_off_first() {
            self.stack.interrupted()?;
            let integer = if option.is_ascii_lowercase() { FieldKind::Signed } else { FieldKind::Unsigned };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (FieldKind::Float, 4),
                b'd' => (FieldKind::Double, 8),
                b'x' => (FieldKind::Padding, 1),
                b'c' => (FieldKind::Bytes, self.number_or(1)?),
                b's' => (FieldKind::ZeroTerminated, 0),
                b' ' | b'<' | b'>' | b'!' => {
                    self.configure(option)?;
                    continue;
                }
                _ => (FieldKind::Unknown(option), 0),
            };
            let alignment = if kind == FieldKind::Bytes { 1 } else { size.clamp(1, self.alignment) };
            let gap = (alignment - (offset & (alignment - 1))) & (alignment - 1);
            return Ok(Some(FormatItem { kind, size, gap }));
        }
        Ok(None)
    }

    fn configure(&mut self, option: u8) -> LuaResult<()> {
        match option {
            b'<' | b'>' => self.big_endian = option == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(LuaError::message(format!("alignment {other} is not a power of 2"))),
            },
            _ => {}
        }
        Ok(())
    }

    fn integer_size(&mut self) -> LuaResult<usize> {
        match self.number_or(4)? {
            size @ ..=WIDEST_INTEGER => Ok(size),
            size => Err(LuaError::message(format!("integral size {size} is larger than limit of {WIDEST_INTEGER}"))),
        }
    }

    fn number_or(&mut self, default: usize) -> LuaResult<usize> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        if digits.is_empty() {
            return Ok(default);
        }
        let number = digits.iter().try_fold(0i32, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
        number.map(|number| number as usize).ok_or_else(|| LuaError::message("integral size overflow"))
    }

    fn write(&self, output: &mut Buffer, bits: u64, size: usize) -> LuaResult<()> {
        let mut bytes = [0; WIDEST_INTEGER];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.big_endian {
            bytes[..size].reverse();
        }
        output.append(&bytes[..size])
    }

    fn read(&self, bytes: &[u8]) -> u64 {
        let shift_in = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, shift_in) } else { bytes.iter().rfold(0, shift_in) }
    }
}

fn invalid_option(option: u8) -> LuaError {
    LuaError::argument(1, [b"invalid format option '", &[option][..], b"'"].concat())
}

fn pack(stack: Stack) -> LuaResult {
    let mut format = Format::new(stack)?;
    let mut output = Buffer::new(stack);
    // Redis calls the first missing argument nil.
    stack.push_nil();
    let mut position = 1;
    while let Some(FormatItem { kind, size, gap }) = format.next(output.len())? {
        output.append(&[0; WIDEST_INTEGER][..gap])?;
        position += i32::from(kind != FieldKind::Padding);
        let number = || stack.check_number(position);
        match kind {
            FieldKind::Signed | FieldKind::Unsigned => format.write(&mut output, to_unsigned_long(number()?), size)?,
            FieldKind::Float => format.write(&mut output, (number()? as f32).to_bits().into(), size)?,
            FieldKind::Double => format.write(&mut output, number()?.to_bits(), size)?,
            FieldKind::Padding => output.push(0)?,
            FieldKind::Bytes | FieldKind::ZeroTerminated => {
                let text = stack.check_bytes(position)?;
                let wanted = if size == 0 { Some(text) } else { text.get(..size) };
                output.append(wanted.ok_or_else(|| LuaError::argument(position + 1, "string too short"))?)?;
                if kind == FieldKind::ZeroTerminated {
                    output.push(0)?;
                }
            }
            FieldKind::Unknown(option) => return Err(invalid_option(option)),
        }
    }
    output.finish()
}

fn unpack(stack: Stack) -> LuaResult {
    let mut format = Format::new(stack)?;
    let data = stack.check_bytes(2)?;
    let mut offset = match long_or(stack, 3, 1)? {
        0 => return Err(LuaError::argument(3, "offset must be 1 or greater")),
        position => usize::try_from(position).unwrap_or(usize::MAX / 2) - 1,
    };
    let too_short = || LuaError::argument(2, "data string too short");
    let base = stack.top();
    while let Some(FormatItem { kind, size, gap }) = format.next(offset)? {
        offset += gap;
        let rest = data.get(offset..).ok_or_else(too_short)?;
        let mut bytes = rest.get(..size).ok_or_else(too_short)?;
        if !stack.reserve(2) {
            return Err(LuaError::message("stack overflow (too many results)"));
        }
        match kind {
            FieldKind::Unsigned => stack.push_number(format.read(bytes) as f64),
            FieldKind::Signed => {
                let unused_bits = 64 - 8 * size.clamp(1, 8);
                stack.push_number(((format.read(bytes) as i64) << unused_bits >> unused_bits) as f64);
            }
            FieldKind::Float => stack.push_number(f32::from_bits(format.read(bytes) as u32).into()),
            FieldKind::Double => stack.push_number(f64::from_bits(format.read(bytes))),
            FieldKind::Padding => {}
            FieldKind::Bytes => {
                if size == 0 {
                    let size = stack.to_number(-1).filter(|_| stack.top() > base);
                    let size = size.ok_or_else(|| LuaError::message("format 'c0' needs a previous size"))?;
                    bytes = rest.get(..to_unsigned_long(size) as usize).ok_or_else(too_short)?;
                    stack.pop(1);
                }
                stack.push_bytes(bytes);
            }
            FieldKind::ZeroTerminated => {
                let text = before_zero(rest);
                bytes = rest.get(..=text.len()).ok_or_else(|| LuaError::message("unfinished string in data"))?;
                stack.push_bytes(text);
            }
            FieldKind::Unknown(option) => return Err(invalid_option(option)),
        }
        offset += bytes.len();
    }
    stack.push_number((offset + 1) as f64);
    Ok((stack.top() - base) as usize)
}

fn size(stack: Stack) -> LuaResult {
    let mut format = Format::new(stack)?;
    let mut total = 0;
    while let Some(FormatItem { kind, size, gap }) = format.next(total)? {
        match kind {
            FieldKind::ZeroTerminated => return Err(LuaError::argument(1, "option 's' has no fixed size")),
            FieldKind::Bytes if size == 0 => return Err(LuaError::argument(1, "option 'c0' has no fixed size")),
            FieldKind::Unknown(option) if !option.is_ascii_alphanumeric() => return Err(invalid_option(option)),
            _ => total += gap + size,
        }
    }
    stack.push_number(total as f64);
    Ok(1)
}
