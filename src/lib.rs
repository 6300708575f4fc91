//! A Redis-compatible server for atomic logic written in Lua.
//!
//! The modules are layers, listed from the top: each uses only those below it. See `docs/architecture.md`.

pub mod tool;

pub mod server;

pub mod replication;

pub mod persistence;

pub mod engine;

pub mod scripting;

pub mod acl;

pub mod commands;

pub mod effects;

pub mod rdb;

pub mod store;

pub mod cluster;

pub mod config;

pub mod protocol;

pub mod figures;

pub mod text;

pub mod memory;
