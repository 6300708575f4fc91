//! The server layer.

pub mod process;
pub mod tls;
