//! The commands that look at the server and steer it.

mod acl;
mod client;
mod command;
mod config;
mod debug;
mod health;
mod hot_keys;
mod info;
#[cfg(test)]
mod manual;
mod metrics;
mod observe;
mod sampling;
mod syntax;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::net::TcpListener;

pub(super) use self::acl::FAMILY as ACL;
pub(super) use self::client::FAMILY as CLIENT;
pub(super) use self::command::FAMILY as COMMAND;
pub(super) use self::config::FAMILY as CONFIG;
pub(super) use self::debug::{DEBUG_FLAGS, FAMILY as DEBUG};
pub(super) use self::hot_keys::FAMILY as HOT_KEYS;
pub(super) use self::info::FAMILY as INFO;
pub(super) use self::observe::FAMILY as OBSERVE;
use super::tls::Tls;
use super::{Server, ServerFn};
use crate::commands::{Command, Flags};
use crate::config::Config;
use crate::protocol::Reply;

const NO_DATA: Flags = Flags::LOADING.union(Flags::STALE);

pub struct Admin {
    pub tls: ArcSwap<Tls>,
    started: Instant,
    pub run_id: String,
    memory_at_start: AtomicUsize,
    samples: Mutex<sampling::Samples>,
    first_thread_cpu: Mutex<sampling::ThreadCpu>,
}

impl Admin {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            tls: ArcSwap::from_pointee(Tls::load(config)?),
            started: Instant::now(),
            run_id: hex::encode([(); 20].map(|()| fastrand::u8(..))),
            memory_at_start: 0.into(),
            samples: Mutex::default(),
            first_thread_cpu: Mutex::default(),
        })
    }
}

/// Starts the tasks that run for the life of the server. Call it on the control thread.
pub(super) fn start(server: &Arc<Server>, metrics_listeners: Vec<TcpListener>) {
    server.admin.memory_at_start.store(crate::memory::used(), Ordering::Relaxed);
    metrics_listeners.into_iter().for_each(|listener| drop(tokio::spawn(metrics::serve(server.clone(), listener))));
    server.workers.first().spawn(sampling::run(server.clone()));
    let server = server.clone();
    tokio::spawn(async move { server.engine.end_pauses_on_time().await });
}

/// A command that any client may be given.
const fn open(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).flags(NO_DATA)
}

/// The same, but not for scripts.
const fn direct(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    open(name, handler).flags(Flags::NO_SCRIPT)
}

/// A command for operators.
const fn restricted(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    direct(name, handler).flags(Flags::ADMIN)
}

fn bulks<T: AsRef<[u8]>>(reply: &mut dyn Reply, items: impl IntoIterator<Item = T>) {
    let items: Vec<_> = items.into_iter().collect();
    reply.array(items.len());
    items.iter().for_each(|item| reply.bulk(item.as_ref()));
}

/// One entry of a map.
fn text_field(reply: &mut dyn Reply, name: &str, value: impl AsRef<[u8]>) {
    reply.bulk(name.as_bytes());
    reply.bulk(value.as_ref());
}

fn integer_field(reply: &mut dyn Reply, name: &str, value: i64) {
    reply.bulk(name.as_bytes());
    reply.integer(value);
}

/// What most commands here need.
mod prelude {
    pub(super) use super::{bulks, direct, integer_field, open, restricted, text_field};
    pub(super) use crate::commands::Arity::{AtLeast, Exactly};
    pub(super) use crate::commands::{Family, Flags, Topic};
    pub(super) use crate::engine::Transaction;
    pub(super) use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
    pub(super) use crate::server::{Peer, Server, ServerFn};
}
