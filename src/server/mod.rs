//! The server layer.

pub mod process;
