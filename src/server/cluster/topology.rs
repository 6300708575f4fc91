//! The shards and their servers, as Redis Cluster's clients and tools ask for them.

use std::fmt::Write;

use sha1::{Digest, Sha1};

use super::{query, reached_at, require_cluster_mode, transport};
use crate::cluster::coordinator::ShardView;
use crate::cluster::{SLOTS, ShardMember, SlotMap, SlotSet};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::server::{Peer, ServerFn};

const fn about_node(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    query(name, handler).arity(Exactly(3)).flags(Flags::ADMIN)
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[
        query("cluster|slots", slots).help("", "Lists the primary and replicas that serve each range of slots."),
        query("cluster|shards", |peer, tx, _, reply| shards(peer, tx, false, reply)).help("", "Describes each shard."),
        query("cluster|namedshards", |peer, tx, _, reply| shards(peer, tx, true, reply))
            .help("", "The same as CLUSTER SHARDS, with each shard's name."),
        query("cluster|nodes", nodes).help("", "Lists the servers, a line each."),
        query("cluster|info", info).help("", "Sums up the cluster's state."),
        query("cluster|myid", myid).help("", "Returns this server's node id."),
        query("cluster|myshardid", myshardid).help("", "Returns an id that the servers of this shard share."),
        query("cluster|links", links).help("", "Returns an empty list: there is no cluster bus."),
        about_node("cluster|replicas", replicas).help("node-id", "Lists a primary's replicas, as CLUSTER NODES does."),
        about_node("cluster|slaves", replicas).help("node-id", "The same as CLUSTER REPLICAS."),
        about_node("cluster|count-failure-reports", failure_reports)
            .help("node-id", "Returns 1 if the coordinator holds a server for failed, or else 0."),
        Command::new("cluster|saveconfig", saveconfig as ServerFn)
            .arity(Exactly(2))
            .flags(Flags::ADMIN.union(Flags::STALE))
            .help("", "Does nothing: each change is saved."),
    ],
};

struct ListedShard {
    name: String,
    slots: SlotSet,
    epoch: u64,
    /// The primary is first.
    nodes: Vec<(ShardMember, Health)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Online,
    Loading,
    Failed,
}

impl ListedShard {
    /// `None` for one that has been removed, or that has nothing to show.
    fn of(view: &ShardView, map: &SlotMap, own: &[ShardMember]) -> Option<Self> {
        let allotment = map.shards.get(&view.name).cloned().unwrap_or_default();
        let is_gone = allotment.retired || allotment.slots.is_empty() && !view.members.iter().any(|it| it.is_running);
        view.last_primary().filter(|_| !is_gone)?;
        let nodes = view.members.iter().enumerate().map(|(index, member)| {
            let health = match member.is_running {
                true if member.is_active || index == 0 && view.primary().is_some() => Health::Online,
                // Also while there is no primary: redis-py forgets for good the servers that are left out.
                true if index > 0 && member.is_in_sync => Health::Online,
                true if index > 0 => Health::Loading,
                _ => Health::Failed,
            };
            let offset = own.iter().find(|known| known.id == member.node.id).map_or(0, |known| known.offset);
            (ShardMember { offset, ..member.node.clone() }, health)
        });
        Some(Self { name: view.name.clone(), slots: allotment.slots, epoch: allotment.epoch, nodes: nodes.collect() })
    }

    /// Its line in `CLUSTER NODES`, without the end.
    fn line(&self, index: usize, peer: &Peer) -> String {
        let (ShardMember { id, host, ports, .. }, health) = &self.nodes[index];
        let (port, myself) = (ports.by(transport(peer)), if *id == peer.server.node_id { "myself," } else { "" });
        let (role, primary) = if index == 0 { ("master", "-") } else { ("slave", &*self.nodes[0].0.id) };
        let (failure, link) = if *health == Health::Failed { (",fail", "disconnected") } else { ("", "connected") };
        let slots = if index == 0 { self.slots.to_string().replace(',', " ") } else { String::new() };
        // There is no cluster bus, so its port is 0.
        let line = format!("{id} {host}:{port}@0 {myself}{role}{failure} {primary} 0 0 {} {link} {slots}", self.epoch);
        line.trim_end().into()
    }
}

fn survey(peer: &Peer, tx: &Transaction) -> Result<Vec<ListedShard>, Error> {
    require_cluster_mode(tx)?;
    let own = peer.server.replication.members(reached_at(peer));
    let Some(sharding) = &peer.server.sharding else {
        let nodes = own.into_iter().map(|member| (member, Health::Online)).collect();
        return Ok(vec![ListedShard { name: tx.config().shard.clone(), slots: SlotSet::ALL, epoch: 0, nodes }]);
    };
    let (view, map) = (sharding.coordinator.view(), sharding.news.borrow().map.clone().unwrap_or_default());
    let mut shards: Vec<_> = view.shards.values().filter_map(|shard| ListedShard::of(shard, &map, &own)).collect();
    // Tools look among the nodes for the server that they ask, which may not have reported to etcd yet.
    if !shards.iter().flat_map(|shard| &shard.nodes).any(|(node, _)| node.id == peer.server.node_id)
        && let Some(shard) = shards.iter_mut().find(|shard| shard.name == sharding.shard)
    {
        shard.nodes.extend(own.into_iter().filter(|it| it.id == peer.server.node_id).map(|it| (it, Health::Loading)));
    }
    Ok(shards)
}

