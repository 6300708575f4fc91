//! The scripting layer.

pub mod dialect;
pub mod library;
pub mod lua;
