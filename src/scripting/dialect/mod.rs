//! Rewrites Lua 5.1 source where that is simpler than a patch to LuaJIT's parser, and finds what goes beyond Lua 5.1.
//!
//! No line break is added or removed, so errors name the user's lines. The work is linear in the source, and broken
//! source is passed on for LuaJIT to report.

mod extension;
mod implicit_arg;
pub mod lexer;
mod names;
mod tail_calls;

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::CStr;

pub use extension::Extension;
use names::Names;

use super::luajit::{LuaResult, Stack};

/// Asked at each token. Once it says no it goes on saying so, and the outcome is of no use.
type MayGoOn<'a> = &'a dyn Fn() -> bool;

/// Pushes a user's source as a function.
pub(super) fn load(stack: Stack, source: &[u8], chunk_name: &CStr) -> LuaResult<()> {
    // While a library loads, each look at the alarm reads the clock.
    let steps = Cell::new(0_u8);
    let may_go_on =
        || (steps.replace(steps.get().wrapping_add(1)) > 0 && stack.stopped().is_none()) || stack.interrupted().is_ok();
    stack.load(&translate(source, &may_go_on), chunk_name)
}

/// The source to hand to LuaJIT in place of `source`.
pub fn translate<'a>(source: &'a [u8], may_go_on: MayGoOn) -> Cow<'a, [u8]> {
    // Room for most sources at once, since a huge list would take long to move.
    let mut tokens = Vec::with_capacity(source.len() / 2);
    tokens.extend(lexer::each_token(source).take_while(|_| may_go_on()));
    let names = Names::declared_in(&tokens, may_go_on);
    let mut edits = Vec::new();
    implicit_arg::declare(&tokens, &names, &mut edits, may_go_on);
    tail_calls::keep_frames(&tokens, &names, &mut edits, may_go_on);
    apply(source, edits)
}

/// Inserts `text` at an offset.
struct Insertion {
    at: usize,
    text: &'static str,
}

impl Insertion {
    fn insert(at: usize, text: &'static str) -> Self {
        Self { at, text }
    }
}

fn apply(source: &[u8], mut edits: Vec<Insertion>) -> Cow<'_, [u8]> {
    if edits.is_empty() {
        return Cow::Borrowed(source);
    }
    edits.sort_by_key(|edit| edit.at);
    let mut rewritten = Vec::with_capacity(source.len() + 64);
    let mut copied = 0;
    for edit in edits {
        rewritten.extend_from_slice(&source[copied..edit.at]);
        rewritten.extend_from_slice(edit.text.as_bytes());
        copied = edit.at;
    }
    rewritten.extend_from_slice(&source[copied..]);
    Cow::Owned(rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn becomes(source: &str, expected: &str) {
        assert_eq!(String::from_utf8_lossy(&translate(source.as_bytes(), &|| true)), expected);
    }

    #[track_caller]
    fn stays(source: &str) {
        assert!(matches!(translate(source.as_bytes(), &|| true), Cow::Borrowed(_)), "{source}");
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
            "local __select=select;local select function f(...) local arg={n=__select('#',...),...}; g(function(...) h(...) end, arg) end",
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
            assert_eq!(breaks(&translate(source.as_bytes(), &|| true)), breaks(source.as_bytes()), "{source:?}");
        }
    }
}
