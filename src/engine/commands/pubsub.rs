//! Subscribing, publishing, and asking who listens.

use std::sync::Arc;

use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{ChannelArgs, Command, Family, Flags, Topic};
use crate::engine::Subscription::{self, Channel, Pattern, Shard};
use crate::engine::{Caller, Conditions, EngineFn, Spread, Transaction};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::text::glob_matches;

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::PUBSUB.union(Flags::LOADING).union(Flags::STALE))
}

const fn membership(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    command(name, handler).flags(Flags::NO_SCRIPT.union(Flags::SUBSCRIBED))
}

const fn sender(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    command(name, handler).arity(Exactly(3)).channels(ChannelArgs::First).flags(Flags::MAY_REPLICATE).fast()
}

pub const FAMILY: Family<EngineFn> = Family {
    group: Topic::PubSub,
    commands: &[
        membership("subscribe", |tx, args, reply| subscribe(tx, args, reply, Channel))
            .arity(AtLeast(2))
            .channels(ChannelArgs::All)
            .deny_oom()
            .help("channel [channel ...]", "Listens to channels."),
        membership("psubscribe", |tx, args, reply| subscribe(tx, args, reply, Pattern))
            .arity(AtLeast(2))
            .channels(ChannelArgs::Patterns)
            .deny_oom()
            .help("pattern [pattern ...]", "Listens to the channels that match patterns."),
        membership("ssubscribe", |tx, args, reply| subscribe(tx, args, reply, Shard))
            .arity(AtLeast(2))
            .channels(ChannelArgs::All)
            .deny_oom()
            .flags(Flags::SHARDED)
            .help("shardchannel [shardchannel ...]", "Listens to shard channels."),
        membership("unsubscribe", |tx, args, reply| unsubscribe(tx, args, reply, Channel))
            .help("[channel ...]", "Stops listening to some channels, or all."),
        membership("punsubscribe", |tx, args, reply| unsubscribe(tx, args, reply, Pattern))
            .help("[pattern ...]", "Stops listening to some patterns, or all."),
        membership("sunsubscribe", |tx, args, reply| unsubscribe(tx, args, reply, Shard))
            .help("[shardchannel ...]", "Stops listening to some shard channels, or all."),
        sender("publish", |tx, args, reply| publish(tx, args, reply, Channel))
            .help("channel message", "Sends a message to a channel: here, on the replicas and on the other shards."),
        sender("spublish", |tx, args, reply| publish(tx, args, reply, Shard))
            .flags(Flags::SHARDED)
            .help("shardchannel message", "Sends a message to a shard channel, here and on the replicas."),
        command("pubsub|channels", |tx, args, reply| channels(tx, args, reply, Channel))
            .arity(AtLeast(2))
            .help("[pattern]", "Lists the channels that have subscribers."),
        command("pubsub|shardchannels", |tx, args, reply| channels(tx, args, reply, Shard))
            .arity(AtLeast(2))
            .help("[pattern]", "Lists the shard channels that have subscribers."),
        command("pubsub|numsub", |tx, args, reply| numsub(tx, args, reply, Channel))
            .arity(AtLeast(2))
            .help("[channel ...]", "Counts the subscribers of channels."),
        command("pubsub|shardnumsub", |tx, args, reply| numsub(tx, args, reply, Shard))
            .arity(AtLeast(2))
            .help("[shardchannel ...]", "Counts the subscribers of shard channels."),
        command("pubsub|numpat", numpat).arity(Exactly(2)).help("", "Counts the patterns that have subscribers."),
    ],
};

fn confirm(tx: &Transaction, reply: &mut dyn Reply, kind: Subscription, stem: &str, name: Option<&[u8]>) {
    let count = |kind| tx.session.subscriptions.of(kind).len();
    reply.push(3);
    reply.bulk(&kind.word(stem));
    reply.bulk_or_null(name);
    reply.count(if kind == Shard { count(Shard) } else { count(Channel) + count(Pattern) });
}

fn subscribe(tx: &mut Transaction, args: Args, reply: &mut dyn Reply, kind: Subscription) -> Outcome {
    for name in &args[1..] {
        let (name, client) = (Arc::<[u8]>::from(*name), tx.session.client.clone());
        tx.state_mut()?.channels.add(kind, name.clone(), client);
        if tx.session.subscriptions.of_mut(kind).insert(name.clone()) {
            tx.session.client.held_names.add(&name);
        }
        confirm(tx, reply, kind, "subscribe", Some(&name));
    }
    Ok(())
}

fn unsubscribe(tx: &mut Transaction, args: Args, reply: &mut dyn Reply, kind: Subscription) -> Outcome {
    let names: Vec<Arc<[u8]>> = match &args[1..] {
        [] => tx.session.subscriptions.of(kind).iter().cloned().collect(),
        names => names.iter().map(|name| Arc::from(*name)).collect(),
    };
    if names.is_empty() {
        confirm(tx, reply, kind, "unsubscribe", None);
    }
    for name in names {
        let client = tx.session.client.id;
        tx.state_mut()?.channels.remove(kind, &name, client);
        if tx.session.subscriptions.of_mut(kind).remove(&name) {
            tx.session.client.held_names.remove(&name);
        }
        confirm(tx, reply, kind, "unsubscribe", Some(&name));
    }
    Ok(())
}

fn publish(tx: &mut Transaction, args: Args, reply: &mut dyn Reply, kind: Subscription) -> Outcome {
    let receivers = tx.state()?.channels.audience(kind, args[1]).map(|(_, clients)| clients.len()).sum();
    let is_replicated = !tx.engine.status.has(Conditions::REPLICA | Conditions::LOADING | Conditions::DISK_FAILED);
    if is_replicated {
        let db = tx.session.db;
        tx.state_mut()?.effects.add(Some(db), args);
    }
    let is_relayed = tx.config().has_shards() && kind == Channel && tx.caller != Caller::Replay;
    let spread = is_relayed.then_some(if is_replicated { Spread::OtherShards } else { Spread::OtherServers });
    if receivers > 0 || is_relayed {
        let after_events = tx.state_mut().map_or(0, |state| state.store.events().pending.len());
        tx.worker.messages.hold(kind, [args[1], args[2]], after_events, spread);
    }
    reply.count(receivers);
    Ok(())
}

fn channels(tx: &mut Transaction, args: Args, reply: &mut dyn Reply, kind: Subscription) -> Outcome {
    if args.len() > 3 {
        let lead = "ERR unknown subcommand or wrong number of arguments for '";
        return Err(Error::quoting(lead, args[1], "'. Try PUBSUB HELP."));
    }
    let names = tx.state()?.channels.of(kind).keys();
    let names: Vec<_> = names.filter(|name| args.get(2).is_none_or(|pattern| glob_matches(pattern, name))).collect();
    reply.array(names.len());
    names.iter().for_each(|name| reply.bulk(name));
    Ok(())
}

fn numsub(tx: &mut Transaction, args: Args, reply: &mut dyn Reply, kind: Subscription) -> Outcome {
    let channels = tx.state()?.channels.of(kind);
    reply.array(2 * (args.len() - 2));
    for name in &args[2..] {
        reply.bulk(name);
        reply.count(channels.get(*name).map_or(0, |clients| clients.len()));
    }
    Ok(())
}

fn numpat(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.state()?.channels.of(Pattern).len());
    Ok(())
}
