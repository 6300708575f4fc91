//! A fault at each step of a move. Afterwards one shard has the slot with all its keys, and the other has nothing.

use rustix::process::Signal;

use super::{MOVING, Two, primary};
use crate::support::{Client, Shard, end_of_move, move_slots, start_move, wait_for, wait_until};

const STEPS: [&str; 4] = ["copied", "frozen", "ready", "swapped"];

/// Fills the slot on `a`, and takes its move as far as `step`. Returns the node that is paused there.
fn pause_at(two: &Two, step: &str) -> usize {
    let (node, mut source) = (two.a.primary(), primary(&two.a));
    let paused = || two.a.nodes[node].log().matches(&format!("paused at {step}")).count();
    let before = paused();
    source.pipeline(["MSET {m}1 x {m}2 y", &format!("DEBUG PAUSE-MOVE {step}")]);
    start_move(&mut source, "b", MOVING);
    wait_until("the move is paused", || paused() > before);
    node
}

/// Returns whether the slot has moved, and moves it back if so.
fn has_moved(two: &Two) -> bool {
    let is_settled = |client: &mut Client| client.call("CLUSTER INFO").text().contains("active_tasks:0");
    wait_until("the move is settled", || [&two.a, &two.b].iter().all(|shard| is_settled(&mut primary(shard))));
    let mut clients = <[_; 2]>::from(two.clients());
    let owner = wait_for("the slot is served", || (0..2).find(|at| !clients[*at].call("GET {m}1").is_error()));
    clients[owner].call("MGET {m}1 {m}2").is("[x, y]");
    clients[1 - owner].call("GET {m}1").fails_with("MOVED");
    clients[1 - owner].call("DBSIZE").is(0);
    if owner == 1 {
        move_slots(&mut clients[1], "a", MOVING);
    }
    owner == 1
}

/// With a replica, that one takes over before the node is back.
fn crash(shard: &mut Shard, node: usize) {
    shard.nodes[node].kill();
    if shard.nodes.len() > 1 {
        shard.primary_among([1 - node].into_iter());
    }
    shard.nodes[node].start_again();
    shard.wait_until_whole();
}

#[test]
fn a_source_that_is_killed_finishes_the_move_only_if_the_target_was_ready() {
    let mut two = Two::start(1, "--failover-timeout 500");
    for step in STEPS {
        let node = pause_at(&two, step);
        crash(&mut two.a, node);
        assert_eq!(has_moved(&two), ["ready", "swapped"].contains(&step), "{step}");
    }
}

#[test]
fn a_replica_of_either_side_takes_the_move_up() {
    let mut two = Two::start(2, "--failover-timeout 1000");
    let node = pause_at(&two, "ready");
    crash(&mut two.a, node);
    assert!(has_moved(&two));
    let (source, target) = (pause_at(&two, "ready"), two.b.primary());
    crash(&mut two.b, target);
    two.a.client(source).call("DEBUG PAUSE-MOVE none").is("OK");
    assert!(has_moved(&two));
}

#[test]
fn a_target_that_is_killed_gets_the_slot_only_if_it_was_ready() {
    let mut two = Two::start(1, "--failover-timeout 500");
    for step in STEPS {
        pause_at(&two, step);
        two.b.nodes[0].kill();
        let (mut source, was_ready) = (primary(&two.a), ["ready", "swapped"].contains(&step));
        source.call("DEBUG PAUSE-MOVE none").is("OK");
        if !was_ready {
            assert_eq!(end_of_move(&mut source).field("state").text(), "failed");
            source.call("GET {m}1").is("x");
        }
        two.b.nodes[0].start_again();
        assert_eq!(has_moved(&two), was_ready, "{step}");
    }
}

#[test]
fn a_source_serves_nothing_of_a_slot_whose_swap_etcd_has_not_answered() {
    let mut two = Two::start(1, "");
    pause_at(&two, "ready");
    two.etcd.signal_member(0, Signal::STOP);
    let (mut source, mut target) = two.clients();
    source.call("DEBUG PAUSE-MOVE none").is("OK");
    source.call("GET {m}1").fails_with("CLUSTERDOWN");
    target.call("GET {m}1").fails_with("CLUSTERDOWN");
    source.call("GET {s}").is("nil");
    two.etcd.wipe();
    two.etcd.start_again();
    assert!(has_moved(&two));
}
