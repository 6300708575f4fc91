//! `FAILOVER`: a planned switch of roles.
//!
//! Writes pause until a replica has acknowledged the whole stream. This server then follows it, with a `PSYNC` that
//! tells it to become the primary. If that is refused, this server is the primary again.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tracing::{info, warn};

use super::attach::parse_port;
use super::follow::Upstream;
use super::{State, command, role, until};
use crate::commands::{Command, Flags};
use crate::config::Address;
use crate::engine::{Pause, PauseCause, Session, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::server::{Peer, Server, ServerFn};

pub const FAILOVER: Command<ServerFn> = command("failover", failover)
    .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::STALE))
    .help("[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]", "Swaps roles with a replica, losing no write.");

pub struct Failover {
    waiter: AbortHandle,
}

#[derive(Default)]
struct Plan {
    target: Option<Address>,
    timeout: Option<Duration>,
    force: bool,
}

impl Plan {
    fn parse(options: Args) -> Result<Self, Error> {
        let (mut plan, options) = (Self::default(), &mut options.iter());
        while let Some(option) = options.next() {
            match &*Keyword::new(option) {
                b"TIMEOUT" if plan.timeout.is_none() => match parse::integer(parse::value(options)?)? {
                    millis @ 1.. => plan.timeout = Some(Duration::from_millis(millis as u64)),
                    _ => return Err(Error::fixed("ERR FAILOVER timeout must be greater than 0")),
                },
                b"TO" if plan.target.is_none() => {
                    let host = String::from_utf8_lossy(parse::value(options)?).into_owned();
                    let port = parse_port(parse::value(options)?).ok_or(Error::NOT_AN_INTEGER)?;
                    plan.target = Some(Address { host, port });
                }
                b"FORCE" if !plan.force => plan.force = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(plan)
    }

    fn check(&self, state: &State) -> Outcome {
        let target = state.replicas.iter().find(|replica| Some(&replica.address) == self.target.as_ref());
        Err(Error::fixed(if state.failover.is_some() {
            "ERR FAILOVER already in progress."
        } else if state.upstream.is_some() {
            "ERR FAILOVER is not valid when server is a replica."
        } else if state.replicas.is_empty() {
            "ERR FAILOVER requires connected replicas."
        } else if self.force && (self.timeout.is_none() || self.target.is_none()) {
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
        } else if self.target.is_some() && target.is_none() {
            "ERR FAILOVER target HOST and PORT is not a replica."
        } else if target.is_some_and(|target| !target.is_online()) {
            "ERR FAILOVER target replica is not online."
        } else {
            return Ok(());
        }))
    }

    /// A replica that may take over, and has all of the stream.
    fn successor(&self, server: &Server, state: &State) -> Option<Address> {
        let offset = server.engine.outbox.offset();
        let servers = state.replicas.iter().filter(|replica| replica.address.port != 0 && replica.has_applied(offset));
        let mut addresses = servers.map(|replica| &replica.address);
        addresses.find(|address| self.target.as_ref().is_none_or(|target| target == *address)).cloned()
    }
}

fn failover(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let server = &peer.server;
    let state = &mut *server.replication.state.lock();
    if args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort") {
        state.failover.as_ref().ok_or(Error::fixed("ERR No failover in progress."))?.waiter.abort();
        give_up(server, state, tx, "it was aborted")?;
    } else {
        let plan = Plan::parse(&args[1..])?;
        plan.check(state)?;
        info!("Pausing writes for a failover");
        pause_writes(server, true);
        state.failover = Some(Failover { waiter: tokio::spawn(hand_over(server.clone(), plan)).abort_handle() });
    }
    reply.ok();
    Ok(())
}

async fn hand_over(server: Arc<Server>, plan: Plan) -> Outcome {
    let Server { engine, replication, .. } = &*server;
    let mut time_up = std::pin::pin!(tokio::time::sleep(plan.timeout.unwrap_or(Duration::MAX)));
    drop(engine.exclusive().await);
    replication.state.lock().ask_for_acks(engine, engine.outbox.offset());
    server.settle().await;
    loop {
        let is_late = tokio::select! {
            biased;
            _ = until(&replication.acks, || plan.successor(&server, &replication.state.lock())) => false,
            () = &mut time_up => true,
        };
        let (mut turn, mut session) = (engine.exclusive().await, Session::default());
        let (tx, state) = (&mut turn.transaction(&mut session, None), &mut *replication.state.lock());
        if state.failover.is_none() {
            return Ok(());
        }
        // Asked again, because a heartbeat may have slipped in.
        match plan.successor(&server, state).or(plan.target.clone().filter(|_| is_late && plan.force)) {
            Some(successor) => return role::demote(&server, state, tx, Upstream::new(successor, true)),
            None if is_late => return give_up(&server, state, tx, "no replica caught up in time"),
            None => {}
        }
    }
}

/// Ends the failover, if there is one, now that the successor has answered or failed to.
pub async fn conclude(server: &Server, is_accepted: bool) {
    if server.replication.state.lock().failover.is_none() {
        return;
    }
    let (mut turn, mut session) = (server.engine.exclusive().await, Session::default());
    let state = &mut *server.replication.state.lock();
    if state.upstream.is_none() || state.failover.take().is_none() {
        return;
    }
    if is_accepted {
        info!("The failover is done");
        pause_writes(server, false);
    } else if let Err(error) =
        give_up(server, state, &mut turn.transaction(&mut session, None), "the replica did not take over")
    {
        warn!("Cannot become the primary again: {error}");
    }
}

fn give_up(server: &Server, state: &mut State, tx: &mut Transaction, cause: &str) -> Outcome {
    warn!("Giving up the failover: {cause}");
    state.failover = None;
    if state.upstream.is_some() {
        role::promote(server, state, tx)?;
    }
    pause_writes(server, false);
    Ok(())
}

fn pause_writes(server: &Server, paused: bool) {
    match paused {
        true => server.engine.pause(PauseCause::Failover, Pause { all: false, until: None }),
        false => server.engine.unpause(PauseCause::Failover),
    }
}
