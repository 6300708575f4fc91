//! The shard, its network and its clients, moved on one tick at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Planted;
use super::etcd::Etcd;
use super::node::{EtcdCall, Node, TIMEOUT};
use crate::replication::failover::machine::{Action, Duty, FromPrimary, Local, Memory, Time, ToPrimary};

const TICK: Duration = Duration::from_millis(50);
const FAULTS_END: Time = Duration::from_secs(16);
/// The longest fault is over by then.
const CALM: Time = Duration::from_secs(30);
const GIVE_UP: Time = Duration::from_secs(70);
const MOST_NODES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("node {0} answered without having every acknowledged write")]
    Loss(usize),
    #[error("epoch {0} has had two primaries")]
    EpochReused(u64),
    #[error("the shard does not become whole: {0}")]
    Stuck(String),
}

impl Violation {
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Loss(_))
    }
}

enum Message {
    FromPrimary(FromPrimary),
    ToPrimary(ToPrimary),
}

/// It is lost if the process that it was sent to has ended.
struct Packet {
    to: usize,
    run: u64,
    arrives_at: Time,
    message: Message,
}

pub struct World {
    pub random: fastrand::Rng,
    pub planted: Option<Planted>,
    pub now: Time,
    pub nodes: Vec<Node>,
    pub etcd: Etcd,
    pub etcd_down_until: Time,
    /// By sender and receiver. etcd comes after the nodes.
    pub cut_until: [[Time; MOST_NODES + 1]; MOST_NODES + 1],
    pub slow_until: [Time; MOST_NODES],
    packets: Vec<Packet>,
    pub wipes_disks: bool,
    pub has_wiped: bool,
    pub has_rebooted: bool,
    pub has_lost_etcd: bool,
    /// Clients come once the data that the shard starts from is served.
    has_clients: bool,
    pub acknowledged: Vec<u32>,
    /// The process that led in each.
    pub epochs: BTreeMap<u64, u64>,
    pub faults: usize,
    pub diary: Vec<String>,
}

