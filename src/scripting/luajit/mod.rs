//! The one wrapper over LuaJIT's C API.
//!
//! Neither kind of unwinding ever crosses the other language's frames. While Rust runs, Lua cannot raise: calls are
//! protected, and the allocator notes a breach of the memory limit instead of refusing. A native function returns its
//! [`LuaError`], or panics, and the error is raised once nothing is left to drop.
#![allow(unsafe_code)]

mod alarm;
pub mod c_library;
mod calls;
mod context;
mod driven;
mod error;
mod held;
mod lines;
mod lists;
mod machine_code;
mod memory;
mod mirror;
mod native;
#[cfg(test)]
mod patch_tests;
mod pinned;
mod stack;
mod state;

pub use alarm::{Alarm, Stop};
pub use driven::DrivenLua;
pub use error::{LuaError, LuaResult};
pub use lists::grown_room;
pub use machine_code::can_run_machine_code;
pub use mirror::{Instruction, Pairs, TableView, ValueRef, View, operation};
pub use native::CHUNK_NAME;
pub use pinned::{Pinned, Word};
pub use stack::{GLOBALS, Index, LuaType, REGISTRY, Stack, upvalue};
pub use state::Lua;