fn slots(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let shards = survey(peer, tx)?;
    let mut ranges: Vec<_> = shards.iter().flat_map(|shard| shard.slots.ranges().map(move |it| (it, shard))).collect();
    ranges.sort_by_key(|(range, _)| *range.start());
    reply.array(ranges.len());
    for (range, ListedShard { nodes, .. }) in ranges {
        let serving = nodes[..1].iter().chain(nodes[1..].iter().filter(|(_, health)| *health == Health::Online));
        reply.array(2 + serving.clone().count());
        [range.start(), range.end()].into_iter().for_each(|slot| reply.integer((*slot).into()));
        for (member, _) in serving {
            reply.array(4);
            reply.bulk(member.host.as_bytes());
            reply.integer(member.ports.by(transport(peer)).into());
            reply.bulk(member.id.as_bytes());
            reply.map(0);
        }
    }
    Ok(())
}

/// Some clients fail on a field that Redis does not have, so the name is only for those who ask.
fn shards(peer: &mut Peer, tx: &mut Transaction, is_named: bool, reply: &mut dyn Reply) -> Outcome {
    let shards = survey(peer, tx)?;
    reply.array(shards.len());
    for ListedShard { name, slots, nodes, .. } in &shards {
        reply.map(2 + usize::from(is_named));
        reply.texts(&["slots"]);
        reply.array(2 * slots.ranges().count());
        slots.ranges().flat_map(|range| [*range.start(), *range.end()]).for_each(|slot| reply.integer(slot.into()));
        reply.texts(&["nodes"]);
        reply.array(nodes.len());
        for (index, (ShardMember { id, host, ports, offset, .. }, health)) in nodes.iter().enumerate() {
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
            reply.texts(&["health", ["online", "loading", "fail"][*health as usize]]);
        }
        if is_named {
            reply.texts(&["name", name]);
        }
    }
    Ok(())
}

fn nodes(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let shards = survey(peer, tx)?;
    let lines = shards.iter().flat_map(|shard| (0..shard.nodes.len()).map(|index| shard.line(index, peer) + "\n"));
    reply.verbatim(*b"txt", lines.collect::<String>().as_bytes());
    Ok(())
}

/// The node's shard, and its place there.
fn find(peer: &Peer, tx: &Transaction, id: &[u8]) -> Result<(ListedShard, usize), Error> {
    let place = |shard: &ListedShard| shard.nodes.iter().position(|(node, _)| node.id.as_bytes() == id);
    let found = survey(peer, tx)?.into_iter().find_map(|shard| place(&shard).map(|index| (shard, index)));
    found.ok_or_else(|| Error::quoting("ERR Unknown node ", id, ""))
}

fn replicas(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (shard, 0) = find(peer, tx, args[2])? else {
        return Err(Error::fixed("ERR The specified node is not a master"));
    };
    reply.array(shard.nodes.len() - 1);
    (1..shard.nodes.len()).for_each(|index| reply.bulk(shard.line(index, peer).as_bytes()));
    Ok(())
}

fn failure_reports(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (shard, index) = find(peer, tx, args[2])?;
    reply.integer((shard.nodes[index].1 == Health::Failed).into());
    Ok(())
}

fn info(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let shards = survey(peer, tx)?;
    let assigned: usize = shards.iter().map(|shard| shard.slots.len()).sum();
    let ok: usize = shards.iter().filter(|shard| shard.nodes[0].1 == Health::Online).map(|it| it.slots.len()).sum();
    let own_epoch = shards.iter().find(|shard| shard.name == tx.config().shard).map_or(0, |shard| shard.epoch);
    let sharding = peer.server.sharding.as_ref();
    let epoch = sharding.and_then(|it| Some(it.news.borrow().map.as_ref()?.epoch)).unwrap_or(0);
    let is_moving = sharding.is_some_and(|it| it.outgoing.lock().is_driven)
        || tx.state().is_ok_and(|state| state.store.holding().is_some_and(|holding| holding.transfer.is_some()));
    let mut text = format!("cluster_state:{}\r\n", if ok == usize::from(SLOTS) { "ok" } else { "fail" });
    for (name, figure) in [
        ("slots_assigned", assigned),
        ("slots_ok", ok),
        ("slots_pfail", 0),
        ("slots_fail", assigned - ok),
        ("known_nodes", shards.iter().map(|shard| shard.nodes.len()).sum()),
        ("size", shards.iter().filter(|shard| !shard.slots.is_empty()).count()),
        ("current_epoch", epoch as usize),
        ("my_epoch", own_epoch as usize),
        ("slot_migration_active_tasks", is_moving.into()),
    ] {
        let _ = write!(text, "cluster_{name}:{figure}\r\n");
    }
    if let Some(trouble) = sharding.and_then(|sharding| sharding.trouble.lock().clone()) {
        let _ = write!(text, "cluster_trouble:{}\r\n", trouble.replace(char::is_control, " "));
    }
    reply.verbatim(*b"txt", text.as_bytes());
    Ok(())
}

fn myid(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx).map(|()| reply.bulk(peer.server.node_id.as_bytes()))
}

fn myshardid(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx).map(|()| reply.bulk(hex::encode(Sha1::digest(&tx.config().shard)).as_bytes()))
}

fn links(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx).map(|()| reply.array(0))
}

fn saveconfig(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    require_cluster_mode(tx).map(|()| reply.ok())
}
