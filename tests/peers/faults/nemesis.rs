//! The faults, drawn from a seed. A round starts from whole shards, brings one or two faults, and then mends them.

use std::time::{Duration, Instant};

use super::deployment::Deployment;
use super::network::Host;
use super::workload::Workload;
use crate::support::{Workspace, wait_until};

/// How long a shard is given to mend itself, where it may need an operator.
const OPERATORS_DELAY: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Both,
    /// The node hears nothing.
    Inbound,
    /// The node is not heard.
    Outbound,
}

/// Whom a node is cut off from.
#[derive(Clone, Copy, Debug)]
pub enum Others {
    Node(usize),
    Nodes,
    Etcd,
    NodesAndEtcd,
    Clients,
    All,
}

/// Numbers are places in the deployment's list of nodes.
#[derive(Clone, Debug)]
pub enum Fault {
    Kill(Vec<usize>),
    Terminate(usize),
    Freeze(usize),
    /// `moonwake failover`, aimed at this node.
    HandOver(usize),
    Partition(usize, Others, Direction),
    Wipe(usize),
    PowerCut(usize),
    /// This many members are killed.
    EtcdDown(usize),
    EtcdWiped,
    EtcdRestored,
}

pub fn partition(host: Host, others: &[Host], direction: Direction) {
    if direction != Direction::Outbound {
        host.ignore(others);
    }
    if direction != Direction::Inbound {
        others.iter().for_each(|other| other.ignore(&[host]));
    }
}

pub struct Nemesis<'a> {
    pub deployment: &'a mut Deployment,
    pub workload: &'a Workload,
    pub random: fastrand::Rng,
    /// How many faults it has brought.
    pub faults: usize,
    /// The nodes that have lost data in this round.
    harmed: Vec<usize>,
    wiped: Vec<usize>,
    has_struck_nodes: bool,
    has_etcd_lost_writes: bool,
    round_start: Duration,
}

impl<'a> Nemesis<'a> {
    pub fn new(deployment: &'a mut Deployment, workload: &'a Workload, seed: u64) -> Self {
        deployment.etcd.back_up();
        let (random, round_start) = (fastrand::Rng::with_seed(seed), workload.now());
        let (harmed, wiped, has_struck_nodes, has_etcd_lost_writes) = Default::default();
        Self {
            deployment,
            workload,
            random,
            faults: 0,
            harmed,
            wiped,
            has_struck_nodes,
            has_etcd_lost_writes,
            round_start,
        }
    }

    pub fn note(&self, event: impl std::fmt::Display) {
        println!("{} {:8.3} {event}", jiff::Timestamp::now().strftime("%T%.3f"), self.workload.now().as_secs_f64());
    }

    pub fn random_round(&mut self) {
        for _ in 0..self.random.usize(1..=2) {
            let fault = self.draw(0);
            self.strike(fault);
            self.linger();
        }
        self.mend();
    }

    /// A fault for this shard. Its primary is the victim more often than not.
    pub fn draw(&mut self, shard: usize) -> Fault {
        let (members, random) = (self.deployment.members(shard), &mut self.random);
        let (any, aims_at_primary) = (random.usize(members.clone()), random.bool());
        let victim = self.deployment.primary(shard).filter(|_| aims_at_primary).unwrap_or(any);
        let another = members.start + (victim - members.start + random.usize(1..members.len())) % members.len();
        let direction = random.choice([Direction::Both, Direction::Inbound, Direction::Outbound]).unwrap();
        match random.u8(..24) {
            0..2 => Fault::Kill(vec![victim]),
            2 => Fault::Kill(vec![victim, another]),
            3 => Fault::Kill(members.collect()),
            4 => Fault::Terminate(victim),
            5..8 => Fault::Freeze(victim),
            8 => Fault::HandOver(victim),
            9 => Fault::Partition(victim, Others::Node(another), direction),
            10 => Fault::Partition(victim, Others::Nodes, direction),
            11 => Fault::Partition(victim, Others::Etcd, direction),
            12..14 => Fault::Partition(victim, Others::NodesAndEtcd, direction),
            14 => Fault::Partition(victim, Others::Clients, direction),
            15 => Fault::Partition(victim, Others::All, direction),
            16..18 => Fault::Wipe(victim),
            18..20 => Fault::PowerCut(victim),
            20..22 => Fault::EtcdDown(random.usize(1..=3)),
            22 => Fault::EtcdWiped,
            _ => Fault::EtcdRestored,
        }
    }

