//! Shards that form a cluster, and moving slots between them.

use super::{Builder, Client, EtcdCluster, Shard, Value, wait_for, wait_until};

/// Starts a shard of `count` nodes, and waits until each finds it in the slot map.
#[track_caller]
pub fn join_cluster(etcd: &EtcdCluster, node: Builder, name: &str, count: usize) -> Shard {
    let shard = Shard::of(etcd, node.args(&format!("--cluster-enabled yes --shard {name}")), count);
    (0..count).for_each(|node| wait_until("it has joined", || slots_of(&mut shard.client(node), name).is_some()));
    shard
}

/// As the slot map has them at this server: `0-99,200`.
pub fn slots_of(client: &mut Client, shard: &str) -> Option<String> {
    let map: serde_json::Value = serde_json::from_str(&client.call("CLUSTER SLOTMAP").text()).ok()?;
    Some(map["shards"][shard]["slots"].as_str()?.into())
}

/// Waits until the source is free to start it.
#[track_caller]
pub fn start_move(source: &mut Client, target: &str, slots: &str) {
    wait_until("the move starts", || {
        let reply = source.call(["CLUSTER", "MOVESLOTS", target, slots]);
        let is_early = ["MOVING", "There is no shard"].iter().any(|cause| reply.text().contains(cause));
        !is_early && !reply.succeeds().is_error()
    });
}

/// The reply of `CLUSTER MOVESTATUS`, once the move is done or has failed.
#[track_caller]
pub fn end_of_move(source: &mut Client) -> Value {
    let has_ended = |status: &Value| !["copying", "switching"].contains(&&*status.field("state").text());
    wait_for("the move has ended", || Some(source.call("CLUSTER MOVESTATUS").value).filter(has_ended))
}

#[track_caller]
pub fn move_slots(source: &mut Client, target: &str, slots: &str) {
    start_move(source, target, slots);
    let status = end_of_move(source);
    assert_eq!(status.field("state").text(), "done", "{status}");
}
