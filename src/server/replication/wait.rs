//! Waiting until writes have reached replicas or disks.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use super::attach::parse_flag;
use super::command;
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags};
use crate::engine::{Caller, Client, Conditions, Signals, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply, parse};
use crate::server::{Peer, Server, ServerFn};

pub const WAIT: Command<ServerFn> = command("wait", wait)
    .arity(Exactly(3))
    .flags(Flags::BLOCKING)
    .help("numreplicas timeout", "Waits until enough replicas have this connection's writes, and counts them.");
pub const WAITAOF: Command<ServerFn> = command("waitaof", waitaof)
    .arity(Exactly(4))
    .flags(Flags::BLOCKING)
    .help("numlocal numreplicas timeout", "Waits until this connection's writes are fsynced here and on replicas.");

fn wait(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    refuse_on_replica(tx, "WAIT")?;
    let (wanted, patience) = (parse::integer(args[1])?.max(0) as usize, patience(tx, args[2])?);
    let (server, offset) = (peer.server.clone(), peer.write_offset(tx));
    let count = move |server: &Server| server.replication.count_replicas(|replica| replica.has_applied(offset));
    let answer = move |server: &Server, reply: &mut dyn Reply| {
        reply.count(count(server));
        Ok(())
    };
    if count(&server) >= wanted {
        return answer(&server, reply);
    }
    let enough = async move { server.replication.until_acknowledged(offset, || count(&server) >= wanted).await };
    block(peer, tx, reply, patience, enough, answer)
}

fn waitaof(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let wants_local = parse_flag(args[1])?;
    let (wanted, patience) = (parse::at_least(0, args[2], Error::NOT_POSITIVE)?, patience(tx, args[3])?);
    refuse_on_replica(tx, "WAITAOF")?;
    if wants_local && !tx.config().appendonly {
        return Err(Error::fixed("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."));
    }
    let (server, offset) = (peer.server.clone(), peer.write_offset(tx));
    // A write that a script kept from the replicas has no offset.
    let ticket = if wants_local && tx.caller == Caller::Client { server.engine.outbox.position() } else { 0 };
    let is_local = move |server: &Server| {
        server.persistence.commit.synced().is_some_and(|log| log.offset >= offset && log.position >= ticket)
    };
    let count = move |server: &Server| server.replication.count_replicas(|replica| replica.durable >= Some(offset));
    let answer = move |server: &Server, reply: &mut dyn Reply| {
        reply.array(2);
        reply.count(is_local(server).into());
        reply.count(count(server));
        Ok(())
    };
    let enough = async move {
        let mut durable = server.persistence.commit.durable.subscribe();
        while wants_local && !is_local(&server) && server.engine.config().appendonly {
            server.persistence.commit.settle().await;
            server.persistence.commit.sync_soon();
            // The log can also become durable by getting its base, with no news of a sync.
            let _ = tokio::time::timeout(Duration::from_millis(100), durable.changed()).await;
        }
        server.replication.until_acknowledged(offset, || count(&server) >= wanted).await
    };
    block(peer, tx, reply, patience, enough, answer)
}

fn refuse_on_replica(tx: &Transaction, name: &str) -> Outcome {
    match tx.engine.status.has(Conditions::REPLICA) {
        true => Err(Error::new(format!("ERR {name} cannot be used with replica instances. Their writes stay local."))),
        false => Ok(()),
    }
}

/// How long a command may block. `None` is for ever.
pub fn patience(tx: &Transaction, arg: &[u8]) -> Result<Option<Duration>, Error> {
    let context = tx.context();
    Ok(context.timeout_in_millis(arg)?.map(|deadline| Duration::from_millis(deadline - context.now())))
}

/// Blocks the client until `ready` ends or time is up, and then answers. Where nothing may block, it answers at once.
pub fn block<F: Future<Output = Outcome> + Send + 'static>(
    peer: &mut Peer,
    tx: &mut Transaction,
    reply: &mut dyn Reply,
    patience: Option<Duration>,
    ready: F,
    answer: impl FnOnce(&Server, &mut dyn Reply) -> Outcome + Send + 'static,
) -> Outcome {
    if tx.caller != Caller::Client {
        return answer(&peer.server, reply);
    }
    let (server, blocked) = (peer.server.clone(), ShownAsBlocked::new(tx.session.client.clone()));
    peer.suspend(tx, async move {
        let time_up = async {
            match patience {
                Some(patience) => tokio::time::sleep(patience).await,
                None => pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = ready => outcome,
            outcome = blocked.called_off() => outcome,
            () = time_up => Ok(()),
        };
        Box::new(move |reply: &mut dyn Reply| outcome.and_then(|()| answer(&server, reply))) as _
    });
    Ok(())
}

/// Shows a client as blocked.
struct ShownAsBlocked(Arc<Client>);

impl ShownAsBlocked {
    fn new(client: Arc<Client>) -> Self {
        client.is_blocked.store(true, Relaxed);
        Self(client)
    }

    /// A signal wakes the connection's task, in which this runs.
    fn called_off(&self) -> impl Future<Output = Outcome> {
        poll_fn(|_| match self.0.signals() {
            signals if signals.contains(Signals::UNBLOCK_WITH_ERROR) => {
                Poll::Ready(Err(Error::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK")))
            }
            signals if signals.contains(Signals::UNBLOCK) => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        })
    }
}

impl Drop for ShownAsBlocked {
    fn drop(&mut self) {
        self.0.is_blocked.store(false, Relaxed);
        self.0.clear(Signals::UNBLOCK | Signals::UNBLOCK_WITH_ERROR);
    }
}
