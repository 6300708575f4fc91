//! Tests of our own programs, a module per topic.

mod access;
mod bad_clients;
mod bitmaps;
mod blocking;
mod cases;
mod clients;
mod cluster;
mod collections;
mod configuration;
mod correctness;
mod crashes;
mod durability;
mod expiry;
mod functions;
mod generator;
mod hyperloglog;
mod introspection;
mod manual;
mod maxmemory;
mod parallel_reads;
mod protocol;
mod pubsub;
mod replay;
mod replication;
mod runaways;
mod sandbox;
mod shortcuts;
mod sorted_sets;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod tls;
mod tool;
mod transactions;
mod undo;
