//! The libraries and scripts that a server knows: plain data that threads can share.

pub mod cache;
pub mod flags;
pub mod libraries;
pub mod program;
pub mod shebang;
