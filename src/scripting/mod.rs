//! Lua scripts and function libraries.
//!
//! The catalogue ([`Libraries`] and [`ScriptCache`]) is plain data that threads can share. A [`Vm`] compiles and runs
//! the [`Program`]s in it, and reaches the keyspace only through a [`Host`].

mod api;
mod catalogue;
mod compiler;
mod dialect;
mod failure;
mod host;
mod inspection;
mod latest_errors;
mod lookahead;
mod luajit;
mod registration;
mod sandbox;
mod spec_state;
mod stand_in;
mod statistics;
mod stdlib;
mod to_lua;
mod to_reply;
mod vm;

pub use catalogue::cache::{DIGEST_LEN, ScriptCache};
pub use catalogue::flags::ScriptFlags;
pub use catalogue::libraries::{Libraries, Library, OnClash, StockObstacle};
pub use catalogue::program::{Program, ProgramKind, sha1_hex};
use catalogue::shebang;
pub use catalogue::shebang::LibraryHeader;
pub use dialect::{Extension, lexer, translate};
pub use failure::Failure;
pub use host::{Host, Propagation};
pub use inspection::{
    Environment, Globals, InspectedFunction, Inspection, environment, inspect_globals, inspect_library,
};
pub use luajit::Alarm;
pub use sandbox::GlobalUse;
pub use spec_state::SpecState;
pub use statistics::{Statistics, Summary};
pub use vm::{CallInput, Limits, Prepared, RandomState, Vm};
