//! Tests of our own programs, a module per topic.

mod bad_clients;
mod blocking;
mod expiry;
mod maxmemory;
mod protocol;
mod pubsub;
mod cases;
mod functions;
mod runaways;
mod sandbox;
mod bitmaps;
mod hyperloglog;
#[path = "../support/mod.rs"]
mod support;
mod tool;
mod transactions;
