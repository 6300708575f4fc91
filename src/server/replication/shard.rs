//! The commands that exist only with a coordinator.

use std::sync::atomic::Ordering::Relaxed;

use super::attach::parse_flag;
use super::command;
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Flags};
use crate::engine::{Caller, Role, Transaction, unix_millis};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::replication::{Failover, OperatorRequest, ReplicationId};
use crate::server::admin::DEBUG_FLAGS;
use crate::server::{Peer, Server, ServerFn};

pub const FAILOVER: Command<ServerFn> = command("shard|failover", failover)
    .arity(AtLeast(2))
    .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::NO_MULTI).union(Flags::STALE).union(Flags::ALLOW_BUSY))
    .help("[TO node-id | FORCE]", "Has the primary hand over. FORCE promotes this server, whatever it has missed.");
pub const SKIP_CONFIRMATION: Command<ServerFn> = command("debug|skip-confirmation", skip_confirmation)
    .arity(Exactly(3))
    .flags(DEBUG_FLAGS)
    .help("0 | 1", "Plants a fault: replies leave before the in-sync replicas have confirmed.");

fn coordinated(server: &Server) -> Result<&Failover, Error> {
    server.replication.failover.as_ref().ok_or(Error::fixed("ERR This server has no coordinator"))
}

fn parse_node_id(text: &[u8]) -> Result<String, Error> {
    Ok(ReplicationId::parse(text).ok_or(Error::fixed("ERR A node id is 40 hex digits"))?.to_string())
}

fn failover(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let status = coordinated(&peer.server)?.status();
    let request = match &args[2..] {
        [] => OperatorRequest::HandOver(None),
        [to, id] if to.eq_ignore_ascii_case(b"to") => OperatorRequest::HandOver(Some(parse_node_id(id)?)),
        // No shard has had as many epochs as there have been seconds.
        [force] if force.eq_ignore_ascii_case(b"force") => {
            OperatorRequest::Force { unused_epoch: unix_millis() / 1000 }
        }
        _ => return Err(Error::SYNTAX),
    };
    let primary = status.record.filter(|_| status.is_active).map(|record| record.primary.id);
    if matches!(&request, OperatorRequest::HandOver(target @ Some(_)) if *target == primary) {
        reply.ok();
        return Ok(());
    }
    let server = peer.server.clone();
    peer.suspend(tx, async move {
        let outcome = async { coordinated(&server)?.request(request).await }.await;
        Box::new(|reply: &mut dyn Reply| outcome.map(|()| reply.ok())) as _
    });
    Ok(())
}

fn skip_confirmation(peer: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    coordinated(&peer.server)?.confirmations.are_skipped.store(parse_flag(args[2])?, Relaxed);
    reply.ok();
    Ok(())
}

/// `REPLCONF PULSE id`.
pub fn open_pulse(peer: &mut Peer, tx: &mut Transaction, id: &[u8]) -> Outcome {
    let (server, id) = (peer.server.clone(), parse_node_id(id)?);
    if tx.caller != Caller::Client {
        return Err(Error::fixed("ERR Command not allowed inside a transaction"));
    }
    peer.successor_runtime = Some(coordinated(&server)?.runtime.clone());
    tx.session.client.introduce(Role::Replica, None);
    peer.hand_over(tx, |socket, input| async move {
        if let Some(failover) = &server.replication.failover {
            failover.serve_pulse(id, socket, input).await;
        }
    });
    Ok(())
}