impl World {
    pub fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = [1, 2, 2, 2, 3, 3, 3, MOST_NODES][random.usize(..8)];
        let mut world = Self {
            nodes: (0..count).map(|index| Node::new(index, random.u32(..), random.u32(96..=104))).collect(),
            wipes_disks: random.bool(),
            now: Time::ZERO,
            etcd: Etcd::default(),
            etcd_down_until: Time::ZERO,
            cut_until: Default::default(),
            slow_until: Default::default(),
            packets: Vec::new(),
            has_wiped: false,
            has_rebooted: false,
            has_lost_etcd: false,
            has_clients: false,
            acknowledged: Vec::new(),
            epochs: BTreeMap::new(),
            faults: 0,
            diary: Vec::new(),
            random,
            planted,
        };
        if world.random.u8(..4) == 0 {
            world.seed_data();
        }
        world
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        let (ticks_between_faults, faults_begin) = (self.random.u32(8..40), TICK * self.random.u32(..60));
        while self.now < FAULTS_END || !self.is_whole() {
            self.now += TICK;
            if (faults_begin..FAULTS_END).contains(&self.now) && self.random.u32(..ticks_between_faults) == 0 {
                self.inject_fault();
            } else if self.now > CALM && self.now.as_millis().is_multiple_of(10_000) {
                self.force_if_justified();
            }
            if self.etcd.truth.is_some() && self.random.u8(..if self.etcd.backup.is_none() { 10 } else { 200 }) == 0 {
                self.etcd.take_backup();
            }
            self.etcd.is_down = self.now < self.etcd_down_until;
            self.etcd.advance(self.now);
            let first = self.random.usize(..self.nodes.len());
            (first..self.nodes.len()).chain(0..first).try_for_each(|index| self.tick(index))?;
            if self.now > GIVE_UP {
                let describe = |node: &Node| {
                    format!("\n{:?} {:?}", node.memory, node.process.as_ref().map(|it| it.machine.report()))
                };
                return Err(Violation::Stuck(self.nodes.iter().map(describe).collect()));
            }
        }
        Ok(())
    }

    fn is_whole(&self) -> bool {
        let Some(truth) = &self.etcd.truth else { return false };
        let is_in_step = |node: &Node| {
            let is_active =
                node.process.as_ref().is_some_and(|it| it.machine.report().public.active_in == Some(truth.epoch));
            is_active && truth.has(&node.me.id) && node.data.log.starts_with(&self.acknowledged)
        };
        self.has_clients && self.nodes.iter().all(is_in_step)
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.now >= self.cut_until[from][to]
    }

    fn is_awake(&self, index: usize) -> bool {
        self.nodes[index].process.is_some() && self.now >= self.nodes[index].frozen_until
    }

    fn tick(&mut self, index: usize) -> Result<(), Violation> {
        if self.nodes[index].process.is_none() && self.now >= self.nodes[index].restarts_at {
            if self.planted == Some(Planted::ForgetsRecord) {
                self.nodes[index].memory = Memory::default();
            }
            self.nodes[index].start(self.random.u64(..), self.now, self.now + TICK * self.random.u32(..8));
        }
        if !self.is_awake(index) {
            return Ok(());
        }
        // A process that wakes may answer clients before its machine has had a step.
        self.serve_clients(index)?;
        self.replicate(index);
        self.talk_to_etcd(index);
        self.step(index)
    }

    fn step(&mut self, index: usize) -> Result<(), Violation> {
        let (now, clock, node) = (self.now, self.nodes[index].clock(self.now), &mut self.nodes[index]);
        let Some(process) = &mut node.process else { return Ok(()) };
        let local = (now >= process.loaded_at).then(|| process.look(&node.data));
        for packet in self.packets.extract_if(.., |packet| packet.to == index && packet.arrives_at <= now) {
            match (packet.message, local.as_ref().filter(|_| packet.run == process.run)) {
                (Message::FromPrimary(message), Some(local)) => process.machine.hear_primary(message, clock, local),
                (Message::ToPrimary(message), Some(local)) => process.machine.hear_replica(message, local),
                (_, None) => {}
            }
        }
        process.machine.step(clock, local.as_ref());
        if let Some(Local { role, .. }) = &local {
            if node.memory != *process.machine.memory() {
                let known = process.machine.memory().known.as_ref();
                let record = known.map(|it| (it.basis(), it.members().map(|it| it.ports.port).collect::<Vec<_>>()));
                self.diary.push(format!("{now:?}: node {index} knows {record:?}"));
                node.memory = process.machine.memory().clone();
            }
            node.has_rebooted = false;
            process.gate_replies(&node.data);
            if role != process.machine.role() && self.random.u8(..4) != 0 {
                process.take_role(&mut node.data);
            }
        }
        process.is_paused = process.machine.pauses_writes() && (process.is_paused || self.random.u8(..4) != 0);
        if let Duty::Primary(term) = process.role
            && *self.epochs.entry(term.epoch).or_insert(term.run) != term.run
        {
            return Err(Violation::EpochReused(term.epoch));
        }
        if self.random.u8(..20) == 0 {
            node.synced = node.data.clone();
        }
        let (actions, has_left) = (process.machine.take_actions(), process.is_leaving && process.machine.has_left());
        actions.into_iter().for_each(|action| self.act(index, action));
        self.nodes[index].process.take_if(|_| has_left);
        Ok(())
    }

    fn pulse_target(&self, index: usize) -> Option<usize> {
        Some(self.nodes[index].process.as_ref()?.machine.pulse_target()?.ports.port.into())
    }

    fn act(&mut self, from: usize, action: Action) {
        let (addressee, message) = match action {
            Action::Etcd(swap) => {
                return self.nodes[from].process.iter_mut().for_each(|it| it.call = Some(EtcdCall::Sent(swap.clone())));
            }
            Action::TellPrimary(message) => {
                let Some(to) = self.pulse_target(from) else { return };
                return self.send(from, to, Message::ToPrimary(message));
            }
            Action::Broadcast(message) => (None, message),
            Action::Tell(id, message) => (Some(id), message),
            Action::Refuse(_) => return,
        };
        for to in 0..self.nodes.len() {
            if self.pulse_target(to) == Some(from) && addressee.as_ref().is_none_or(|id| *id == self.nodes[to].me.id) {
                self.send(from, to, Message::FromPrimary(message.clone()));
            }
        }
    }

    /// What is sent into a partition is lost, or arrives when that heals.
    fn send(&mut self, from: usize, to: usize, message: Message) {
        let Some(run) = self.nodes[to].process.as_ref().map(|process| process.run) else { return };
        let is_slow = self.now < self.slow_until[from].max(self.slow_until[to]);
        let arrives_at =
            self.now.max(self.cut_until[from][to]) + TICK * self.random.u32(..if is_slow { 30 } else { 1 });
        if self.reaches(from, to) || self.random.bool() {
            self.packets.push(Packet { to, run, arrives_at, message });
        }
    }

    fn talk_to_etcd(&mut self, index: usize) {
        let (now, etcd_index) = (self.now, self.nodes.len());
        let (sends, hears) = (self.reaches(index, etcd_index) && !self.etcd.is_down, self.reaches(etcd_index, index));
        let (clock, node) = (self.nodes[index].clock(now), &mut self.nodes[index]);
        let Some(process) = &mut node.process else { return };
        let delay = TICK * self.random.u32(..if now < self.slow_until[index] { 20 } else { 1 });
        if sends && process.machine.may_report() && self.random.bool() {
            self.etcd.put_report(process.machine.report(), now);
        }
        if sends && hears && std::mem::replace(&mut process.seen_changes, self.etcd.changes) != self.etcd.changes {
            process.machine.want_reading();
        }
        let read = |etcd: &Etcd| {
            let mut reading = etcd.read();
            reading.is_restored &= self.planted != Some(Planted::OverlooksRestore);
            reading
        };
        let failure = || EtcdCall::Answered(now + TIMEOUT / 2, Err("timed out".into()));
        process.call = match process.call.take() {
            Some(EtcdCall::Sent(_) | EtcdCall::Swapping(_)) if !(sends && hears) => Some(failure()),
            Some(EtcdCall::Sent(swap)) => {
                let reading = read(&self.etcd);
                match swap.filter(|it| (&it.old, it.is_restored) == (&reading.record, reading.is_restored)) {
                    Some(swap) if now < FAULTS_END && self.random.u8(..10) == 0 => {
                        self.etcd.in_flight.push((now + TICK * self.random.u32(..120), swap));
                        Some(failure())
                    }
                    Some(swap) => {
                        self.etcd.in_flight.push((now + delay, swap));
                        Some(EtcdCall::Swapping(now + delay + TICK))
                    }
                    None => Some(EtcdCall::Answered(now + delay, Ok(reading))),
                }
            }
            Some(EtcdCall::Swapping(at)) if now >= at => Some(EtcdCall::Answered(now + delay, Ok(read(&self.etcd)))),
            call => call,
        };
        if let Some(EtcdCall::Answered(_, outcome)) =
            process.call.take_if(|call| matches!(call, EtcdCall::Answered(at, _) if now >= *at))
        {
            process.machine.hear_etcd(outcome, clock);
        }
    }

    /// The stream comes from the primary, and then an ACK goes back. Either may be held up.
    fn replicate(&mut self, index: usize) {
        let Some(Duty::Replica(term, primary)) = self.nodes[index].process.as_ref().map(|it| &it.role) else { return };
        let (term, from) = (*term, usize::from(primary.ports.port));
        let is_slow = self.now < self.slow_until[from].max(self.slow_until[index]);
        let passes = !is_slow || self.random.u8(..10) == 0;
        let (comes, returns) = (self.is_awake(from) && self.reaches(from, index), self.reaches(index, from));
        let Ok([replica, primary]) = self.nodes.get_disjoint_mut([index, from]) else { return };
        let Some(own) = &mut replica.process else { return };
        let Some(theirs) = primary.process.as_mut().filter(|it| it.role == Duty::Primary(term)) else {
            return own.link = None;
        };
        if own.link.is_none() && comes && returns && passes {
            let (ours, offer) = (&mut replica.data, &primary.data);
            if ours.is_placed && ours.end() <= offer.end() && offer.history.includes(ours.history.id(), ours.end()) {
                assert!(offer.log.starts_with(&ours.log), "a partial resync of other data");
                ours.history = offer.history.clone();
            } else {
                (replica.data, replica.synced) = (offer.clone(), offer.clone());
            }
            own.link = Some(theirs.run);
        }
        if own.link.is_some() && comes && passes {
            replica.data.log.extend_from_slice(&primary.data.log[replica.data.log.len()..]);
        }
        if own.link.is_some() && returns && passes {
            match theirs.acks.iter_mut().find(|(id, _)| *id == replica.me.id) {
                Some((_, offset)) => *offset = replica.data.end(),
                None => theirs.acks.push((replica.me.id.clone(), replica.data.end())),
            }
        }
    }

    fn serve_clients(&mut self, index: usize) -> Result<(), Violation> {
        let (clock, Node { process, data, .. }) = (self.nodes[index].clock(self.now), &mut self.nodes[index]);
        let Some(process) = process else { return Ok(()) };
        process.count_acks();
        let Some(licence) = &process.licence else { return Ok(()) };
        let has_lease = clock < licence.serves_until || self.planted == Some(Planted::IgnoresLease);
        self.has_clients |= has_lease && data.log.starts_with(&self.acknowledged);
        if !self.has_clients {
            return Ok(());
        }
        let is_confirmed = |end| process.unconfirmed > end || self.planted == Some(Planted::RepliesBeforeConfirmation);
        // A read is made now, and so must see every write that has been acknowledged anywhere.
        let read = Some(data.end()).filter(|end| has_lease && is_confirmed(*end));
        // A write is safe without a lease, so it is checked without.
        let written = process.waiting.iter().copied().filter(|end| is_confirmed(*end)).max();
        if let Some(end) = read.max(written) {
            let shown = &data.log[..end as usize];
            if !(shown.starts_with(&self.acknowledged) || read.is_none() && self.acknowledged.starts_with(shown)) {
                return Err(Violation::Loss(index));
            }
            self.acknowledged.extend_from_slice(shown.get(self.acknowledged.len()..).unwrap_or_default());
            process.waiting.retain(|waiting| *waiting > end);
        }
        if clock < licence.holds_until && !process.is_paused && self.random.bool() {
            data.log.push(self.random.u32(..));
            process.waiting.push(data.end());
            process.has_served_writes = true;
        }
        Ok(())
    }
}
