//! One server's decisions about failover, as a state machine with no I/O and no clock of its own.
//!
//! Two invariants keep every acknowledged write:
//!
//! 1. A reply waits for every server that is in the record's in-sync set, or might be. So each member has every
//!    acknowledged write, unless its machine has restarted, which it knows.
//! 2. Only a member becomes the primary, by a compare-and-swap of the record. The old primary then needs either that
//!    member's confirmation or a swap of its own, and gets neither.
//!
//! Reads rest on a lease: each member promises, in its echo of the primary's beat, not to lead for `failover-timeout`.
//! So a primary whose set is whole needs no etcd, and etcd holds no lease that matters.
//!
//! When etcd has lost writes, the record is put back from memory and marked as in doubt. Any later record would have
//! been written by one of its members, so the doubt ends once all of them have been heard.

mod election;
mod follow;
mod handover;
mod lead;
mod peer;
mod records;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub use self::election::FORCE;
use self::follow::Following;
use self::lead::Lead;
pub use self::records::{DataHeld, FromPrimary, FullRecord, FullReport, Memory, Reading, RecordSwap, Term, ToPrimary};
use crate::cluster::ShardMember;
use crate::cluster::coordinator::NodeReport;

/// Since any fixed moment, on a clock that goes on while the process or the machine is suspended.
pub type Time = Duration;

/// What the replication around the machine is to do, or does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Duty {
    /// What the settings say: it follows a server outside the shard, or none.
    #[default]
    Unassigned,
    /// It follows nobody and takes no writes.
    Standby,
    Replica(Term, ShardMember),
    Primary(Term),
}

/// The state of the server, as of one step.
pub struct Local {
    pub holding: DataHeld,
    pub role: Duty,
    /// It has resynced with the primary of its role.
    pub is_linked: bool,
    pub follows_outsider: bool,
    /// How much of the stream is in the log, and so on its way to the replicas.
    pub logged: u64,
    /// What each replica has confirmed, by node id.
    pub acks: Vec<(String, u64)>,
    /// Writes are paused as the machine asked, and `holding` is from after that.
    pub is_paused: bool,
    pub is_stuck: bool,
    pub has_served_writes: bool,
    pub priority: u32,
}

impl Local {
    fn ack_of(&self, id: &str) -> Option<u64> {
        self.acks.iter().filter(|(node, _)| node == id).map(|(_, offset)| *offset).max()
    }
}

#[derive(Clone, Debug)]
pub enum OperatorRequest {
    /// To the node with this id, or to any.
    HandOver(Option<String>),
    /// Lead, whatever is lost. An epoch that may have been used is passed over by starting from this one.
    Force { unused_epoch: u64 },
}

#[derive(Debug)]
pub enum Action {
    /// Do the swap, if any, and then give [`Machine::hear_etcd`] a reading. There is one at a time.
    Etcd(Option<Box<RecordSwap>>),
    Broadcast(FromPrimary),
    Tell(String, FromPrimary),
    TellPrimary(ToPrimary),
    /// The latest request has failed.
    Refuse(String),
}

/// When the primary's replies may leave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Licence {
    /// The nodes that must confirm.
    pub required: Vec<String>,
    pub serves_until: Time,
    /// Until then a reply may wait for `serves_until` to move on. Afterwards it fails.
    pub holds_until: Time,
}

/// What is known of etcd.
#[derive(Default)]
struct Contact {
    reading: Option<Reading>,
    error: Option<String>,
    is_busy: bool,
    wants_reading: bool,
    /// The reading under way was asked for after the latest wish for one.
    is_current: bool,
    asked_at: Time,
    /// After an outage, those who know more get some time to say so.
    trusted_from: Time,
}

pub struct Machine {
    me: ShardMember,
    run: u64,
    timeout: Duration,
    random: fastrand::Rng,
    now: Time,
    memory: Memory,
    contact: Contact,
    following: Following,
    lead: Option<Lead>,
    role: Duty,
    report: FullReport,
    is_leaving: bool,
    forced_epoch: Option<u64>,
    actions: Vec<Action>,
}

