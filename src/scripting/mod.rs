//! Lua scripts and function libraries.
//!
//! The catalogue ([`Libraries`] and [`ScriptCache`]) is plain data that threads can share. A [`Vm`] compiles and runs
//! the [`Program`]s in it, and reaches the keyspace only through a [`Host`].

mod api;
mod cache;
mod compiler;
mod dialect;
mod failure;
mod flags;
mod host;
mod inspection;
mod libraries;
mod library;
mod lookahead;
mod lua;
mod presize;
mod program;
mod registration;
mod sandbox;
mod shebang;
mod statistics;
mod to_lua;
mod to_reply;
mod vm;

pub use cache::{DIGEST_LEN, ScriptCache};
pub use dialect::{lexer, translate};
pub use failure::Failure;
pub use flags::Flags;
pub use host::{Host, Propagation};
pub use inspection::{InspectedFunction, Inspection, inspect_library};
pub use libraries::{Libraries, Library, OnClash};
pub use lua::Alarm;
pub use program::{Kind, Program, sha1_hex};
pub use sandbox::GlobalUse;
pub use shebang::Header;
pub use statistics::{Statistics, Summary};
pub use vm::{Input, Limits, Prepared, Vm};
