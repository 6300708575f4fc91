//! Real servers and a real etcd under faults, with the clients' history checked for linearizability.
//!
//! The ignored tests are the long modes, which `README.md` here describes.

mod chain;
mod deployment;
mod etcd;
mod history;
mod moves;
mod nemesis;
mod network;
mod node;
mod sentinel;
mod workload;

use std::ops::Range;
use std::time::Duration;

use self::deployment::Deployment;
use self::history::Verdict;
use self::nemesis::{Direction, Fault, Nemesis, Others};
use self::network::{Trial, isolate};
use self::workload::{Routing, Workload};
use crate::support::wait_until;

const OBJECTS: usize = 4;
/// How long the partition lasts that both moonwake and Redis are put through.
const PRIMARY_CUT_OFF: Duration = Duration::from_secs(10);

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// The seeds of a long run, and how many faults each is to bring.
fn long_run(default_faults: u64) -> (Range<u64>, usize) {
    let first = setting("MOONWAKE_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let clusters = setting("MOONWAKE_CLUSTERS").unwrap_or(4);
    (first..first + clusters, setting("MOONWAKE_FAULTS").unwrap_or(default_faults).div_ceil(clusters) as usize)
}

/// Runs the workload on a shard of three while `plot` brings faults. Returns their number too.
fn endure(trial: &Trial, plot: impl FnOnce(&mut Nemesis)) -> (usize, Verdict) {
    let mut deployment = Deployment::start(trial, &["main"], 3);
    let workload = Workload::start(&deployment.addresses(), OBJECTS, Routing::Role, trial.seed);
    workload.wait_for_writes(20);
    let mut nemesis = Nemesis::new(&mut deployment, &workload, trial.seed);
    plot(&mut nemesis);
    (nemesis.faults, workload.finish(&trial.folder, |object| deployment.journal(object)))
}

#[track_caller]
fn assert_sound((faults, verdict): (usize, Verdict)) -> String {
    assert!(verdict.is_sound(), "{verdict}");
    format!("{faults} faults; {verdict}")
}

/// Strikes the primary, and mends once another node has taken writes.
fn depose(nemesis: &mut Nemesis, fault: impl Fn(usize) -> Fault) {
    let old = nemesis.deployment.primaries()[0];
    nemesis.strike(fault(old));
    wait_until("another node is promoted", || {
        let mut others = nemesis.deployment.nodes.iter().enumerate().filter(|(at, _)| *at != old);
        others.any(|(_, node)| node.info("role").is_some_and(|role| role == "master"))
    });
    nemesis.workload.wait_for_writes(20);
    nemesis.mend();
}

fn cut_off(primary: usize) -> Fault {
    Fault::Partition(primary, Others::NodesAndEtcd, Direction::Both)
}

#[test]
fn a_few_faults_lose_nothing() {
    isolate("a_few_faults_lose_nothing", [1], |trial| {
        assert_sound(endure(trial, |nemesis| {
            depose(nemesis, cut_off);
            depose(nemesis, Fault::Freeze);
            let primary = nemesis.deployment.primaries()[0];
            nemesis.strike(Fault::PowerCut(primary));
            nemesis.strike(Fault::Wipe((primary + 1) % 3));
            nemesis.mend();
        }))
    });
}

#[test]
fn replying_before_confirmation_is_caught() {
    isolate("replying_before_confirmation_is_caught", [1], |trial| {
        let (_, verdict) = endure(trial, |nemesis| {
            let primary = &nemesis.deployment.nodes[nemesis.deployment.primaries()[0]];
            wait_until("the fault is planted", || primary.ask("DEBUG SKIP-CONFIRMATION 1").is_some());
            depose(nemesis, cut_off);
        });
        assert!(!verdict.lost.is_empty(), "{verdict}");
        assert!(verdict.anomalies.iter().any(|anomaly| anomaly.ends_with("not linearizable")), "{verdict}");
        verdict.to_string()
    });
}

#[test]
#[ignore = "takes minutes"]
fn many_faults_lose_nothing() {
    let (seeds, faults) = long_run(200);
    isolate("many_faults_lose_nothing", seeds, |trial| {
        assert_sound(endure(trial, |nemesis| {
            while nemesis.faults < faults {
                nemesis.random_round();
            }
        }))
    });
}

#[test]
#[ignore = "a comparison, which says nothing new of moonwake"]
fn the_same_partition_with_sentinel() {
    let [ours, theirs] = [1, 2];
    isolate("the_same_partition_with_sentinel", [ours, theirs], |trial| {
        if trial.seed == theirs {
            let verdict = sentinel::cut_off_the_primary(trial);
            assert!(!verdict.is_sound(), "{verdict}");
            return format!("Redis with Sentinel: {verdict}");
        }
        let outcome = endure(trial, |nemesis| {
            nemesis.strike(cut_off(nemesis.deployment.primaries()[0]));
            std::thread::sleep(PRIMARY_CUT_OFF);
            nemesis.mend();
        });
        format!("moonwake: {}", assert_sound(outcome))
    });
}

#[test]
fn a_few_faults_during_moves_lose_nothing() {
    isolate("a_few_faults_during_moves_lose_nothing", [1], |trial| assert_sound(moves::endure(trial, 2)));
}

#[test]
#[ignore = "takes minutes"]
fn many_faults_during_moves_lose_nothing() {
    let (seeds, faults) = long_run(100);
    isolate("many_faults_during_moves_lose_nothing", seeds, |trial| assert_sound(moves::endure(trial, faults)));
}
