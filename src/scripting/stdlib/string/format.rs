//! `string.format`, down to what C's `printf` does with zero bytes.

use crate::scripting::luajit::c_library::{self, Printable};
use crate::scripting::luajit::{LuaError, LuaResult, Stack};
use crate::scripting::stdlib::arguments::{before_zero, int, long, to_unsigned_long};
use crate::scripting::stdlib::buffer::Buffer;

/// Without a precision, a string of this length is copied whole, zero bytes and all.
const LONG_STRING: usize = 100;

pub(super) fn format(stack: Stack) -> LuaResult {
    let mut template = stack.check_bytes(1)?;
    let mut output = Buffer::new(stack);
    let mut position = 1;
    while let Some(percent) = memchr::memchr(b'%', template) {
        stack.interrupted()?;
        output.append(&template[..percent])?;
        template = &template[percent + 1..];
        if let Some(rest) = template.strip_prefix(b"%") {
            output.push(b'%')?;
            template = rest;
            continue;
        }
        position += 1;
        if position > stack.top() {
            return Err(LuaError::argument(position, "no value"));
        }
        let options = Modifiers::take(&mut template)?;
        let conversion = template.split_off_first().copied().unwrap_or(0);
        let text = || stack.check_bytes(position);
        let mut print = |value| output.append(c_library::print(&mut [0; _], options.text, conversion, value));
        match conversion {
            b'd' if options.text.is_empty() => {
                output.append(itoa::Buffer::new().format(long(stack, position)?).as_bytes())?;
            }
            b'd' | b'i' => print(Printable::Integer(long(stack, position)? as u64))?,
            b'o' | b'u' | b'x' | b'X' => print(Printable::Integer(to_unsigned_long(stack.check_number(position)?)))?,
            b'e' | b'E' | b'f' | b'g' | b'G' => print(Printable::Double(stack.check_number(position)?))?,
            b'c' => options.pad(&mut output, &[int(stack, position)? as u8])?,
            b's' => match (text()?, options.precision) {
                (text, None) if text.len() >= LONG_STRING => output.append(text)?,
                (text, most) => {
                    options.pad(&mut output, before_zero(&text[..text.len().min(most.unwrap_or(usize::MAX))]))?
                }
            },
            b'q' => quote(stack, &mut output, text()?)?,
            _ => {
                return Err(LuaError::message(
                    [b"invalid option '%", before_zero(&[conversion]), b"' to 'format'"].concat(),
                ));
            }
        }
    }
    output.append(template)?;
    output.finish()
}

/// What stands between `%` and the conversion's letter.
struct Modifiers<'a> {
    text: &'a [u8],
    pads_right: bool,
    width: usize,
    precision: Option<usize>,
}

impl<'a> Modifiers<'a> {
    fn take(template: &mut &'a [u8]) -> LuaResult<Self> {
        let start = *template;
        let flags = take_while(template, |byte| b"-+ #0".contains(byte));
        if flags.len() > 5 {
            return Err(LuaError::message("invalid format (repeated flags)"));
        }
        let width = take_number(template)?;
        let precision = match template.strip_prefix(b".") {
            Some(rest) => {
                *template = rest;
                Some(take_number(template)?)
            }
            None => None,
        };
        Ok(Self { text: &start[..start.len() - template.len()], pads_right: flags.contains(&b'-'), width, precision })
    }

    /// A zero byte ends the field.
    fn pad(&self, output: &mut Buffer, text: &[u8]) -> LuaResult<()> {
        let spaces = &[b' '; 99][..self.width.saturating_sub(text.len())];
        match (self.pads_right, text) {
            (true, [0]) => Ok(()),
            (false, [0]) => output.append(spaces),
            (true, _) => output.append(text).and_then(|()| output.append(spaces)),
            (false, _) => output.append(spaces).and_then(|()| output.append(text)),
        }
    }
}

fn take_while<'a>(template: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *template) = template.split_at(template.iter().take_while(|byte| belongs(byte)).count());
    taken
}

fn take_number(template: &mut &[u8]) -> LuaResult<usize> {
    match take_while(template, u8::is_ascii_digit) {
        [_, _, _, ..] => Err(LuaError::message("invalid format (width or precision too long)")),
        digits => Ok(digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'))),
    }
}

fn quote(stack: Stack, output: &mut Buffer, text: &[u8]) -> LuaResult<()> {
    output.push(b'"')?;
    for &byte in text {
        stack.interrupted()?;
        match byte {
            b'"' | b'\\' | b'\n' => output.append(&[b'\\', byte])?,
            b'\r' => output.append(b"\\r")?,
            0 => output.append(b"\\000")?,
            _ => output.push(byte)?,
        }
    }
    output.push(b'"')
}
