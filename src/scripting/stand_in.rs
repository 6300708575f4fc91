//! Lets whatever writes a table out see through the empty stand-in that the sandbox gives for a shared one.

use super::luajit::{LuaType, Stack, TableView, View};

/// The field of a stand-in's metatable that holds its original. A script could set it too, but only to its own table.
pub(super) const ORIGINAL: &str = "__stands in for";

#[inline]
pub(super) fn see_through(table: TableView) -> TableView {
    match table.metatable().filter(|_| table.pairs().next().is_none()).and_then(|metatable| metatable.field(ORIGINAL)) {
        Some(View::Table(original)) => original,
        _ => table,
    }
}

/// The same for the table on top, in its place. No script may get the result.
pub(super) fn see_through_top(stack: Stack) {
    let top = stack.top();
    if stack.get_metatable(top) && stack.get_field(-1, ORIGINAL) == LuaType::Table {
        stack.replace(top);
    }
    stack.set_top(top);
}
