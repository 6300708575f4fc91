//! Becoming a primary or a replica.

use std::sync::Arc;

use tracing::info;

use super::attach::{parse_host, parse_port};
use super::follow::Upstream;
use super::{State, Tail, command, full_sync, keep_time};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags};
use crate::config::{Address, Config};
use crate::engine::{Conditions, Session, Transaction, unblock_writers};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::replication::{History, ReplicationId};
use crate::server::{Peer, Server, ServerFn, process};

const fn role_command(name: &'static str) -> Command<ServerFn> {
    command(name, replicaof).arity(Exactly(3)).flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::STALE))
}

pub const REPLICAOF: Command<ServerFn> =
    role_command("replicaof").help("host port | NO ONE", "Makes the server a replica of another, or a primary.");
pub const SLAVEOF: Command<ServerFn> = role_command("slaveof").help("host port | NO ONE", "The same as REPLICAOF.");

pub const DEMOTED: Error =
    Error::fixed("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

/// Takes up the configured role, once the data, the offset and the stream's database have been recovered.
///
/// `recovered` is the history that they belong to: empty if the disk knows none, a bare id from a stock snapshot.
pub async fn start(server: &Arc<Server>, recovered: &[u8]) -> Outcome {
    let (mut turn, mut session) = (server.engine.exclusive().await, Session::default());
    let (tx, state) = (&mut turn.transaction(&mut session, None), &mut *server.replication.state.lock());
    let recovered = History::parse(recovered).or_else(|| ReplicationId::parse(recovered).map(History::new));
    let offset = server.engine.outbox.offset();
    if server.replication.backlog.end() != offset {
        server.replication.backlog.restart(offset);
    }
    match &recovered {
        Some(history) => {
            state.history = history.clone();
            server.replication.keep_backlog(tx.config());
        }
        None => server.replication.backlog.release(),
    }
    match tx.config().replicaof.clone() {
        Some(primary) => demote(server, state, tx, Upstream::new(primary, recovered.is_some()))?,
        None if recovered.is_some() => promote(server, state, tx)?,
        None => set_history(server, state, state.history.clone()),
    }
    state.judge_replicas(&server.engine);
    tokio::spawn(keep_time(server.clone()));
    Ok(())
}

fn replicaof(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let server = &peer.server;
    let state = &mut *server.replication.state.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("ERR REPLICAOF not allowed while failing over."));
    }
    if args[1].eq_ignore_ascii_case(b"no") && args[2].eq_ignore_ascii_case(b"one") {
        if state.upstream.is_some() {
            promote(server, state, tx)?;
        }
    } else {
        let port = parse_port(args[2]).ok_or(Error::fixed("ERR Invalid master port"))?;
        let host = parse_host(args[1]).ok_or(Error::fixed("ERR Invalid master host"))?;
        let is_followed =
            |Address { host: known, port: at }: &Address| known.eq_ignore_ascii_case(&host) && *at == port;
        if state.upstream.as_ref().is_some_and(|upstream| is_followed(&upstream.address)) {
            reply.status(b"OK Already connected to specified master");
            return Ok(());
        }
        let can_resume = state.upstream.as_ref().is_none_or(|upstream| upstream.can_resume);
        demote(server, state, tx, Upstream::new(Address { host, port }, can_resume))?;
    }
    reply.ok();
    Ok(())
}

/// Starts a history of this server's own.
pub(super) fn promote(server: &Server, state: &mut State, tx: &mut Transaction) -> Outcome {
    let offset = tx.publish_effects();
    // A replica that resumes here may be in any database.
    tx.state_mut()?.effects.stream_db = None;
    state.upstream = None;
    set_history(server, state, state.history.fork(offset));
    info!("This server is a primary, with replication id {}", state.history.id());
    announce_role(server, state, tx)
}

pub(super) fn demote(server: &Arc<Server>, state: &mut State, tx: &mut Transaction, mut upstream: Upstream) -> Outcome {
    // Writes earlier in this `MULTI` were a primary's, and belong in its stream.
    if state.upstream.is_none() {
        tx.state_mut()?.effects.commit();
    }
    tx.publish_effects();
    unblock_writers(&mut tx.exclusive()?, &DEMOTED);
    server.replication.keep_backlog(tx.config());
    info!("This server is a replica of {}", upstream.address);
    upstream.start(server);
    state.upstream = Some(upstream);
    announce_role(server, state, tx)
}

fn announce_role(server: &Server, state: &State, tx: &mut Transaction) -> Outcome {
    let primary = state.upstream.as_ref().map(|upstream| upstream.address.clone());
    server.engine.status.set(Conditions::REPLICA | Conditions::LINK_DOWN, primary.is_some());
    process::set_log_role(primary.is_some());
    state.judge_replicas(&server.engine);
    server.replication.acks.notify_waiters();
    let mut config = Config::clone(tx.config());
    config.replicaof = primary;
    tx.exclusive()?.set_config(config);
    Ok(())
}

/// Changes the history. Replicas learn it only by connecting, so they are dropped.
pub(super) fn set_history(server: &Server, state: &mut State, history: History) {
    server.flush();
    server.persistence.log.set_history(history.to_string().as_bytes());
    state.replicas.iter().for_each(|replica| replica.disconnect());
    (state.history, state.full_syncs) = (history, full_sync::Queue::default());
    state.tail = Tail { quiet: state.tail.quiet.clone(), ..Tail::default() };
    server.replication.progress.notify_waiters();
}
