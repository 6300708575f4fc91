//! The scripting layer.

pub mod lua;
