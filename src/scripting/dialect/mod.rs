//! Rewrites Lua 5.1 source so that LuaJIT reads it as Redis's interpreter does.
//!
//! No line break is added or removed, so errors name the user's lines. The work is linear in the source, and broken
//! source is passed on for LuaJIT to report. `goto`, `continue` and `const` need nothing: LuaJIT takes them as names
//! wherever Lua 5.1 allows one.

mod implicit_arg;
pub mod lexer;
mod literals;
mod names;
mod spreads;
mod tail_calls;

use std::borrow::Cow;

use names::Names;
pub use spreads::PASS_THROUGH;

/// The source to hand to LuaJIT in place of `source`.
pub fn translate(source: &[u8]) -> Cow<'_, [u8]> {
    let tokens = lexer::tokens(source);
    let names = Names::declared_in(&tokens);
    let mut edits = Vec::new();
    literals::rewrite(&tokens, &mut edits);
    implicit_arg::declare(&tokens, &names, &mut edits);
    tail_calls::keep_frames(&tokens, &names, &mut edits);
    spreads::keep_interpreted(&tokens, &mut edits);
    apply(source, edits)
}

/// Replaces `removed` bytes at offset `at` by `text`.
struct Edit {
    at: usize,
    removed: usize,
    text: &'static str,
}

impl Edit {
    fn insert(at: usize, text: &'static str) -> Self {
        Self { at, removed: 0, text }
    }
}

fn apply(source: &[u8], mut edits: Vec<Edit>) -> Cow<'_, [u8]> {
    if edits.is_empty() {
        return Cow::Borrowed(source);
    }
    edits.sort_by_key(|edit| edit.at);
    let mut rewritten = Vec::with_capacity(source.len() + 64);
    let mut copied = 0;
    for edit in edits {
        rewritten.extend_from_slice(&source[copied..edit.at]);
        rewritten.extend_from_slice(edit.text.as_bytes());
        copied = edit.at + edit.removed;
    }
    rewritten.extend_from_slice(&source[copied..]);
    Cow::Owned(rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn becomes(source: &str, expected: &str) {
        assert_eq!(String::from_utf8_lossy(&translate(source.as_bytes())), expected);
    }

    #[track_caller]
    fn stays(source: &str) {
        assert!(matches!(translate(source.as_bytes()), Cow::Borrowed(_)), "{source}");
    }

    #[test]
    fn an_unknown_escape_is_its_character() {
        becomes(r#"x = '\.\x41\z \u{48}' .. "\-\\.\"""#, r#"x = '.x41z u{48}' .. "-\\.\"""#);
        stays("x = '\\a\\b\\f\\n\\r\\t\\v\\065\\'\\\r\n' .. [==[\\.]]]==] -- '\\.'\n--[[\n'\\.']]");
    }

    #[test]
    fn a_number_ends_where_lua_5_1_ends_it() {
        becomes("x = 0xA..1e3..'s'", "x = 0xA ..1e3 ..'s'");
        stays("x = 0xe+1e+1 .. .5 .. 3. .. 0x1p4 .. 0x0b");
    }

    #[test]
    fn a_length_is_never_a_line_directive() {
        becomes("x =\n#5", "x =\n #5");
    }

    #[test]
    fn arg_is_declared_only_where_it_is_named() {
        becomes(
            "function t:f(a, ...) if a then return function() return arg end end end",
            "function t:f(a, ...) local arg={n=select('#',...),...}; if a then return function() return arg end end end",
        );
        becomes("f = function(...) g(arg, ...) end", "f = function(...) local arg; g(arg, ...) end");
        stays("local arg = 1 function f(...) return t.arg end function g(a) return arg, a end");
    }

    #[test]
    fn dots_in_an_inner_function_do_not_count_for_the_outer() {
        becomes(
            "local select function f(...) g(function(...) h(...) end, arg) end",
            "local select function f(...) local arg={n=_G.select('#',...),...}; g(function(...) h(...) end, arg) end",
        );
    }

    #[test]
    fn returning_a_library_call_keeps_the_callers_frame() {
        becomes("return redis.call('GET', f(k))", "return (redis.call('GET', f(k)))");
        becomes("if x then return error'no'; end", "if x then return (error'no'); end");
        becomes("return unpack{1, 2} -- both", "return select(1,unpack{1, 2}) -- both");
        becomes("local call = redis.call return call(x)", "local call = redis.call return (call(x))");
        becomes("local type = type return type(x)", "local type = type return (type(x))");
    }

    #[test]
    fn many_values_that_end_a_constructor_pass_through_a_native_function() {
        becomes("x = {...}, {1, unpack(t, 2),}", "x = {…(...)}, {1, …(unpack(t, 2)),}");
        stays("x = {..., 1}, {a = ...}, {(...)}, {1 + ...}, {t.unpack(a)}, {unpack(a).b}, f(a, ...)");
    }

    #[test]
    fn other_returns_are_left_alone() {
        stays("local function loop(n) return loop(n + 1) end");
        stays("return redis.call('GET', k).ok");
        stays("return tonumber(a) + 1");
        stays("local function f(a, type) return type(a) end");
        stays("local call = redis.call call = other return call(x)");
        stays("local call = redis.call(x) return call(x)");
        stays("local select = 1 return unpack(t)");
    }

    #[test]
    fn any_source_keeps_its_lines() {
        let pieces: Vec<_> =
            "function|(|)|...|end|arg|return|error|unpack|local|=|,|'|\"|\\|\n|\r| |[[|]]|[=|--|0x|1e|.|#|1|{|}"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let source: String = (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let breaks = |text: &[u8]| text.iter().filter(|byte| b"\r\n".contains(byte)).count();
            assert_eq!(breaks(&translate(source.as_bytes())), breaks(source.as_bytes()), "{source:?}");
        }
    }
}
