//! Keeps `return redis.call(...)` and its like from being tail calls.
//!
//! Lua 5.1 keeps the caller's frame while a library function runs, so an error names the line and the function.
//! LuaJIT drops the frame first. Calls of a script's own functions stay tail calls, as loops may rely on that.

use super::lexer::{Lexeme, TokenKind, text_at};
use super::names::{Names, Path};
use super::{Insertion, MayGoOn};

enum ResultCount {
    One,
    Any,
}

pub(super) fn keep_frames(tokens: &[Lexeme], names: &Names, edits: &mut Vec<Insertion>, may_go_on: MayGoOn) {
    let closers = closers(tokens, may_go_on);
    for (index, token) in tokens.iter().enumerate().take_while(|_| may_go_on()) {
        if token.text != b"return" {
            continue;
        }
        let (written, arguments) = Path::at(tokens, index + 1);
        let Some(&last @ 1..) = closers.get(arguments) else { continue };
        if !matches!(text_at(tokens, last + 1), b"" | b";" | b"end" | b"else" | b"elseif" | b"until") {
            continue;
        }
        // Outside its scope, an alias with the name of a library function is that function.
        let resolved = names.resolve(written).filter(|&path| path == written || results(written).is_none());
        let opening = match resolved.and_then(results) {
            Some(ResultCount::One) => "(",
            Some(ResultCount::Any) if names.is_global(b"select") => "select(1,",
            _ => continue,
        };
        edits.push(Insertion::insert(tokens[index + 1].start, opening));
        edits.push(Insertion::insert(tokens[last].end(), ")"));
    }
}

/// For each token that can start a call's arguments, the index of the token that ends them. Otherwise 0.
fn closers(tokens: &[Lexeme], may_go_on: MayGoOn) -> Vec<usize> {
    let mut closers = vec![0; tokens.len()];
    let mut open = Vec::new();
    for (index, token) in tokens.iter().enumerate().take_while(|_| may_go_on()) {
        match token.text {
            b"(" | b"{" => open.push(index),
            b")" | b"}" => open.pop().into_iter().for_each(|opener| closers[opener] = index),
            _ if matches!(token.kind, TokenKind::QuotedString | TokenKind::LongString) => closers[index] = index,
            _ => {}
        }
    }
    closers
}

/// How many values a library function returns.
fn results(path: Path) -> Option<ResultCount> {
    match (path.global, path.field) {
        (b"error" | b"tonumber" | b"tostring" | b"type" | b"setmetatable" | b"rawget" | b"rawset", None)
        | (b"redis" | b"server", Some(b"call" | b"pcall" | b"sha1hex" | b"acl_check_cmd"))
        | (b"cjson", Some(b"encode" | b"decode"))
        | (b"cmsgpack" | b"struct", Some(b"pack" | b"size"))
        | (b"string", Some(b"char" | b"format" | b"len" | b"lower" | b"rep" | b"reverse" | b"sub" | b"upper"))
        | (b"table", Some(b"concat" | b"getn" | b"maxn"))
        | (b"bit", Some(_)) => Some(ResultCount::One),
        (b"math", Some(b"frexp" | b"modf" | b"randomseed")) => Some(ResultCount::Any),
        (b"math", Some(_)) => Some(ResultCount::One),
        (b"assert" | b"unpack" | b"select" | b"next" | b"pairs" | b"ipairs", None)
        | (b"pcall" | b"xpcall" | b"load" | b"loadstring" | b"collectgarbage", None)
        | (b"redis" | b"server", Some(b"setresp" | b"set_repl"))
        | (b"cjson" | b"cmsgpack" | b"struct" | b"string" | b"table" | b"coroutine", Some(_)) => Some(ResultCount::Any),
        _ => None,
    }
}