impl Machine {
    /// `run` is random, and names this process.
    pub fn new(me: ShardMember, run: u64, timeout: Duration, memory: Memory, now: Time) -> Self {
        let public = NodeReport { node: me.clone(), active_in: None, trouble: None };
        Self {
            random: fastrand::Rng::with_seed(run),
            contact: Contact { wants_reading: true, ..Contact::default() },
            following: Following::new(now, timeout),
            lead: None,
            role: if memory.known.is_some() { Duty::Standby } else { Duty::Unassigned },
            report: FullReport { public, run, ballot: None },
            is_leaving: false,
            forced_epoch: None,
            actions: Vec::new(),
            me,
            run,
            timeout,
            now,
            memory,
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn role(&self) -> &Duty {
        &self.role
    }

    pub fn report(&self) -> &FullReport {
        &self.report
    }

    /// Whether the report may be written: not over that of another server with the same id.
    pub fn may_report(&self) -> bool {
        self.contact.reading.is_some() && self.twin().is_none()
    }

    pub fn licence(&self) -> Option<&Licence> {
        self.lead.as_ref().map(|lead| &lead.licence)
    }

    pub fn pauses_writes(&self) -> bool {
        self.lead.as_ref().is_some_and(Lead::pauses_writes)
    }

    pub fn etcd_error(&self) -> Option<&str> {
        self.contact.error.as_deref()
    }

    /// The record that etcd has, or else the one that it had.
    pub fn record(&self) -> Option<&FullRecord> {
        self.foreign_record().or(self.memory.known.as_ref())
    }

    /// Save [`Machine::memory`] and apply [`Machine::licence`] first.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// The restart may have cost writes that this server had confirmed.
    pub fn distrust_data(&mut self) {
        self.memory.is_intact = false;
    }

    /// Something in etcd may have changed.
    pub fn want_reading(&mut self) {
        (self.contact.wants_reading, self.contact.is_current) = (true, false);
    }

    pub fn hear_etcd(&mut self, outcome: Result<Reading, String>, now: Time) {
        self.contact.is_busy = false;
        let reading = match outcome {
            Ok(reading) => reading,
            Err(error) => return self.contact.error = Some(error),
        };
        if self.contact.error.take().is_some() {
            self.contact.trusted_from = now + self.timeout / 4;
        }
        let is_later = |record: &&FullRecord| match &self.memory.known {
            Some(known) if known.lineage == record.lineage => !is_behind(record, known),
            known => record.run == self.run && known.as_ref().is_none_or(|known| known.epoch < record.epoch),
        };
        if let Some(record) = reading.record.as_ref().filter(is_later) {
            self.adopt(record.clone(), now);
        }
        self.contact.reading = Some(reading);
    }

    pub fn request(&mut self, request: OperatorRequest) {
        match request {
            OperatorRequest::Force { unused_epoch } => self.forced_epoch = Some(unused_epoch),
            OperatorRequest::HandOver(target) if self.lead.is_some() => self.begin_handover(target),
            OperatorRequest::HandOver(target) if self.hears_primary() => {
                self.actions.push(Action::TellPrimary(ToPrimary::HandOver(target)));
            }
            OperatorRequest::HandOver(_) => {
                let trouble = self.report.public.trouble.as_deref().unwrap_or_default();
                self.actions.push(Action::Refuse(format!("there is no primary to hand over: {trouble}")));
            }
        }
    }

    /// A server that is about to stop hands over, or leaves the in-sync set.
    pub fn set_leaving(&mut self, is_leaving: bool) {
        if !std::mem::replace(&mut self.is_leaving, is_leaving) && is_leaving {
            if self.lead.is_some() { self.begin_handover(None) } else { self.echo_again() }
        }
    }

    /// Whether stopping now would hold up nobody for longer than need be.
    pub fn has_left(&self) -> bool {
        let is_member = self.memory.known.as_ref().is_some_and(|known| known.has(&self.me.id));
        match &self.lead {
            Some(lead) => !lead.pauses_writes(),
            None => !is_member || !(self.hears_primary() || self.expects_primary()) || self.contact.error.is_some(),
        }
    }

    /// Decides. Call it after every input, and several times in a tenth of the timeout. `None` is for while the data
    /// loads.
    pub fn step(&mut self, now: Time, local: Option<&Local>) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        self.repair();
        let standing = match (local, self.twin()) {
            (None, _) => Err("the data is loading".into()),
            (_, Some(twin)) => Err(format!(
                "the server at {} has the same node id: delete node.cbor in the directory that is a copy",
                twin.address()
            )),
            (Some(local), None) => self.take_part(local, elapsed),
        };
        self.report.public.active_in = standing.as_ref().ok().copied();
        self.report.public.trouble = standing.err();
        // News of changes may be stuck at a member of etcd that hangs, so it is not relied on in trouble.
        let is_due = match (&self.contact.error, &self.report.public.trouble) {
            (Some(_), _) => self.is_etcd_due(),
            (None, Some(_)) => now >= self.contact.asked_at + self.timeout / 2,
            (None, None) => false,
        };
        if !self.contact.is_busy && (self.contact.wants_reading || is_due) {
            self.ask_etcd(None);
        }
    }

    /// Gives the epoch in which this server is active, or why it has no primary.
    fn take_part(&mut self, local: &Local, elapsed: Duration) -> Result<u64, String> {
        self.report.ballot = None;
        if self.foreign_record().is_some() {
            self.step_down(None);
        }
        self.force(local);
        self.take_office(local);
        if self.lead.is_some() { self.step_as_primary(local, elapsed) } else { self.step_as_replica(local) }
    }

    /// The record in etcd, if it is of another lineage than this server's data.
    fn foreign_record(&self) -> Option<&FullRecord> {
        let (reading, known) = (self.contact.reading.as_ref()?, self.memory.known.as_ref());
        let is_from_the_past = |record: &FullRecord, known: &FullRecord| {
            known.epoch > record.epoch && (reading.is_restored || known.lineage.founding == record.lineage.founding)
        };
        let is_foreign =
            |record: &&FullRecord| known.is_none_or(|it| it.lineage != record.lineage && !is_from_the_past(record, it));
        reading.record.as_ref().filter(is_foreign)
    }

    fn twin(&self) -> Option<&ShardMember> {
        let mut others = self.contact.reading.as_ref()?.reports.iter().filter(|report| report.run != self.run);
        let twin = others.find(|it| it.public.node.id == self.me.id && !it.public.node.is_at(&self.me));
        twin.filter(|_| self.lead.is_none()).map(|report| &report.public.node)
    }

    fn adopt(&mut self, record: FullRecord, now: Time) {
        let known = self.memory.known.as_ref();
        if known.map(FullRecord::term) != Some(record.term()) {
            self.following.begin_term(now, self.timeout);
            self.step_down(Some(record.term()));
            self.forced_epoch = None;
            // An old primary that wakes would send it writes that the new one lacks, and so cost it a full sync.
            if matches!(self.role, Duty::Replica(..)) && record.run != self.run {
                self.role = Duty::Standby;
            }
        }
        let known = self.memory.known.as_ref();
        if known.map(|known| (known.term(), known.version)) != Some((record.term(), record.version)) {
            self.memory.invited.clear();
        }
        self.memory.known = Some(record);
    }

    /// Whether etcd has lost the record, or may have lost a later one.
    fn needs_repair(&self) -> bool {
        let (Some(reading), Some(known)) = (&self.contact.reading, &self.memory.known) else { return false };
        self.foreign_record().is_none()
            && (reading.is_restored || reading.record.as_ref().is_none_or(|record| is_behind(record, known)))
    }

    fn repair(&mut self) {
        if let Some(known) = self.memory.known.as_ref().filter(|_| self.needs_repair()) {
            let doubted = FullRecord { doubt: Some(self.random.u64(..)), ..known.clone() };
            self.swap(doubted);
        }
    }

    /// Whether the known record is certainly the latest, as far as etcd's latest answer shows.
    fn is_record_sure(&self) -> bool {
        self.memory.known.as_ref().is_some_and(|known| known.doubt.is_none()) && !self.needs_repair()
    }

    fn is_etcd_due(&self) -> bool {
        self.now >= self.contact.asked_at + self.timeout / 10
    }

    /// Puts `new` in place of the record that was last read, unless etcd cannot be asked just now.
    fn swap(&mut self, new: FullRecord) -> bool {
        let Contact { reading: Some(reading), error: None, is_busy: false, .. } = &self.contact else { return false };
        let swap = RecordSwap { old: reading.record.clone(), is_restored: reading.is_restored, new };
        self.ask_etcd(Some(Box::new(swap)));
        true
    }

    fn ask_etcd(&mut self, swap: Option<Box<RecordSwap>>) {
        let contact = &mut self.contact;
        (contact.is_busy, contact.wants_reading, contact.is_current, contact.asked_at) = (true, false, true, self.now);
        self.actions.push(Action::Etcd(swap));
    }
}

fn is_behind(record: &FullRecord, known: &FullRecord) -> bool {
    record.age() < known.age() || record.age() == known.age() && known.doubt.is_some() && record.doubt.is_none()
}
