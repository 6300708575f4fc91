//! The one wrapper over LuaJIT's C API.
//!
//! Neither kind of unwinding ever crosses the other language's frames. While Rust runs, Lua cannot raise: calls are
//! protected, and the allocator notes a breach of the memory limit instead of refusing. A native function returns its
//! [`LuaError`], or panics, and the error is raised once nothing is left to drop.
#![allow(unsafe_code)]

mod alarm;
mod bytecode;
mod calls;
mod context;
mod error;
mod in_place;
mod layout;
mod lines;
mod machine_code;
mod memory;
mod native;
#[cfg(test)]
mod patch_tests;
mod pinned;
mod recycling;
mod stack;
mod state;
mod strings;
mod value;
mod view;

pub use alarm::{Alarm, Stop};
pub use bytecode::{Code, Instruction, operation};
pub use error::{LuaError, LuaResult};
pub use machine_code::can_run_machine_code;
pub use native::CHUNK_NAME;
pub use pinned::{Pinned, Word};
pub use stack::{GLOBALS, Index, REGISTRY, Stack, Type, upvalue};
pub use state::Lua;
pub use view::{TableView, ValueRef, View};
