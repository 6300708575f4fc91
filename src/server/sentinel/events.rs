//! The messages that a Sentinel publishes when what it sees changes.
//!
//! ioredis listens for `+switch-master`. node-redis does not: it looks again after `+slave`, `+sdown` or `-sdown`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::sighting::{Instance, Observer, Sighting};
use crate::cluster::Transport;
use crate::cluster::coordinator::Coordinator;
use crate::server::Server;

/// Losing touch with etcd changes no view, so the server also looks this often.
const PERIOD: Duration = Duration::from_millis(250);

/// A channel and a message.
type Event = (&'static str, String);

/// The messages reach only this server's subscribers. Every other server sends its own.
pub async fn announce_changes(server: Arc<Server>, coordinator: Coordinator) {
    let (mut views, mut known) = (coordinator.views(), HashMap::<String, Sighting>::new());
    loop {
        // As with Sentinel, the ports are those that replicas use.
        let transport = if server.engine.config().tls_replication { Transport::Tls } else { Transport::Plain };
        let (view, mut events) = (views.borrow_and_update().clone(), Vec::new());
        for shard in Observer::of(&server, transport).sight_all(&view) {
            events.extend(known.get(&shard.name).map(|before| changes(before, &shard)).unwrap_or_default());
            known.insert(shard.name.clone(), shard);
        }
        if !events.is_empty() {
            let mut turn = server.engine.exclusive().await;
            let sole = turn.begin();
            events.iter().for_each(|(channel, message)| sole.tell_subscribers(channel.as_bytes(), message.as_bytes()));
        }
        let _ = tokio::time::timeout(PERIOD, views.changed()).await;
    }
}

fn changes(before: &Sighting, after: &Sighting) -> Vec<Event> {
    let (mut events, Sighting { name, primary, .. }) = (Vec::new(), after);
    let place = |instance: &Instance| format!("{} {}", instance.host, instance.port);
    let as_replica = |it: &Instance| format!("slave {} {} @ {name} {}", it.address(), place(it), place(primary));
    let health = |it: &Instance| if it.is_down { "+sdown" } else { "-sdown" };
    if after.epoch != before.epoch {
        events.push(("+new-epoch", after.epoch.to_string()));
    }
    if !primary.is_at(&before.primary) {
        events.push(("+switch-master", format!("{name} {} {}", place(&before.primary), place(primary))));
        events.push(("+slave", as_replica(&before.primary)));
    }
    if primary.is_down != before.primary.is_down {
        events.push((health(primary), format!("master {name} {}", place(primary))));
    }
    for replica in &after.replicas {
        match before.replicas.iter().chain([&before.primary]).find(|known| known.is_at(replica)) {
            None => events.push(("+slave", as_replica(replica))),
            Some(known) if known.is_down != replica.is_down => events.push((health(replica), as_replica(replica))),
            Some(_) => {}
        }
    }
    let is_gone =
        |known: &&Instance| !known.is_down && !after.replicas.iter().chain([primary]).any(|it| it.is_at(known));
    events.extend(before.replicas.iter().filter(is_gone).map(|gone| ("+sdown", as_replica(gone))));
    for sentinel in after.sentinels.iter().filter(|it| !before.sentinels.iter().any(|known| known.is_at(it))) {
        events.push(("+sentinel", format!("sentinel {} {} @ {name} {}", sentinel.id, place(sentinel), place(primary))));
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ports of the primary and then the replicas, negative for those that are down.
    fn shard(epoch: u64, ports: &[i16]) -> Sighting {
        let instance = |port: &i16| Instance {
            id: String::new(),
            host: "h".into(),
            port: port.unsigned_abs(),
            is_down: *port < 0,
        };
        let (primary, replicas) = (instance(&ports[0]), ports[1..].iter().map(instance).collect());
        Sighting { name: "main".into(), epoch, primary, replicas, sentinels: Vec::new(), is_doubtful: false }
    }

    #[test]
    fn a_failover_is_told_in_sentinels_words() {
        let steps: [(_, &[&str]); 6] = [
            (shard(1, &[1, 2, 3]), &[]),
            (shard(1, &[-1, 2, 3]), &["+sdown master main h 1"]),
            (
                shard(2, &[2, 3]),
                &[
                    "+new-epoch 2",
                    "+switch-master main h 1 h 2",
                    "+slave slave h:1 h 1 @ main h 2",
                    "-sdown master main h 2",
                ],
            ),
            (shard(2, &[2, 3, -1]), &["+slave slave h:1 h 1 @ main h 2"]),
            (shard(2, &[2, 3, 1]), &["-sdown slave h:1 h 1 @ main h 2"]),
            (shard(2, &[2, 1]), &["+sdown slave h:3 h 3 @ main h 2"]),
        ];
        let mut before = steps[0].0.clone();
        for (after, expected) in steps {
            let told: Vec<_> =
                changes(&before, &after).iter().map(|(channel, text)| format!("{channel} {text}")).collect();
            assert_eq!(told, expected);
            before = after;
        }
    }
}
