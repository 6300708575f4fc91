//! Follows a Redis-compatible primary.

pub mod resp;