    /// Lets the faults last: for no time, or for less than, about, or more than it takes to notice them.
    pub fn linger(&mut self) {
        let millis = self.random.choice([0, 200, 900, 2000, 3500, 5000]).unwrap();
        std::thread::sleep(Duration::from_millis(millis + self.random.u64(..=millis / 3)));
    }

    pub fn strike(&mut self, fault: Fault) {
        self.note(format_args!("{fault:?}"));
        self.faults += 1;
        let Deployment { etcd, nodes, .. } = &mut *self.deployment;
        match fault {
            Fault::Kill(ref victims) => victims.iter().for_each(|victim| nodes[*victim].kill()),
            Fault::Terminate(victim) => nodes[victim].terminate(),
            Fault::Freeze(victim) => nodes[victim].freeze(),
            Fault::HandOver(victim) => {
                let ran = Workspace::new().run(format!("failover {}", nodes[victim].url()));
                self.note(format_args!("  {}{}", ran.out.trim(), ran.err.trim()));
            }
            Fault::Partition(victim, others, direction) => {
                let host = nodes[victim].host;
                let peers: Vec<_> = nodes.iter().map(|node| node.host).filter(|other| *other != host).collect();
                let others = match others {
                    Others::Node(other) => vec![nodes[other].host],
                    Others::Nodes => peers,
                    Others::Etcd => etcd.hosts.into(),
                    Others::NodesAndEtcd => [&peers[..], &etcd.hosts].concat(),
                    Others::Clients => vec![Host::CLIENTS],
                    Others::All => [&peers[..], &etcd.hosts, &[Host::CLIENTS]].concat(),
                };
                partition(host, &others, direction);
            }
            Fault::Wipe(victim) | Fault::PowerCut(victim) => self.harm(victim, matches!(fault, Fault::Wipe(_))),
            Fault::EtcdDown(count) => {
                let first = self.random.usize(..3);
                (first..first + count).for_each(|member| etcd.kill(member % 3));
            }
            Fault::EtcdWiped | Fault::EtcdRestored => {
                self.has_etcd_lost_writes = true;
                if matches!(fault, Fault::EtcdWiped) {
                    etcd.wipe()
                } else {
                    etcd.restore()
                }
                if self.random.bool() {
                    etcd.start_members();
                }
            }
        }
        self.has_struck_nodes |= !matches!(fault, Fault::EtcdDown(_) | Fault::EtcdWiped | Fault::EtcdRestored);
    }

    /// Kills a node and takes data from it, unless that would leave no in-sync member with all of its own.
    fn harm(&mut self, victim: usize, is_wipe: bool) {
        self.deployment.nodes[victim].kill();
        self.harmed.push(victim);
        if self.has_struck_nodes && self.deployment.in_sync_with(victim).iter().all(|node| self.harmed.contains(node)) {
            return self.note("  only killed: it may be the last in-sync member");
        }
        let node = &mut self.deployment.nodes[victim];
        if is_wipe {
            node.wipe();
            self.wiped.push(victim);
        } else {
            let lost = node.cut_power(self.random.f64() / 2.0);
            self.note(format_args!("  {lost} bytes of its log are lost"));
        }
    }

    /// Nobody can know whether a wiped member took over in what etcd has lost, so an operator has to decide.
    fn force_if_needed(&mut self) {
        self.deployment.etcd.wait_until_healthy();
        let started = Instant::now();
        wait_until("it is time to look", || self.deployment.is_whole() || started.elapsed() > OPERATORS_DELAY);
        for node in self.wiped.iter().map(|at| &self.deployment.nodes[*at]) {
            if node.info("shard_no_primary_reason").is_some_and(|reason| reason.starts_with("etcd has lost writes")) {
                let ran = Workspace::new().run(format!("failover --force {}", node.url()));
                self.note(format_args!("  {}{}", ran.out.trim(), ran.err.trim()));
            }
        }
    }

    /// Ends every fault, and waits until the shards are whole and take writes.
    pub fn mend(&mut self) {
        self.note("mending");
        self.deployment.revive();
        if std::mem::take(&mut self.has_etcd_lost_writes) && !self.wiped.is_empty() {
            self.force_if_needed();
        }
        self.wiped.clear();
        self.deployment.wait_until_whole();
        self.workload.wait_for_writes(5);
        let pause = self.workload.longest_pause_since(self.round_start);
        self.note(format_args!(
            "whole, with primaries {:?}; writes paused for {pause:.1?}",
            self.deployment.primaries()
        ));
        if self.random.u8(..5) == 0 {
            self.deployment.etcd.back_up();
        }
        (self.harmed, self.has_struck_nodes, self.round_start) = (Vec::new(), false, self.workload.now());
    }
}
