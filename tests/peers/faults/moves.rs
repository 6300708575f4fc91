//! Faults while slots move: `moonwake cluster` drains a shard and fills it again, over and over.
//!
//! Every node has clients for every object, so two writers of one slot would both hand out the same version of it.

use std::time::Duration;

use rustix::process::Signal;

use super::deployment::Deployment;
use super::history::Verdict;
use super::nemesis::{Direction, Fault, Nemesis, Others};
use super::network::Trial;
use super::node::{Node, connect};
use super::workload::{Routing, Workload, keys};
use crate::support::{Running, Workspace, wait_until};

const SHARDS: [&str; 3] = ["a", "b", "c"];
const OBJECTS: usize = 24;
/// Keys that only make a move take time.
const BALLAST: usize = 4000;

/// The shards between which slots are moving.
#[derive(Debug)]
struct Move {
    source: usize,
    target: usize,
    state: String,
}

/// Returns how many faults came while a move was under way, which is at least `faults`.
pub fn endure(trial: &Trial, faults: usize) -> (usize, Verdict) {
    let mut deployment = Deployment::start(trial, &SHARDS, 2);
    let mut client = connect(deployment.nodes[deployment.primaries()[0]].address()).unwrap();
    client.stream.get_ref().set_read_timeout(None).unwrap();
    client.pipeline((0..BALLAST).map(|n| format!("SET ballast:{n} {n}"))).iter().for_each(|reply| reply.is("OK"));
    let workload = Workload::start(&deployment.addresses(), OBJECTS, Routing::Slots, trial.seed);
    workload.wait_for_writes(20);

    let (url, mut drained) = (deployment.nodes[0].url(), None);
    let mut nemesis = Nemesis::new(&mut deployment, &workload, trial.seed);
    while nemesis.faults < faults {
        if let Some(shard) = drained.take() {
            bring_back(nemesis.deployment, shard);
        }
        run_to_its_end(&mut nemesis, faults, &format!("cluster rebalance {url}"));
        if nemesis.faults < faults {
            let shard = *drained.insert(nemesis.random.usize(..SHARDS.len()));
            run_to_its_end(&mut nemesis, faults, &format!("cluster remove-shard {url} {}", SHARDS[shard]));
        }
    }
    let faults = nemesis.faults;
    let verdict = workload.finish(&trial.folder, |object| deployment.journal(object));
    check_keys(&deployment);
    (faults, verdict)
}

/// Runs the tool until it succeeds. Each of its moves is disturbed once, until there have been enough `faults`.
fn run_to_its_end(nemesis: &mut Nemesis, faults: usize, line: &str) {
    let slot_map = |nemesis: &Nemesis| nemesis.deployment.nodes[0].ask("CLUSTER SLOTMAP").map(|map| map.text());
    let work = Workspace::new();
    nemesis.note(line);
    loop {
        let (mut tool, earlier_faults) = (work.spawn(line), nemesis.faults);
        while !tool.has_ended() {
            let (before, mut seen) = (slot_map(nemesis), None);
            wait_until("slots move", || {
                seen = move_under_way(nemesis);
                seen.is_some() || tool.has_ended()
            });
            if let Some(seen) = seen.filter(|_| nemesis.faults < faults) {
                disturb(nemesis, &seen, &mut tool);
            }
            wait_until("the move is done", || tool.has_ended() || slot_map(nemesis) != before);
        }
        let ran = tool.finish();
        nemesis.note(format_args!("the tool ends with {:?}: {}", ran.code, ran.out.lines().last().unwrap_or_default()));
        if ran.code == Some(0) {
            return;
        }
        assert!(nemesis.faults > earlier_faults, "the tool fails though nothing is wrong: {}", ran.out);
    }
}

fn move_under_way(nemesis: &Nemesis) -> Option<Move> {
    nemesis.deployment.nodes.iter().enumerate().find_map(|(at, node)| {
        let status = node.ask("CLUSTER MOVESTATUS")?;
        let state = Some(status.field("state").text()).filter(|state| state == "copying" || state == "switching")?;
        let target = SHARDS.iter().position(|name| *name == status.field("target").text())?;
        Some(Move { source: nemesis.deployment.shard_of(at), target, state })
    })
}

fn disturb(nemesis: &mut Nemesis, seen: &Move, tool: &mut Running) {
    let [Some(source), Some(target)] = [seen.source, seen.target].map(|shard| nemesis.deployment.primary(shard)) else {
        return;
    };
    // The switch is over in a moment, unless it cannot reach etcd. So half the time it is caught that way.
    let holds_switch = nemesis.random.bool();
    if holds_switch {
        nemesis.deployment.etcd.signal(Signal::STOP);
    }
    let patience =
        nemesis.workload.now() + Duration::from_millis(if holds_switch { 900 } else { nemesis.random.u64(..100) });
    let mut latest = move_under_way(nemesis);
    while latest.as_ref().is_some_and(|it| it.state == "copying") && nemesis.workload.now() < patience {
        std::thread::sleep(Duration::from_millis(5));
        latest = move_under_way(nemesis);
    }
    if let Some(latest) = latest {
        nemesis.note(format_args!("during {latest:?}"));
        let victim = if nemesis.random.bool() { source } else { target };
        match nemesis.random.u8(..14) {
            0..4 => nemesis.strike(Fault::Kill(vec![victim])),
            4 => nemesis.strike(Fault::Kill(vec![source, target])),
            5 => nemesis.strike(Fault::Freeze(victim)),
            6 => nemesis.strike(Fault::Partition(victim, Others::NodesAndEtcd, Direction::Both)),
            7 => nemesis.strike(Fault::EtcdDown(3)),
            8..10 if !tool.has_ended() => {
                nemesis.note("the tool is killed");
                nemesis.faults += 1;
                tool.stop(Signal::KILL);
            }
            _ => {
                let fault = nemesis.draw(nemesis.deployment.shard_of(victim));
                nemesis.strike(fault);
            }
        }
    }
    nemesis.deployment.etcd.signal(Signal::CONT);
    nemesis.linger();
    nemesis.mend();
}

/// A shard that was removed takes part again once it is given a slot.
fn bring_back(deployment: &Deployment, shard: usize) {
    wait_until("the shard is back", || {
        let primaries = || deployment.primaries().into_iter().map(|at| &deployment.nodes[at]);
        primaries().for_each(|node| drop(node.ask(&format!("CLUSTER MOVESLOTS {} 0", SHARDS[shard]))));
        let is_listed = |node: &Node| node.ask("CLUSTER SHARDS").is_some_and(|all| all.items().len() == SHARDS.len());
        deployment.nodes.iter().all(is_listed)
    });
}

/// Every key is held once: no move lost one, or left a copy behind.
fn check_keys(deployment: &Deployment) {
    let objects = (0..OBJECTS).filter(|object| !deployment.journal(*object).is_empty()).flat_map(keys);
    let mut expected: Vec<_> = (0..BALLAST).map(|n| format!("ballast:{n}")).chain(objects).collect();
    expected.sort();
    wait_until("the shards hold every key once", || {
        let held = deployment.primaries().into_iter().filter_map(|at| deployment.nodes[at].ask("KEYS *"));
        let mut held: Vec<_> = held.flat_map(|keys| keys.texts()).collect();
        held.sort();
        held == expected
    });
}
