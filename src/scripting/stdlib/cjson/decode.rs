//! `cjson.decode`. As in Redis, a zero byte ends the document.

use smallvec::SmallVec;

use super::ARRAY_MARK;
use super::settings::{JsonSetting, ON, Settings};
use super::special_bytes::plain_length;
use crate::scripting::luajit::c_library;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};
use crate::scripting::stdlib::buffer::{BYTES_PER_POLL, Buffer};
use crate::scripting::stdlib::tape::{MOST_SLOTS, Tape, TapeNode};

pub(super) fn decode(stack: Stack, settings: &Settings) -> LuaResult {
    let document = stack.check_bytes(1)?;
    if let [0, _, ..] | [_, 0, ..] = document {
        return Err(LuaError::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut parser = Parser { stack, settings, document, tape: Tape::new(stack), unescaped: Buffer::new(stack) };
    parser.parse()?;
    let list_mark = (settings[JsonSetting::DecodeWithArrayMark] == ON).then_some(ARRAY_MARK);
    parser.tape.build(document, &parser.unescaped, list_mark)?;
    Ok(1)
}

/// Its steps take an offset in the document and give the one after them, so that it stays in a register.
struct Parser<'a, 'b> {
    stack: Stack<'a>,
    settings: &'b Settings,
    document: &'a [u8],
    tape: Tape<'a>,
    unescaped: Buffer<'a>,
}

/// An array or object that is being read.
#[derive(Clone, Copy)]
struct OpenInput {
    /// On the tape.
    place: usize,
    members: u32,
    /// 0 for the document itself.
    closer: u8,
}

impl OpenInput {
    #[inline(always)]
    fn node(self) -> TapeNode {
        if self.closer == b']' { TapeNode::List { items: self.members } } else { TapeNode::Map { pairs: self.members } }
    }

    /// How much of Lua's stack it takes on Redis.
    #[inline(always)]
    fn slots(self) -> usize {
        1 + usize::from(self.closer == b'}')
    }
}

impl Parser<'_, '_> {
    #[inline(never)]
    fn parse(&mut self) -> LuaResult<()> {
        let mut enclosing = SmallVec::<[OpenInput; 16]>::new();
        let (mut current, mut slots, mut at) = (OpenInput { place: 0, members: 0, closer: 0 }, 0, 0);
        loop {
            let mut byte;
            (byte, at) = self.peek(at);
            if let b'[' | b'{' = byte {
                let opened = OpenInput { place: self.tape.nodes.len(), members: 0, closer: byte + 2 };
                self.tape.push(opened.node())?;
                self.check_depth(at + 1, enclosing.len() + 1, slots + opened.slots())?;
                (byte, at) = self.peek(at + 1);
                if byte != opened.closer {
                    enclosing.push(std::mem::replace(&mut current, opened));
                    slots += opened.slots();
                    at = self.start_member(at, &mut current)?;
                    continue;
                }
                at += 1;
            } else {
                at = self.scalar(at, "value")?;
            }
            loop {
                (byte, at) = self.peek(at);
                match current.closer {
                    0 if byte == 0 => return Ok(()),
                    0 => return Err(self.unexpected(at, "the end")),
                    _ if byte == b',' => break at = self.start_member(at + 1, &mut current)?,
                    closer if byte == closer => self.tape.nodes[current.place] = current.node(),
                    b']' => return Err(self.unexpected(at, "comma or array end")),
                    _ => return Err(self.unexpected(at, "comma or object end")),
                }
                (slots, at) = (slots - current.slots(), at + 1);
                current = enclosing.pop().expect("a table was opened");
            }
        }
    }

    #[inline(always)]
    fn check_depth(&self, at: usize, depth: usize, slots: usize) -> LuaResult<()> {
        if depth <= self.settings[JsonSetting::DecodeMaxDepth] && slots <= MOST_SLOTS {
            return Ok(());
        }
        Err(too_deep(depth, at))
    }

    /// The next byte that is no space, and its offset. It is 0 at the end, or once the script has been ended.
    #[inline(always)]
    fn peek(&self, at: usize) -> (u8, usize) {
        match self.document.get(at) {
            Some(&byte) if byte > b' ' => (byte, at),
            _ => self.peek_past_spaces(at),
        }
    }

    #[inline(never)]
    fn peek_past_spaces(&self, mut at: usize) -> (u8, usize) {
        loop {
            match self.document.get(at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') if self.stack.interrupted().is_err() => return (0, at),
                Some(b' ' | b'\t' | b'\n' | b'\r') => at += 1,
                byte => return (byte.copied().unwrap_or(0), at),
            }
        }
    }

    /// Goes as far as the member's value.
    #[inline(always)]
    fn start_member(&mut self, at: usize, table: &mut OpenInput) -> LuaResult<usize> {
        const KEY: &str = "object key string";
        table.members += 1;
        if table.closer == b']' {
            return Ok(at);
        }
        let after_key = match self.peek(at) {
            (b'"', at) => self.string(at + 1, KEY)?,
            (_, at) => return Err(self.unexpected(at, KEY)),
        };
        match self.peek(after_key) {
            (b':', at) => Ok(at + 1),
            (_, at) => Err(self.unexpected(at, "colon")),
        }
    }

    /// `expected` is for the error message, here and below.
    #[inline(always)]
    fn scalar(&mut self, at: usize, expected: &str) -> LuaResult<usize> {
        let rest = &self.document[at..];
        match rest {
            [b'"', ..] => self.string(at + 1, expected),
            [b'-' | b'0'..=b'9', ..] => self.number(at, expected),
            [b't', b'r', b'u', b'e', ..] => self.accept(TapeNode::Boolean(true), at + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => self.accept(TapeNode::Boolean(false), at + 5),
            [b'n', b'u', b'l', b'l', ..] => self.accept(TapeNode::Null, at + 4),
            _ if self.allows_invalid_numbers() && is_invalid_number(rest) => self.any_number(at, expected),
            _ => Err(error(at, expected, symbol_name(rest).unwrap_or("invalid token"))),
        }
    }

    #[inline(always)]
    fn accept(&mut self, node: TapeNode, next: usize) -> LuaResult<usize> {
        self.tape.push(node).map(|()| next)
    }

    /// Starts after the opening quotation mark.
    #[inline(always)]
    fn string(&mut self, start: usize, expected: &str) -> LuaResult<usize> {
        let end = self.skip_plain(start);
        match self.document.get(end) {
            Some(b'"') => self.accept(TapeNode::Verbatim { start: start as u32, end: end as u32 }, end + 1),
            _ => self.escaped_string(start, end, expected),
        }
    }

    #[inline(always)]
    fn skip_plain(&self, at: usize) -> usize {
        let rest = &self.document[at..];
        at + plain_length(&rest[..rest.len().min(BYTES_PER_POLL)], 1, *b"\"\\")
    }

    #[inline(never)]
    fn escaped_string(&mut self, mut plain_start: usize, mut at: usize, expected: &str) -> LuaResult<usize> {
        let start = self.unescaped.len() as u32;
        loop {
            self.stack.interrupted()?;
            self.unescaped.append(&self.document[plain_start..at])?;
            plain_start = match self.document[at..] {
                [] | [0, ..] => return Err(error(at, expected, "unexpected end of string")),
                [b'"', ..] => {
                    return self.accept(TapeNode::Unescaped { start, end: self.unescaped.len() as u32 }, at + 1);
                }
                [b'\\', ..] => self.escape(at, expected)?,
                _ => at,
            };
            at = self.skip_plain(plain_start);
        }
    }

    fn escape(&mut self, at: usize, expected: &str) -> LuaResult<usize> {
        let rest = &self.document[at..];
        let (character, length) = match rest.get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => (byte.into(), 2),
            Some(b'b') => ('\x08', 2),
            Some(b't') => ('\t', 2),
            Some(b'n') => ('\n', 2),
            Some(b'f') => ('\x0c', 2),
            Some(b'r') => ('\r', 2),
            Some(b'u') => unicode_escape(rest).ok_or_else(|| error(at, expected, "invalid unicode escape code"))?,
            _ => return Err(error(at, expected, "invalid escape code")),
        };
        self.unescaped.append(character.encode_utf8(&mut [0; 4]).as_bytes()).map(|()| at + length)
    }

    fn allows_invalid_numbers(&self) -> bool {
        self.settings[JsonSetting::DecodeInvalidNumbers] == ON
    }

    #[inline(always)]
    fn number(&mut self, at: usize, expected: &str) -> LuaResult<usize> {
        let rest = &self.document[at..];
        let digits = rest.iter().take(16).take_while(|byte| byte.is_ascii_digit());
        let (whole, length) =
            digits.fold((0, 0), |(sum, count), digit| (sum * 10 + i64::from(digit - b'0'), count + 1));
        if (length == 1 || length > 1 && rest[0] != b'0') && matches!(rest.get(length), Some(b',' | b'}' | b']')) {
            return self.accept(TapeNode::Number(whole as f64), at + length);
        }
        self.any_number(at, expected)
    }

    #[inline(never)]
    fn any_number(&mut self, at: usize, expected: &str) -> LuaResult<usize> {
        let rest = &self.document[at..];
        let (value, length) = match fast_float2::parse_partial::<f64, _>(rest) {
            _ if !self.allows_invalid_numbers() && is_invalid_number(rest) => (0.0, 0),
            Ok((value, length)) if !value.is_nan() && !matches!(rest.get(length), Some(b'x' | b'X')) => (value, length),
            _ => {
                let in_number = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.()_".contains(byte);
                c_library::read_double(&rest[..rest.iter().take_while(in_number).count()])
            }
        };
        if length == 0 {
            Err(error(at, expected, "invalid number"))
        } else {
            self.accept(TapeNode::Number(value), at + length)
        }
    }

    /// Names the token that stands where another should.
    #[cold]
    fn unexpected(&mut self, at: usize, expected: &str) -> LuaError {
        let found = match self.scalar(at, expected).map(|_| self.tape.nodes.last()) {
            Ok(Some(TapeNode::Boolean(_))) => "T_BOOLEAN",
            Ok(Some(TapeNode::Number(_))) => "T_NUMBER",
            Ok(Some(TapeNode::Null)) => "T_NULL",
            Ok(_) => "T_STRING",
            Err(error) => return error,
        };
        error(at, expected, found)
    }
}

#[cold]
fn error(at: usize, expected: &str, found: &str) -> LuaError {
    LuaError::message(format!("Expected {expected} but found {found} at character {}", at + 1))
}

#[cold]
fn too_deep(depth: usize, at: usize) -> LuaError {
    LuaError::message(format!("Found too many nested data structures ({depth}) at character {at}"))
}

fn symbol_name(rest: &[u8]) -> Option<&'static str> {
    Some(match rest.first() {
        None | Some(0) => "T_END",
        Some(b'{') => "T_OBJ_BEGIN",
        Some(b'}') => "T_OBJ_END",
        Some(b'[') => "T_ARR_BEGIN",
        Some(b']') => "T_ARR_END",
        Some(b':') => "T_COLON",
        Some(b',') => "T_COMMA",
        _ => return None,
    })
}

/// Whether `rest` starts as a number that C reads but JSON forbids.
fn is_invalid_number(rest: &[u8]) -> bool {
    let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
    let starts_with = |word: &[u8]| unsigned.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(word));
    rest.starts_with(b"+")
        || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || starts_with(b"inf")
        || starts_with(b"nan")
}

/// The character that one `\uXXXX`, or a surrogate pair of them, stands for, and the bytes that it takes.
fn unicode_escape(rest: &[u8]) -> Option<(char, usize)> {
    let units = rest.as_chunks::<6>().0.iter().map_while(|escape| {
        let digits = escape.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}
