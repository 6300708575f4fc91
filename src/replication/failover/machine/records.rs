//! What the servers of a shard write to etcd, keep on disk and tell each other.

use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Time;
use crate::cluster::ShardMember;
use crate::cluster::coordinator::{NodeReport, ShardRecord};
use crate::replication::History;

/// One process's time as the primary. It never has the same one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub epoch: u64,
    pub run: u64,
}

/// The same for as long as a shard's data descends from one beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Random, and chosen when the shard is founded.
    pub founding: u64,
    /// The latest epoch whose primary had lost everything, or 0.
    pub blank_epoch: u64,
}

/// The shard's record, with the fields that only its own servers read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FullRecord {
    #[serde(flatten)]
    pub shard: ShardRecord,
    pub lineage: Lineage,
    /// Grows with every change of the in-sync set within an epoch.
    pub version: u64,
    /// The process that is to lead. If the primary restarts, it has to be chosen again.
    pub run: u64,
    /// Random, and set when etcd has lost writes: there may have been a later record than this.
    pub doubt: Option<u64>,
}

impl Deref for FullRecord {
    type Target = ShardRecord;

    fn deref(&self) -> &ShardRecord {
        &self.shard
    }
}

impl FullRecord {
    pub fn opening(lineage: Lineage, term: Term, primary: ShardMember, replicas: Vec<ShardMember>) -> Self {
        let shard = ShardRecord { epoch: term.epoch, primary, replicas };
        Self { shard, lineage, version: 0, run: term.run, doubt: None }
    }

    pub fn with_replicas(&self, replicas: Vec<ShardMember>) -> Self {
        Self { version: self.version + 1, ..Self::opening(self.lineage, self.term(), self.primary.clone(), replicas) }
    }

    pub fn term(&self) -> Term {
        Term { epoch: self.epoch, run: self.run }
    }

    /// Later records of a lineage are greater.
    pub fn age(&self) -> (u64, u64) {
        (self.epoch, self.version)
    }

    pub fn basis(&self) -> Basis {
        Basis { term: self.term(), version: self.version, doubt: self.doubt }
    }
}

/// Names a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub term: Term,
    pub version: u64,
    pub doubt: Option<u64>,
}

/// What data a server has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataHeld {
    pub history: History,
    pub offset: u64,
    /// Where its last write ends, at the latest.
    pub last_write: u64,
    /// It has no keys and no libraries.
    pub is_empty: bool,
    /// It is not known to be any point of that history.
    pub is_unplaced: bool,
}

impl DataHeld {
    /// Whether `other` has every write that this has.
    pub fn is_within(&self, other: &Self) -> bool {
        self.history.is_within(self.last_write, &other.history, other.offset)
    }

    /// Nothing is left of whatever it once had.
    pub fn is_blank(&self) -> bool {
        self.is_unplaced && self.is_empty
    }

    /// Of two branches, the one that began later has the writes that were acknowledged.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        let reaches = |a: &Self, b: &Self| b.history.is_within(b.offset, &a.history, a.offset);
        match (reaches(self, other), reaches(other, self)) {
            (false, false) if self.history.is_related_to(&other.history) => {
                self.history.is_older(other.history.id(), self.history.id())
            }
            (false, false) => other.is_empty && !self.is_empty,
            (ahead, behind) => ahead && !behind,
        }
    }
}

/// A server's report, with the fields that only its own shard reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FullReport {
    #[serde(flatten)]
    pub public: NodeReport,
    pub run: u64,
    /// Only while it has no primary.
    pub ballot: Option<Ballot>,
}

/// What a server brings to the choice of a primary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    /// The latest record that it knows.
    pub basis: Option<Basis>,
    pub holding: DataHeld,
    /// It has everything that it ever confirmed.
    pub is_intact: bool,
    /// It was the primary of that record, and is no longer.
    pub has_resigned: bool,
    /// It was cast when that primary was known to have stopped, so nothing has been confirmed since.
    pub is_final: bool,
    /// It replicates a server that is not of the shard.
    pub follows_outsider: bool,
    pub priority: u32,
    pub invited: Vec<ShardMember>,
}

/// What a server must not forget. It is on the disk before anything is done that rests on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// The latest record that it has seen, of its own lineage.
    pub known: Option<FullRecord>,
    /// Those that it has tried to add to that record, and that may therefore be in a later one.
    pub invited: Vec<ShardMember>,
    /// Its latest term as the primary, until it has caught up with a later one. Its data may hold what was never
    /// confirmed, and clients may still take it for the primary.
    pub led: Option<Term>,
    pub is_intact: bool,
}

/// One linearizable reading of the shard's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub record: Option<FullRecord>,
    /// etcd has been restored from a backup since that record was written.
    pub is_restored: bool,
    pub reports: Vec<FullReport>,
}

/// A write of the record. It takes effect only if a reading would still give `old` and `is_restored`.
#[derive(Clone, Debug)]
pub struct RecordSwap {
    pub old: Option<FullRecord>,
    pub is_restored: bool,
    pub new: FullRecord,
}

/// What the primary sends on a pulse link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromPrimary {
    Beat(Beat),
    /// It has stopped serving, so this term need not wait for its lease to end.
    Resigned(Term),
    /// The applicant may take the primary's data in place of its own.
    Admitted(Term),
    /// The applicant has writes that the primary lacks.
    Conflict,
    /// Why it does not hand over.
    Refusal(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Beat {
    pub term: Term,
    /// On the primary's clock.
    pub sent: Time,
    /// Where its stream ends.
    pub end: u64,
    /// False while it cannot serve, so that another may take over.
    pub wants_promise: bool,
}

/// What the others send on a pulse link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToPrimary {
    Echo(Echo),
    Apply(Box<Application>),
    /// To the node with this id, or to any.
    HandOver(Option<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Echo {
    pub beat: Beat,
    /// For so long after the beat reached it, the sender will not lead.
    pub promise: Duration,
    pub node: ShardMember,
    pub run: u64,
    pub priority: u32,
    pub is_intact: bool,
    pub is_leaving: bool,
}

/// From a server that has data, and not from this lineage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub node: ShardMember,
    pub run: u64,
    pub holding: DataHeld,
    pub follows_outsider: bool,
    /// It would lead, if the shard has nothing that it lacks.
    pub would_lead: bool,
    /// Its own lineage and epoch, if it has been in a shard.
    pub past: Option<(Lineage, u64)>,
}
