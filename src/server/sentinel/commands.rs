//! `SENTINEL`. Clients read the fields by name, so names and spellings are Sentinel's.

use std::sync::Arc;

use super::sighting::{Instance, Observer, Sighting};
use crate::cluster::coordinator::ClusterView;
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::server::cluster::transport;
use crate::server::replication::SHARD_FAILOVER;
use crate::server::{Peer, ServerFn};

const NO_SUCH_MASTER: Error = Error::fixed("ERR No such master with that name");
/// An error, because that is what makes every client turn to the next Sentinel on its list.
const OUT_OF_TOUCH: Error = Error::fixed("MASTERDOWN this server is not in touch with the primary: ask another");

const fn query(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    let flags = Flags::LOADING.union(Flags::STALE).union(Flags::SHARES).union(Flags::NO_SCRIPT);
    Command::new(name, handler).arity(Exactly(3)).flags(flags)
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Connection,
    commands: &[
        query("sentinel|get-master-addr-by-name", address).help("shard", "Returns the primary's host and port."),
        query("sentinel|get-primary-addr-by-name", address).help("shard", "Valkey's name for the same."),
        query("sentinel|master", master).help("shard", "Describes the primary."),
        query("sentinel|masters", masters).arity(Exactly(2)).help("", "Describes each shard's primary."),
        query("sentinel|primary", master).help("shard", "The same as SENTINEL MASTER."),
        query("sentinel|primaries", masters).arity(Exactly(2)).help("", "The same as SENTINEL MASTERS."),
        query("sentinel|replicas", replicas).help("shard", "Describes the replicas. Those not in sync are down."),
        query("sentinel|slaves", replicas).help("shard", "The same as SENTINEL REPLICAS."),
        query("sentinel|sentinels", sentinels).help("shard", "Describes the shard's other running servers."),
        query("sentinel|ckquorum", check_quorum).help("shard", "Says whether the shard could fail over now."),
        Command::new("sentinel|failover", fail_over as ServerFn)
            .arity(Exactly(3))
            .flags(SHARD_FAILOVER.spec.flags)
            .help("shard", "The same as SHARD FAILOVER, for this server's shard."),
        query("sentinel|myid", myid).arity(Exactly(2)).help("", "Returns this server's node id."),
    ],
};

fn view(peer: &Peer) -> Arc<ClusterView> {
    peer.server.coordinator.as_ref().map(|coordinator| coordinator.view()).unwrap_or_default()
}

fn sight(peer: &Peer, name: &[u8]) -> Option<Sighting> {
    let view = view(peer);
    Observer::of(&peer.server, transport(peer)).sight(&view, view.shards.get(str::from_utf8(name).ok()?)?)
}

fn sight_surely(peer: &Peer, name: &[u8]) -> Result<Sighting, Error> {
    let shard = sight(peer, name).ok_or(NO_SUCH_MASTER)?;
    if shard.is_doubtful { Err(OUT_OF_TOUCH) } else { Ok(shard) }
}

fn describe(reply: &mut dyn Reply, name: &str, role: &str, instance: &Instance, more: &[(&str, &str)]) {
    let flags = if instance.is_down { format!("s_down,{role},disconnected") } else { role.into() };
    reply.map(5 + more.len());
    reply.texts(&["name", name, "ip", &instance.host, "port", &instance.port.to_string()]);
    reply.texts(&["runid", &instance.id, "flags", &flags]);
    more.iter().for_each(|(field, value)| reply.texts(&[field, value]));
}

fn describe_primary(tx: &Transaction, shard: &Sighting, reply: &mut dyn Reply) {
    let more = [
        ("role-reported", "master"),
        ("config-epoch", &shard.epoch.to_string()),
        ("down-after-milliseconds", &tx.config().failover_timeout.as_millis().to_string()),
        ("num-slaves", &shard.replicas.len().to_string()),
        ("num-other-sentinels", &shard.sentinels.len().to_string()),
        // Any one member of the in-sync set can take over.
        ("quorum", "1"),
    ];
    describe(reply, &shard.name, "master", &shard.primary, &more);
}

fn address(peer: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match sight(peer, args[2]) {
        None => reply.null_array(),
        Some(Sighting { is_doubtful: true, .. }) => return Err(OUT_OF_TOUCH),
        Some(Sighting { primary, .. }) => {
            reply.array(2);
            reply.texts(&[&primary.host, &primary.port.to_string()]);
        }
    }
    Ok(())
}

fn master(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    sight_surely(peer, args[2]).map(|shard| describe_primary(tx, &shard, reply))
}

fn masters(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let shards = Observer::of(&peer.server, transport(peer)).sight_all(&view(peer));
    reply.array(shards.len());
    shards.iter().for_each(|shard| describe_primary(tx, shard, reply));
    Ok(())
}

fn replicas(peer: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Sighting { primary, replicas, .. } = sight_surely(peer, args[2])?;
    reply.array(replicas.len());
    for replica in &replicas {
        let more = [
            ("role-reported", "slave"),
            ("master-link-status", if replica.is_down || primary.is_down { "err" } else { "ok" }),
            ("master-host", &primary.host),
            ("master-port", &primary.port.to_string()),
        ];
        describe(reply, &replica.address(), "slave", replica, &more);
    }
    Ok(())
}

fn sentinels(peer: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let sentinels = sight(peer, args[2]).ok_or(NO_SUCH_MASTER)?.sentinels;
    reply.array(sentinels.len());
    sentinels.iter().for_each(|sentinel| describe(reply, &sentinel.id, "sentinel", sentinel, &[]));
    Ok(())
}

fn check_quorum(peer: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let shard = sight_surely(peer, args[2])?;
    if view(peer).etcd_error.is_some() {
        return Err(Error::fixed("NOQUORUM etcd cannot be reached"));
    } else if shard.replicas.iter().all(|replica| replica.is_down) {
        return Err(Error::fixed("NOQUORUM no replica is in sync"));
    }
    let usable = shard.sentinels.len() + 1;
    reply.status(format!("OK {usable} usable Sentinels. Quorum and failover authorization can be reached").as_bytes());
    Ok(())
}

fn fail_over(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args[2] != tx.config().shard.as_bytes() {
        return Err(NO_SUCH_MASTER);
    }
    (SHARD_FAILOVER.handler)(peer, tx, &args[..2], reply)
}

fn myid(peer: &mut Peer, _: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(peer.server.node_id.as_bytes());
    Ok(())
}
