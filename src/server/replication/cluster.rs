//! Presents a primary and its replicas as a Redis Cluster of one shard, so that cluster clients find the replicas.
//!
//! There is no gossip. A primary puts the list of members in its stream whenever that changes.

use std::fmt::Write;

use moonwake_replica::Batch;
use moonwake_resp::{Limits, Parser, write_request};

use super::{State, command};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Group};
use crate::config::{Address, Config};
use crate::engine::{CLUSTER_DISABLED, Engine, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::scripting::sha1_hex;
use crate::server::{Peer, ServerFn};
use crate::text::{SLOTS, key_slot};

/// A replica names itself with a capability that starts so.
pub(super) const ID_CAPABILITY: &str = "node-";
const ANNOUNCEMENT: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$7\r\nmembers\r\n";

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

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Member {
    id: String,
    host: String,
    port: u16,
    /// What it is known to have applied. Left out of announcements, which would otherwise never settle.
    #[serde(skip)]
    offset: u64,
}

impl Member {
    /// A server that has not said who it is gets an id from its address.
    fn at(address: &Address, id: Option<&str>, offset: u64) -> Self {
        let id = id.map_or_else(|| sha1_hex(address.to_string().as_bytes()), String::from);
        Self { id, host: address.host.clone(), port: address.port, offset }
    }

    /// `seen_at` is the address that somebody reached this server by.
    fn myself(config: &Config, id: &str, seen_at: Option<String>, offset: u64) -> Self {
        let host = config.cluster_announce_ip.clone().or(seen_at).unwrap_or("127.0.0.1".into());
        let ports = [config.cluster_announce_port, config.port, config.tls_port];
        Self { id: id.into(), host, port: ports.into_iter().find(|port| *port != 0).unwrap_or(0), offset }
    }
}

impl State {
    /// The primary comes first.
    fn members(&self, myself: Member) -> Vec<Member> {
        let mut members = match &self.upstream {
            Some(upstream) if upstream.members.is_empty() => vec![Member::at(&upstream.address, None, myself.offset)],
            Some(upstream) => {
                upstream.members.iter().map(|it| Member { offset: myself.offset, ..it.clone() }).collect()
            }
            None => Vec::new(),
        };
        let attached =
            self.replicas.iter().filter(|replica| replica.is_online() && replica.introduction.port.is_some());
        let attached = attached.map(|replica| {
            let applied = replica.progress.lock().applied.unwrap_or(0);
            Member::at(&replica.address, replica.introduction.node_id.as_deref(), applied)
        });
        for member in std::iter::once(myself).chain(attached) {
            if !members.iter().any(|known| known.id == member.id) {
                members.push(member);
            }
        }
        members
    }

    /// Tells the replicas who the members are, if that has changed. Returns whether to flush.
    pub(super) fn announce_members(&mut self, engine: &Engine, own_id: &str) -> bool {
        let (config, Some(replica)) = (engine.config(), self.replicas.first()) else { return false };
        if !config.cluster_enabled || self.upstream.is_some() {
            return false;
        }
        let link: Option<std::net::SocketAddr> = replica.client.details.lock().local_address.parse().ok();
        let members = self.members(Member::myself(&config, own_id, link.map(|link| link.ip().to_string()), 0));
        let mut message = Vec::new();
        write_request(&mut message, &[b"REPLCONF", b"members", &serde_json::to_vec(&members).unwrap_or_default()]);
        let is_sent = message != self.announced && self.send_control(engine, &message).is_some();
        if is_sent {
            self.announced = message;
        }
        is_sent
    }

    /// Where a replica sends the commands that it does not serve.
    pub(super) fn primary_address(&self) -> Option<String> {
        let upstream = self.upstream.as_ref()?;
        let announced = upstream.members.first().map(|primary| (&primary.host, primary.port));
        let (host, port) = announced.unwrap_or((&upstream.address.host, upstream.address.port));
        Some(format!("{host}:{port}"))
    }
}

/// The latest list of members in a primary's stream.
pub(super) fn announced_members(batch: &Batch) -> Option<Vec<Member>> {
    let mut message = batch.transactions().map(|it| it.raw()).rfind(|raw| raw.starts_with(ANNOUNCEMENT))?.to_vec();
    let mut args = Vec::new();
    Parser::default().parse(&mut message, 0, Limits::NONE, &mut args).ok()?;
    serde_json::from_slice(&message[args.pop()?]).ok()
}

fn members(peer: &Peer, tx: &Transaction) -> Result<Vec<Member>, Error> {
    if !tx.config().cluster_enabled {
        return Err(CLUSTER_DISABLED);
    }
    let seen_at = peer.addresses.local.map(|local| local.ip().to_string());
    let myself = Member::myself(tx.config(), &peer.server.admin.run_id, seen_at, tx.engine.outbox.offset());
    Ok(peer.server.replication.state.lock().members(myself))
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
        reply.integer(member.port.into());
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
    for (index, Member { id, host, port, offset }) in members.iter().enumerate() {
        reply.map(7);
        reply.texts(&["id", id, "port"]);
        reply.integer((*port).into());
        let role = if index == 0 { "master" } else { "replica" };
        reply.texts(&["ip", host, "endpoint", host, "role", role, "replication-offset"]);
        reply.integer(*offset as i64);
        reply.texts(&["health", "online"]);
    }
    Ok(())
}

fn nodes(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (members, mut lines) = (members(peer, tx)?, String::new());
    for (index, Member { id, host, port, .. }) in members.iter().enumerate() {
        let myself = if *id == peer.server.admin.run_id { "myself," } else { "" };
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
    reply.bulk(peer.server.admin.run_id.as_bytes());
    Ok(())
}

fn keyslot(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    members(peer, tx)?;
    reply.integer(key_slot(args[2]).into());
    Ok(())
}
