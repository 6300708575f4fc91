//! Gives `local t = {}` room for what the code after it plainly adds.
//!
//! An empty table otherwise grows three times on its way to eight entries, which costs more than storing them. Only two
//! idioms count, as room for the wrong kind of key could change what `#` or `pairs` gives:
//! - appending, by `t[#t + 1] =` or `table.insert(t,`;
//! - pairing up a flat reply, by `t[flat[i]] = flat[i + 1]`.

use super::luajit::operation::*;
use super::luajit::{Code, Instruction, Stack};

const ITEMS: u8 = 11;
const FIELD_BITS: u8 = 3;
/// How many instructions after the table are looked at.
const REACH: usize = 64;

/// For the function on top of the stack, which has not run yet.
pub(super) fn presize_tables(stack: Stack) {
    stack.for_each_code(-1, |mut code| {
        for position in 0..code.instructions().len() {
            if let Some((items, field_bits)) = room_for(&code, &code.instructions()[position..]) {
                code.size_table(position, items, field_bits);
            }
        }
    });
}

/// If `from` starts with an empty table that is then filled by one of the idioms.
fn room_for(code: &Code, from: &[Instruction]) -> Option<(u8, u8)> {
    let table = from.first().filter(|new| new.operation() == NEW_TABLE && new.sole_operand() == 0)?.target();
    let holds_it = |next: &[Instruction; 4]| {
        next[0].target() != table && (next[0].operation() != CALL || next[0].target() > table)
    };
    let is_it = |operand: Instruction| operand.sole_operand() == u16::from(table);
    from[1..].array_windows::<4>().take(REACH).take_while(|next| holds_it(next)).find_map(|&[a, b, c, d]| {
        match [a, b, c, d].map(Instruction::operation) {
            [LENGTH, ADD_NUMBER, ..] if is_it(a) => Some((ITEMS, 0)),
            [GET_FIELD, MOVE, ..] if is_it(b) && code.text(a.right().into()) == Some(b"insert") => Some((ITEMS, 0)),
            [GET_KEY, ADD_NUMBER, GET_KEY, SET_KEY] if d.left() == table && a.left() == c.left() => {
                Some((0, FIELD_BITS))
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::luajit::Lua;
    use super::*;

    #[test]
    fn only_the_idioms_get_room() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        for (body, room) in [
            ("t[#t + 1] = i", Some((ITEMS, 0))),
            ("table.insert(t, i)", Some((ITEMS, 0))),
            ("t[flat[i]] = flat[i + 1]", Some((0, FIELD_BITS))),
            ("t[i] = flat[i]", None),
            ("t[flat[i]] = true", None),
            ("flat[#flat + 1] = t", None),
            ("t = f() t[flat[i]] = flat[i + 1]", None),
        ] {
            let source = format!("return function(flat) local t = {{}} for i = 1, 9 do {body} end return t end");
            stack.load(source.as_bytes(), c"test").unwrap();
            let mut found = None;
            stack.for_each_code(-1, |code| found = room_for(&code, &code.instructions()[1..]));
            assert_eq!(found, room, "{body}");
        }
    }
}
