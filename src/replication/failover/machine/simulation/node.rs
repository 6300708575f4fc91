//! A server around its machine: a log of numbered writes, a disk, and the gate that its replies pass.

use std::time::Duration;

use crate::cluster::{Ports, ShardMember};
use crate::replication::failover::machine::{
    DataHeld, Duty, Licence, Local, Machine, Memory, Reading, RecordSwap, Time,
};
use crate::replication::{History, ReplicationId};

pub const TIMEOUT: Duration = Duration::from_secs(2);

/// An offset is a number of writes.
#[derive(Clone)]
pub struct Data {
    pub history: History,
    pub log: Vec<u32>,
    pub is_placed: bool,
}

impl Data {
    pub fn blank() -> Self {
        Self { history: History::new(ReplicationId::random()), log: Vec::new(), is_placed: false }
    }

    pub fn end(&self) -> u64 {
        self.log.len() as u64
    }
}

pub enum EtcdCall {
    Sent(Option<Box<RecordSwap>>),
    /// It reads then.
    Swapping(Time),
    Answered(Time, Result<Reading, String>),
}

pub struct Process {
    pub machine: Machine,
    pub run: u64,
    /// Taken some time after the machine asks for it.
    pub role: Duty,
    pub is_paused: bool,
    pub has_served_writes: bool,
    pub loaded_at: Time,
    pub is_leaving: bool,
    pub call: Option<EtcdCall>,
    pub seen_changes: u64,
    /// The process that it has resynced with.
    pub link: Option<u64>,
    pub acks: Vec<(String, u64)>,
    pub licence: Option<Licence>,
    /// The first offset that is not confirmed.
    pub unconfirmed: u64,
    /// Where the writes end that clients wait for.
    pub waiting: Vec<u64>,
}

pub struct Node {
    pub me: ShardMember,
    pub data: Data,
    /// What a power cut would leave.
    pub synced: Data,
    pub memory: Memory,
    pub has_rebooted: bool,
    pub process: Option<Process>,
    pub frozen_until: Time,
    pub restarts_at: Time,
    /// How fast its clock runs, in hundredths.
    pub pace: u32,
}

impl Node {
    pub fn new(index: usize, id: u32, pace: u32) -> Self {
        let ports = Ports { port: index as u16, tls_port: None };
        Self {
            me: ShardMember { id: id.to_string(), host: String::new(), ports, is_hidden: false, offset: 0 },
            data: Data::blank(),
            synced: Data::blank(),
            memory: Memory::default(),
            has_rebooted: false,
            process: None,
            frozen_until: Time::ZERO,
            restarts_at: Time::ZERO,
            pace,
        }
    }

    pub fn clock(&self, now: Time) -> Time {
        now * self.pace / 100
    }

    pub fn start(&mut self, run: u64, now: Time, loaded_at: Time) {
        let mut machine = Machine::new(self.me.clone(), run, TIMEOUT, self.memory.clone(), self.clock(now));
        if self.has_rebooted {
            machine.distrust_data();
        }
        self.process = Some(Process {
            role: Duty::Unassigned,
            is_paused: false,
            has_served_writes: false,
            is_leaving: false,
            call: None,
            seen_changes: 0,
            link: None,
            acks: Vec::new(),
            licence: None,
            unconfirmed: 0,
            waiting: Vec::new(),
            machine,
            run,
            loaded_at,
        });
    }
}

impl Process {
    pub fn look(&self, data: &Data) -> Local {
        let (history, offset) = (data.history.clone(), data.end());
        Local {
            holding: DataHeld {
                history,
                offset,
                last_write: offset,
                is_empty: offset == 0,
                is_unplaced: !data.is_placed,
            },
            role: self.role.clone(),
            is_linked: self.link.is_some(),
            follows_outsider: false,
            logged: offset,
            acks: self.acks.clone(),
            is_paused: self.is_paused,
            is_stuck: false,
            has_served_writes: self.has_served_writes,
            priority: 100,
        }
    }

    pub fn take_role(&mut self, data: &mut Data) {
        self.role = self.machine.role().clone();
        (self.link, self.licence, self.unconfirmed, self.has_served_writes) = (None, None, 0, false);
        self.acks.clear();
        self.waiting.clear();
        if let Duty::Primary(_) = self.role {
            (data.history, data.is_placed) = (data.history.fork(data.end()), true);
        }
    }

    pub fn gate_replies(&mut self, data: &Data) {
        let licence = self.machine.licence().filter(|_| self.role == *self.machine.role());
        if licence.map(|it| &it.required) != self.licence.as_ref().map(|it| &it.required) {
            self.unconfirmed = self.unconfirmed.min(data.end() + 1);
        }
        self.licence = licence.cloned();
    }

    pub fn count_acks(&mut self) {
        let ack_of = |id: &String| self.acks.iter().find(|(node, _)| node == id).map_or(0, |(_, offset)| offset + 1);
        let least = self.licence.as_ref().map_or(0, |it| it.required.iter().map(ack_of).min().unwrap_or(u64::MAX));
        self.unconfirmed = self.unconfirmed.max(least);
    }
}
