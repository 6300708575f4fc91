//! Real processes and real sockets, for the test binaries and the benchmarks.
//!
//! ```ignore
//! let server = Server::start();
//! let mut client = server.client();
//! client.call("HSET user name ada").is("1");
//! client.call("HGETALL user").is("[name, ada]");
//! client.call("ECHO 1").is("'1'");
//! client.call("INCR user").fails_with("WRONGTYPE");
//! ```
//!
//! Everything here panics on trouble, and every wait has a deadline.

// Each binary that includes this module uses a different part of it.
#![allow(dead_code, unused_imports)]

mod app;
mod client;
mod dataset;
mod etcd;
mod generator;
mod http;
mod pair;
mod port;
mod program;
mod proxy;
mod reply;
mod sample;
mod server;
mod shard;
mod slots;
pub mod tables;
mod tap;
mod tool;
mod wait;

pub use app::run_app;
pub use client::{Client, Request};
pub use dataset::{assert_same_data, dataset};
pub use etcd::EtcdCluster;
pub use generator::{Answer, Call, Generator};
pub use http::Http;
pub use pair::{Pair, wait_caught_up};
pub use port::Port;
pub use program::{Program, peer_cache};
pub use proxy::Proxy;
pub use reply::{Reply, Value};
pub use sample::{add_field_deadlines, endless_snapshot, fill_with_every_type, while_writing};
pub use server::{Builder, Server};
pub use shard::Shard;
pub use slots::{end_of_move, join_cluster, move_slots, slots_of, start_move};
pub use tap::Tap;
pub use tool::{Ran, Running, Workspace};
pub use wait::{PATIENCE, wait_for, wait_until};
