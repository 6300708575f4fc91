//! LuaJIT's additions to the syntax, which Redis and Valkey cannot compile.

use std::fmt;

use crate::scripting::luajit::{Lua, Stack};
use crate::scripting::shebang;

#[derive(Debug, PartialEq, Eq)]
pub struct Extension {
    pub line: u32,
    /// Such as `'goto'` or `a binary number`.
    pub what: String,
}

impl Extension {
    /// The first in a library or a module, unless an error of syntax comes before it.
    pub fn first_in(source: &[u8]) -> Option<Self> {
        Self::find(Lua::new().stack(), shebang::body(source))
    }

    pub(in crate::scripting) fn find(stack: Stack, body: &[u8]) -> Option<Self> {
        let refusal = stack.load_strictly(body, c"=").err().and_then(|_| stack.bytes(-1).map(<[u8]>::to_vec));
        stack.pop(1);
        let refusal = String::from_utf8(refusal?).ok()?;
        let (line, what) = refusal.strip_prefix(':')?.strip_suffix(" is not Lua 5.1")?.split_once(": ")?;
        Some(Self { line: line.parse().ok()?, what: what.into() })
    }
}

impl fmt::Display for Extension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on line {}", self.what, self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_addition_is_named_with_its_line() {
        for (statement, what) in [
            ("goto out ::out::", "'goto'"),
            ("::idle::", "'::'"),
            ("while x do continue\nend", "'continue'"),
            ("const n = 1", "'const'"),
            ("t.n += 1", "a compound assignment"),
            ("x ..= 's'", "a compound assignment"),
            ("x ~= 1", "a compound assignment"),
            ("x = a & b", "'&'"),
            ("x = a | b", "'|'"),
            ("x = ~a", "'~'"),
            ("x = a << 1", "'<<'"),
            ("x = a >> 1", "'>>'"),
            ("x = a ~>> 1", "'~>>'"),
            ("x = !a", "'!'"),
            ("x = a != b", "'!='"),
            ("x = a && b", "'&&'"),
            ("x = a || b", "'||'"),
            ("x = a ?? b", "'??'"),
            ("x = a?.b", "'?.'"),
            ("x = a ? b : c", "'?'"),
            ("x = a -> a", "'->'"),
            ("x = 0b11", "a binary number"),
            ("x = 1_000", "'_' in a number"),
            ("x = 0_1", "'_' in a number"),
            ("x = 0x1p-4", "a sign in a hexadecimal number"),
            ("local größe", "a name that is not ASCII"),
            ("x = [[a [[b]]", "'[[' inside a long string or comment"),
            ("--[[ t[[1 ]]", "'[[' inside a long string or comment"),
            ("x = 1;;", "an empty statement"),
            ("do ; end", "an empty statement"),
        ] {
            let source = format!("#!lua name=a\n\n{statement}\n");
            assert!(Lua::new().stack().load(source.as_bytes(), c"test").is_ok(), "{statement}");
            assert_eq!(Extension::first_in(source.as_bytes()), Some(Extension { line: 3, what: what.into() }));
        }
    }

    #[test]
    fn lua_5_1_that_looks_like_an_addition_is_none() {
        for source in [
            "local goto, continue, const = 1; goto = continue const = goto continue() return {goto = const};",
            "x = 'größe += \\x41 ::' .. [=[ [[ ]=] .. 0xA..0xe+1 -- a != b && c",
            "if a ~= b then x = a - -b > c end",
            "not Lua at all",
        ] {
            assert_eq!(Extension::first_in(source.as_bytes()), None, "{source}");
        }
    }
}
