//! Tests of our own programs, a module per topic.

mod bad_clients;
mod bitmaps;
mod blocking;
mod expiry;
mod hyperloglog;
mod maxmemory;
mod protocol;
mod pubsub;
mod cases;
mod functions;
mod runaways;
mod sandbox;
#[path = "../support/mod.rs"]
mod support;
mod tool;
mod transactions;
