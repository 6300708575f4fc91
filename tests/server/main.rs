//! Tests of our own programs, a module per topic.

#[path = "../support/mod.rs"]
mod support;
mod tool;
