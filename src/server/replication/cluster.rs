//! Presents a primary and its replicas as a Redis Cluster of one shard, so that cluster clients find the replicas.

use std::fmt::Write;

use super::command;
use crate::cluster::{SLOTS, ShardMember, Transport, key_slot};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Group};
use crate::engine::{CLUSTER_DISABLED, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::server::{Peer, ServerFn};

const fn query(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    command(name, handler).arity(Exactly(2)).flags(Flags::LOADING.union(Flags::STALE).union(Flags::SHARES))
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Cluster,
    commands: &[
        query("cluster|slots", slots).help("", "Lists the primary and replicas that serve the slots."),
        query("cluster|shards", shards).help("", "Describes the one shard."),
        query("cluster|nodes", nodes).help("", "Lists the members, a line each."),
        query("cluster|info", info).help("", "Sums up the cluster's state."),
        query("cluster|myid", myid).help("", "Returns this server's node id."),
        query("cluster|keyslot", keyslot).arity(Exactly(3)).help("key", "Returns the slot of a key."),
        command("cluster|reset", |_, _, _, _| Err(Error::fixed("ERR CLUSTER RESET is not supported: use REPLICAOF")))
            .arity(AtLeast(2))
            .flags(Flags::ADMIN.union(Flags::NO_SCRIPT))
            .help("[HARD | SOFT]", "Always refused: the members are set by REPLICAOF."),
    ],
};

/// A client is given the ports of the kind that it came by.
pub fn transport(peer: &Peer) -> Transport {
    Transport::of_port(peer.addresses.local.map(|local| local.port()), &peer.server.engine.config())
}

pub(super) fn reached_at(peer: &Peer) -> Option<String> {
    peer.addresses.local.map(|local| local.ip().to_string())
}

fn members(peer: &Peer, tx: &Transaction) -> Result<Vec<ShardMember>, Error> {
    if !tx.config().cluster_enabled {
        return Err(CLUSTER_DISABLED);
    }
    Ok(peer.server.replication.members(reached_at(peer)))
}

fn slot_range(reply: &mut dyn Reply) {
    reply.integer(0);
    reply.integer((SLOTS - 1).into());
}

fn slots(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let members = members(peer, tx)?;
    reply.array(1);
    reply.array(2 + members.len());
    slot_range(reply);
    for member in members {
        reply.array(4);
        reply.bulk(member.host.as_bytes());
        reply.integer(member.ports.by(transport(peer)).into());
        reply.bulk(member.id.as_bytes());
        reply.map(0);
    }
    Ok(())
}

fn shards(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let members = members(peer, tx)?;
    reply.array(1);
    reply.map(2);
    reply.texts(&["slots"]);
    reply.array(2);
    slot_range(reply);
    reply.texts(&["nodes"]);
    reply.array(members.len());
    for (index, ShardMember { id, host, ports, offset }) in members.iter().enumerate() {
        reply.map(7 + usize::from(ports.tls_port.is_some()));
        reply.texts(&["id", id, "port"]);
        reply.integer(ports.port.into());
        if let Some(port) = ports.tls_port {
            reply.texts(&["tls-port"]);
            reply.integer(port.into());
        }
        let role = if index == 0 { "master" } else { "replica" };
        reply.texts(&["ip", host, "endpoint", host, "role", role, "replication-offset"]);
        reply.integer(*offset as i64);
        reply.texts(&["health", "online"]);
    }
    Ok(())
}

fn nodes(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (members, mut lines) = (members(peer, tx)?, String::new());
    for (index, ShardMember { id, host, ports, .. }) in members.iter().enumerate() {
        let port = ports.by(transport(peer));
        let myself = if *id == peer.server.node_id { "myself," } else { "" };
        // There is no cluster bus, so its port is 0.
        let _ = match index {
            0 => writeln!(lines, "{id} {host}:{port}@0 {myself}master - 0 0 0 connected 0-{}", SLOTS - 1),
            _ => writeln!(lines, "{id} {host}:{port}@0 {myself}slave {} 0 0 0 connected", members[0].id),
        };
    }
    reply.verbatim(*b"txt", lines.as_bytes());
    Ok(())
}

fn info(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let known = members(peer, tx)?.len();
    let text = format!(
        "cluster_state:ok\r\ncluster_slots_assigned:{SLOTS}\r\ncluster_slots_ok:{SLOTS}\r\ncluster_slots_pfail:0\r\n\
         cluster_slots_fail:0\r\ncluster_known_nodes:{known}\r\ncluster_size:1\r\ncluster_current_epoch:0\r\n\
         cluster_my_epoch:0\r\n"
    );
    reply.verbatim(*b"txt", text.as_bytes());
    Ok(())
}

fn myid(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    members(peer, tx)?;
    reply.bulk(peer.server.node_id.as_bytes());
    Ok(())
}

fn keyslot(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    members(peer, tx)?;
    reply.integer(key_slot(args[2]).into());
    Ok(())
}
