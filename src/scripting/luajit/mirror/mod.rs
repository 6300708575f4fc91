//! All that Rust knows of LuaJIT's memory. Stack slots and tables are read and written where they lie, as a call into
//! the C API costs more than the access itself.
//!
//! `layout` checks each field and constant against the LuaJIT that is linked, whenever a state is made.

mod bytecode;
mod in_place;
mod layout;
mod value;
mod view;

pub use bytecode::{Instruction, operation};
pub(super) use layout::verify;
pub(super) use value::Value;
pub use view::{Pairs, TableView, ValueRef, View};
