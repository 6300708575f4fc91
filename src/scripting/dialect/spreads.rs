//! Keeps `{...}` and `{unpack(list)}` out of compiled traces.
//!
//! LuaJIT records the filling of such a table with guards that always fail, and chains a hundred side traces: forty
//! times slower than interpreting it. A trace ends at a native function that gives many values, so they pass through one.

use super::Edit;
use super::lexer::{Token, text_at};
use super::tail_calls::closers;

/// A global that returns its arguments. Lua 5.1 allows no such name, so no script has its own.
pub const PASS_THROUGH: &str = "…";

pub(super) fn keep_interpreted(tokens: &[Token], edits: &mut Vec<Edit>) {
    let closers = closers(tokens);
    for index in 1..tokens.len() {
        let last = match (tokens[index].text, closers.get(index + 1)) {
            (b"...", _) => index,
            (b"unpack", Some(&Some(closer))) => closer,
            _ => continue,
        };
        let after = last + 1 + usize::from(matches!(text_at(tokens, last + 1), b"," | b";"));
        if matches!(tokens[index - 1].text, b"{" | b"," | b";") && text_at(tokens, after) == b"}" {
            edits.extend([PASS_THROUGH, "("].map(|text| Edit::insert(tokens[index].start, text)));
            edits.push(Edit::insert(tokens[last].end(), ")"));
        }
    }
}
