//! `cjson.decode`. As in Redis, a zero byte ends the document.

use smallvec::SmallVec;

use super::ARRAY_MARK;
use super::settings::{ON, Setting, Settings};
use super::special_bytes::plain_length;
use crate::scripting::library::buffer::{BYTES_PER_POLL, Buffer};
use crate::scripting::library::c_library;
use crate::scripting::library::tape::{MOST_SLOTS, Node, Tape};
use crate::scripting::lua::{LuaError, LuaResult, Stack};

pub(super) fn decode(stack: Stack, settings: &Settings) -> LuaResult {
    let document = stack.check_bytes(1)?;
    if let [0, _, ..] | [_, 0, ..] = document {
        return Err(LuaError::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut parser = Parser { stack, settings, document, at: 0, tape: Tape::new(stack), unescaped: Buffer::new(stack) };
    parser.parse()?;
    let list_metatable = (settings[Setting::DecodeWithArrayMark] == ON).then(|| {
        stack.push_table(0, 1);
        stack.push_boolean(true);
        stack.set_field(-2, ARRAY_MARK);
        stack.top()
    });
    parser.tape.build(document, &parser.unescaped, list_metatable)?;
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

enum Failure {
    /// What is wrong with the text at the parser's position.
    Invalid(&'static str),
    Lua(LuaError),
}

impl From<LuaError> for Failure {
    fn from(error: LuaError) -> Self {
        Self::Lua(error)
    }
}

impl Parser<'_, '_> {
    fn parse(&mut self) -> LuaResult<()> {
        // Where on the tape the open arrays and objects are.
        let mut open = SmallVec::<[usize; 16]>::new();
        let mut slots = 0;
        loop {
            let (node, closer, needed_slots) = match self.peek() {
                b'[' => (Node::List { items: 0 }, b']', 1),
                b'{' => (Node::Map { pairs: 0 }, b'}', 2),
                _ => (self.scalar("value")?, 0, 0),
            };
            self.tape.push(node)?;
            let mut is_first = false;
            if needed_slots > 0 {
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

    /// The next byte that is no space, or 0 at the end.
    #[inline]
    fn peek(&mut self) -> u8 {
        loop {
            match self.document.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn expect(&mut self, byte: u8, expected: &str) -> LuaResult<()> {
        if self.take(byte) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    #[inline]
    fn key(&mut self) -> LuaResult<()> {
        const EXPECTED: &str = "object key string";
        if self.peek() != b'"' {
            return Err(self.unexpected(EXPECTED));
        }
        let key = self.string().map_err(|failure| self.error(EXPECTED, failure))?;
        self.tape.push(key)?;
        self.expect(b':', "colon")
    }

    #[inline(always)]
    fn scalar(&mut self, expected: &str) -> LuaResult<Node> {
        let rest = &self.document[self.at..];
        let (node, length) = match rest {
            [b'"', ..] => return self.string().map_err(|failure| self.error(expected, failure)),
            [b'-' | b'0'..=b'9', ..] => return self.number().map_err(|failure| self.error(expected, failure)),
            [b't', b'r', b'u', b'e', ..] => (Node::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Node::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Node::Null, 4),
            _ if self.allows_invalid_numbers() && is_invalid_number(rest) => {
                return self.number().map_err(|failure| self.error(expected, failure));
            }
            _ => return Err(self.error(expected, Failure::Invalid(symbol_name(rest).unwrap_or("invalid token")))),
        };
        self.at += length;
        Ok(node)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Node, Failure> {
        self.at += 1;
        let start = self.at;
        self.skip_plain();
        if self.document.get(self.at) != Some(&b'"') {
            return self.escaped_string(start);
        }
        self.at += 1;
        Ok(Node::Verbatim { start: start as u32, end: self.at as u32 - 1 })
    }

    #[inline(always)]
    fn skip_plain(&mut self) {
        let rest = &self.document[self.at..];
        self.at += plain_length(&rest[..rest.len().min(BYTES_PER_POLL)], 1, *b"\"\\");
    }

    fn escaped_string(&mut self, mut plain_start: usize) -> Result<Node, Failure> {
        let start = self.unescaped.len() as u32;
        loop {
            self.stack.interrupted()?;
            self.unescaped.append(&self.document[plain_start..self.at])?;
            match self.document[self.at..] {
                [] | [0, ..] => return Err(Failure::Invalid("unexpected end of string")),
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(Node::Unescaped { start, end: self.unescaped.len() as u32 });
                }
                [b'\\', ..] => self.escape()?,
                _ => {}
            }
            plain_start = self.at;
            self.skip_plain();
        }
    }

    fn escape(&mut self) -> Result<(), Failure> {
        let rest = &self.document[self.at..];
        let (character, length) = match rest.get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => (byte.into(), 2),
            Some(b'b') => ('\x08', 2),
            Some(b't') => ('\t', 2),
            Some(b'n') => ('\n', 2),
            Some(b'f') => ('\x0c', 2),
            Some(b'r') => ('\r', 2),
            Some(b'u') => unicode_escape(rest).ok_or(Failure::Invalid("invalid unicode escape code"))?,
            _ => return Err(Failure::Invalid("invalid escape code")),
        };
        self.at += length;
        Ok(self.unescaped.append(character.encode_utf8(&mut [0; 4]).as_bytes())?)
    }

    fn allows_invalid_numbers(&self) -> bool {
        self.settings[Setting::DecodeInvalidNumbers] == ON
    }

    #[inline]
    fn number(&mut self) -> Result<Node, Failure> {
        let rest = &self.document[self.at..];
        if !self.allows_invalid_numbers() && is_invalid_number(rest) {
            return Err(Failure::Invalid("invalid number"));
        }
        let (value, length) = match fast_float2::parse_partial::<f64, _>(rest) {
            Ok((value, length)) if !value.is_nan() && !matches!(rest.get(length), Some(b'x' | b'X')) => (value, length),
            _ => {
                let in_number = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.()_".contains(byte);
                c_library::read_double(&rest[..rest.iter().take_while(in_number).count()])
            }
        };
        self.at += length;
        if length == 0 { Err(Failure::Invalid("invalid number")) } else { Ok(Node::Number(value)) }
    }

    /// Names the token that stands where another should.
    #[cold]
    fn unexpected(&mut self, expected: &str) -> LuaError {
        let start = self.at;
        let found = match self.scalar(expected) {
            Ok(Node::Boolean(_)) => "T_BOOLEAN",
            Ok(Node::Number(_)) => "T_NUMBER",
            Ok(Node::Null) => "T_NULL",
            Ok(_) => "T_STRING",
            Err(error) => return error,
        };
        self.at = start;
        self.error(expected, Failure::Invalid(found))
    }

    #[cold]
    fn error(&self, expected: &str, failure: Failure) -> LuaError {
        match failure {
            Failure::Invalid(found) => {
                LuaError::message(format!("Expected {expected} but found {found} at character {}", self.at + 1))
            }
            Failure::Lua(error) => error,
        }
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
