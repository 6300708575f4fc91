//! `cjson.decode`. As in Redis, a zero byte ends the document.

use smallvec::SmallVec;

use super::ARRAY_MARK;
use super::settings::{ON, Setting, Settings};
use super::special_bytes::plain_length;
use crate::scripting::luajit::c_library;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};
use crate::scripting::stdlib::buffer::{BYTES_PER_POLL, Buffer};
use crate::scripting::stdlib::tape::{MOST_SLOTS, Node, Tape};

pub(super) fn decode(stack: Stack, settings: &Settings) -> LuaResult {
    let document = stack.check_bytes(1)?;
    if let [0, _, ..] | [_, 0, ..] = document {
        return Err(LuaError::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut parser = Parser { stack, settings, document, at: 0, tape: Tape::new(stack), unescaped: Buffer::new(stack) };
    parser.parse()?;
    let list_mark = (settings[Setting::DecodeWithArrayMark] == ON).then_some(ARRAY_MARK);
    parser.tape.build(document, &parser.unescaped, list_mark)?;
    Ok(1)
}

struct Parser<'a, 'b> {
    stack: Stack<'a>,
    settings: &'b Settings,
    document: &'a [u8],
    at: usize,
    tape: Tape<'a>,
    unescaped: Buffer<'a>,
}

impl Parser<'_, '_> {
    fn parse(&mut self) -> LuaResult<()> {
        // Where on the tape the open arrays and objects are.
        let mut open = SmallVec::<[usize; 16]>::new();
        let mut slots = 0;
        loop {
            let opened = match self.peek() {
                b'[' => self.tape.push(Node::List { items: 0 }).map(|()| Some((b']', 1))),
                b'{' => self.tape.push(Node::Map { pairs: 0 }).map(|()| Some((b'}', 2))),
                _ => self.scalar("value").map(|()| None),
            };
            let mut is_first = false;
            if let Some((closer, needed_slots)) = opened? {
                self.at += 1;
                self.check_depth(open.len() + 1, slots + needed_slots)?;
                is_first = !self.take(closer);
                if is_first {
                    open.push(self.tape.nodes.len() - 1);
                    slots += needed_slots;
                }
            }
            loop {
                let Some(&table) = open.last() else {
                    return if self.peek() == 0 { Ok(()) } else { Err(self.unexpected("the end")) };
                };
                let goes_on = is_first || self.take(b',');
                match &mut self.tape.nodes[table] {
                    Node::List { items } if goes_on => break *items += 1,
                    Node::Map { pairs } if goes_on => {
                        *pairs += 1;
                        break self.key()?;
                    }
                    Node::List { .. } => slots -= self.expect(b']', "comma or array end").map(|()| 1)?,
                    _ => slots -= self.expect(b'}', "comma or object end").map(|()| 2)?,
                }
                open.pop();
            }
        }
    }

    #[inline]
    fn check_depth(&self, depth: usize, slots: usize) -> LuaResult<()> {
        if depth <= self.settings[Setting::DecodeMaxDepth] && slots <= MOST_SLOTS {
            return Ok(());
        }
        Err(LuaError::message(format!("Found too many nested data structures ({depth}) at character {}", self.at)))
    }

    /// The next byte that is no space, or 0 at the end or once the script has been ended.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        match self.document.get(self.at) {
            Some(&byte) if byte > b' ' => byte,
            _ => self.peek_past_spaces(),
        }
    }

    #[inline(never)]
    fn peek_past_spaces(&mut self) -> u8 {
        loop {
            match self.document.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') if self.stack.interrupted().is_err() => return 0,
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        // Not `at += usize::from(found)`: optimising rustc 1.95 drops a comparison that is also branched on.
        if self.peek() != byte {
            return false;
        }
        self.at += 1;
        true
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, expected: &str) -> LuaResult<()> {
        if self.take(byte) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    #[inline(always)]
    fn key(&mut self) -> LuaResult<()> {
        const EXPECTED: &str = "object key string";
        if self.peek() != b'"' {
            return Err(self.unexpected(EXPECTED));
        }
        self.string(EXPECTED)?;
        self.expect(b':', "colon")
    }

    /// `expected` is for the error message, here and below.
    #[inline(always)]
    fn scalar(&mut self, expected: &str) -> LuaResult<()> {
        let rest = &self.document[self.at..];
        match rest {
            [b'"', ..] => self.string(expected),
            [b'-' | b'0'..=b'9', ..] => self.number(expected),
            [b't', b'r', b'u', b'e', ..] => self.accept(Node::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => self.accept(Node::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => self.accept(Node::Null, 4),
            _ if self.allows_invalid_numbers() && is_invalid_number(rest) => self.number(expected),
            _ => Err(self.error(expected, symbol_name(rest).unwrap_or("invalid token"))),
        }
    }

    #[inline(always)]
    fn accept(&mut self, node: Node, length: usize) -> LuaResult<()> {
        self.at += length;
        self.tape.push(node)
    }

    #[inline(always)]
    fn string(&mut self, expected: &str) -> LuaResult<()> {
        self.at += 1;
        let start = self.at;
        self.skip_plain();
        match self.document.get(self.at) {
            Some(b'"') => self.accept(Node::Verbatim { start: start as u32, end: self.at as u32 }, 1),
            _ => self.escaped_string(start, expected),
        }
    }

    #[inline(always)]
    fn skip_plain(&mut self) {
        let rest = &self.document[self.at..];
        self.at += plain_length(&rest[..rest.len().min(BYTES_PER_POLL)], 1, *b"\"\\");
    }

    fn escaped_string(&mut self, mut plain_start: usize, expected: &str) -> LuaResult<()> {
        let start = self.unescaped.len() as u32;
        loop {
            self.stack.interrupted()?;
            self.unescaped.append(&self.document[plain_start..self.at])?;
            match self.document[self.at..] {
                [] | [0, ..] => return Err(self.error(expected, "unexpected end of string")),
                [b'"', ..] => return self.accept(Node::Unescaped { start, end: self.unescaped.len() as u32 }, 1),
                [b'\\', ..] => self.escape(expected)?,
                _ => {}
            }
            plain_start = self.at;
            self.skip_plain();
        }
    }

    fn escape(&mut self, expected: &str) -> LuaResult<()> {
        let rest = &self.document[self.at..];
        let (character, length) = match rest.get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => (byte.into(), 2),
            Some(b'b') => ('\x08', 2),
            Some(b't') => ('\t', 2),
            Some(b'n') => ('\n', 2),
            Some(b'f') => ('\x0c', 2),
            Some(b'r') => ('\r', 2),
            Some(b'u') => unicode_escape(rest).ok_or_else(|| self.error(expected, "invalid unicode escape code"))?,
            _ => return Err(self.error(expected, "invalid escape code")),
        };
        self.at += length;
        self.unescaped.append(character.encode_utf8(&mut [0; 4]).as_bytes())
    }

    fn allows_invalid_numbers(&self) -> bool {
        self.settings[Setting::DecodeInvalidNumbers] == ON
    }

    #[inline]
    fn number(&mut self, expected: &str) -> LuaResult<()> {
        let rest = &self.document[self.at..];
        if !self.allows_invalid_numbers() && is_invalid_number(rest) {
            return Err(self.error(expected, "invalid number"));
        }
        let digits = rest.iter().take(16).take_while(|byte| byte.is_ascii_digit());
        let (whole, length) =
            digits.fold((0, 0), |(sum, count), digit| (sum * 10 + i64::from(digit - b'0'), count + 1));
        if length > 0 && matches!(rest.get(length), Some(b',' | b'}' | b']')) {
            return self.accept(Node::Number(whole as f64), length);
        }
        let (value, length) = match fast_float2::parse_partial::<f64, _>(rest) {
            Ok((value, length)) if !value.is_nan() && !matches!(rest.get(length), Some(b'x' | b'X')) => (value, length),
            _ => {
                let in_number = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.()_".contains(byte);
                c_library::read_double(&rest[..rest.iter().take_while(in_number).count()])
            }
        };
        if length == 0 { Err(self.error(expected, "invalid number")) } else { self.accept(Node::Number(value), length) }
    }

    /// Names the token that stands where another should.
    #[cold]
    fn unexpected(&mut self, expected: &str) -> LuaError {
        let start = self.at;
        let found = match self.scalar(expected).map(|()| self.tape.nodes.last()) {
            Ok(Some(Node::Boolean(_))) => "T_BOOLEAN",
            Ok(Some(Node::Number(_))) => "T_NUMBER",
            Ok(Some(Node::Null)) => "T_NULL",
            Ok(_) => "T_STRING",
            Err(error) => return error,
        };
        self.at = start;
        self.error(expected, found)
    }

    #[cold]
    fn error(&self, expected: &str, found: &str) -> LuaError {
        LuaError::message(format!("Expected {expected} but found {found} at character {}", self.at + 1))
    }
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
