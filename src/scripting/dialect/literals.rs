//! Strings and numbers that the two lexers read differently.

use super::Edit;
use super::lexer::{Token, TokenKind, text_at};

pub(super) fn rewrite(tokens: &[Token], edits: &mut Vec<Edit>) {
    for (index, token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1);
        match token.kind {
            TokenKind::QuotedString => drop_idle_backslashes(token, edits),
            // LuaJIT would take the dots of `0xA..s` into the number.
            TokenKind::Number if text_at(tokens, index + 1).starts_with(b".") => {
                edits.extend(next.filter(|next| next.start == token.end()).map(|_| Edit::insert(token.end(), " ")));
            }
            // At the start of a line, LuaJIT would renumber the lines that follow `#5`.
            TokenKind::Symbol if token.text == b"#" && next.is_some_and(|next| next.kind == TokenKind::Number) => {
                edits.push(Edit::insert(token.start, " "));
            }
            _ => {}
        }
    }
}

/// In Lua 5.1 a backslash before any other character means that character, even before `x`, `z` and `u`.
fn drop_idle_backslashes(string: &Token, edits: &mut Vec<Edit>) {
    let mut bytes = string.text.iter().enumerate();
    while let Some((offset, _)) = bytes.find(|&(_, &byte)| byte == b'\\') {
        if bytes.next().is_some_and(|(_, escaped)| !b"abfnrtv\\\"'\r\n0123456789".contains(escaped)) {
            edits.push(Edit { at: string.start + offset, removed: 1, text: "" });
        }
    }
}
