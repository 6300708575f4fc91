//! Splits source into Lua 5.1's tokens, dropping comments and spaces. It accepts anything.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A name or a keyword.
    Word,
    Number,
    QuotedString,
    LongString,
    Symbol,
}

#[derive(Clone, Copy)]
pub struct Lexeme<'a> {
    pub kind: TokenKind,
    pub start: usize,
    pub text: &'a [u8],
}

impl Lexeme<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// The text of a token, or nothing past either end.
pub fn text_at<'a>(tokens: &[Lexeme<'a>], index: usize) -> &'a [u8] {
    tokens.get(index).map_or(b"", |token| token.text)
}

/// Whether the word at `index` follows a dot or a colon, and so names no variable.
pub fn is_field(tokens: &[Lexeme], index: usize) -> bool {
    matches!(text_at(tokens, index.wrapping_sub(1)), b"." | b":")
}

pub fn tokens(source: &[u8]) -> Vec<Lexeme<'_>> {
    each_token(source).collect()
}

pub(super) fn each_token(source: &[u8]) -> impl Iterator<Item = Lexeme<'_>> {
    let mut end = 0;
    let pieces = std::iter::from_fn(move || {
        let start = Some(end).filter(|&start| start < source.len())?;
        let (kind, length) = scan(&source[start..]);
        end += length;
        Some(kind.map(|kind| Lexeme { kind, start, text: &source[start..end] }))
    });
    pieces.flatten()
}

fn scan(rest: &[u8]) -> (Option<TokenKind>, usize) {
    if let Some(length) = long_bracket(rest) {
        return (Some(TokenKind::LongString), length);
    }
    match rest {
        [b' ' | b'\t'..=b'\r', ..] => (None, 1),
        [b'-', b'-', comment @ ..] => {
            let to_line_end = || run(comment, |byte| !matches!(byte, b'\r' | b'\n'));
            (None, 2 + long_bracket(comment).unwrap_or_else(to_line_end))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Some(TokenKind::Number), number(rest)),
        [first, ..] if is_word_byte(*first) => (Some(TokenKind::Word), run(rest, is_word_byte)),
        [b'"' | b'\'', ..] => (Some(TokenKind::QuotedString), quoted_string(rest)),
        [b'.', b'.', b'.', ..] => (Some(TokenKind::Symbol), 3),
        [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => (Some(TokenKind::Symbol), 2),
        _ => (Some(TokenKind::Symbol), 1),
    }
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| belongs(byte)).count()
}

/// LuaJIT also lets bytes past ASCII into a word. Both lexers must agree on where a number can start.
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn number(rest: &[u8]) -> usize {
    let digits = run(rest, |byte| byte.is_ascii_digit() || byte == b'.');
    let exponent = if matches!(rest[digits..], [b'e' | b'E', b'+' | b'-', ..]) { 2 } else { 0 };
    digits + exponent + run(&rest[digits + exponent..], is_word_byte)
}

fn quoted_string(rest: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = rest.get(at) {
        if byte == rest[0] {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    rest.len()
}

/// The length of the `[==[ ... ]==]` that starts `rest`, if one does.
fn long_bracket(rest: &[u8]) -> Option<usize> {
    let equals_from = |at: usize| run(&rest[at..], |byte| byte == b'=');
    rest.first().filter(|&&byte| byte == b'[')?;
    let level = equals_from(1);
    rest.get(level + 1).filter(|&&byte| byte == b'[')?;
    let closes = |&at: &usize| equals_from(at + 1) == level && rest.get(at + 1 + level) == Some(&b']');
    Some(memchr::memchr_iter(b']', rest).find(closes).map_or(rest.len(), |at| at + level + 2))
}
