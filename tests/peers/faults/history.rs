//! What the clients saw, and whether one sound server could have shown them that.
//!
//! A call that got no answer may have taken effect or not. The object's final journal says which: if the call is there,
//! it took effect at some time after it was sent, and if not, nobody may have seen it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation};

use crate::support::PATIENCE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObjectState {
    /// How many changes it has had.
    pub version: i64,
    /// A lock's holder or 0, or an item's stock.
    pub value: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Look,
    Acquire(i64),
    Release(i64),
    Sell(i64),
    Restock(i64),
}

impl Action {
    /// `None` if it changes nothing.
    pub fn applied_to(self, ObjectState { version, value }: ObjectState) -> Option<ObjectState> {
        let changed = match self {
            Self::Look => None,
            Self::Acquire(owner) => (value == 0).then_some(owner),
            Self::Release(owner) => (value == owner).then_some(0),
            Self::Sell(count) => (value >= count).then_some(value - count),
            Self::Restock(count) => Some(value + count),
        };
        changed.map(|value| ObjectState { version: version + 1, value })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The object as the call found it.
    Found(ObjectState),
    /// An error which says that the call did not run.
    Refused(String),
    /// Any other error, or no reply.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: i64,
    #[expect(dead_code, reason = "it is for whoever reads the history")]
    pub node: usize,
    pub object: usize,
    pub action: Action,
    pub sent: Duration,
    pub ended: Duration,
    pub answer: Answer,
}

impl Call {
    pub fn is_acknowledged_write(&self) -> bool {
        matches!(self.answer, Answer::Found(found) if self.action.applied_to(found).is_some())
    }
}

#[derive(Default)]
pub struct Verdict {
    pub answered: usize,
    pub writes: usize,
    pub unknown: usize,
    /// Acknowledged writes that are not in the journals.
    pub lost: Vec<Call>,
    /// Entries of the journals that should not be there, and objects whose history is not linearizable.
    pub anomalies: Vec<String>,
}

impl Verdict {
    /// `journals` has the ids of the calls that changed each object, in order.
    pub fn of(calls: &[Call], journals: &[Vec<i64>]) -> Self {
        let mut verdict = Self {
            answered: calls.iter().filter(|call| matches!(call.answer, Answer::Found(_))).count(),
            writes: calls.iter().filter(|call| call.is_acknowledged_write()).count(),
            unknown: calls.iter().filter(|call| matches!(call.answer, Answer::Unknown(_))).count(),
            ..Self::default()
        };
        for (object, journal) in journals.iter().enumerate() {
            verdict.judge(object, calls.iter().filter(|call| call.object == object), journal);
        }
        verdict
    }

    fn judge<'a>(&mut self, object: usize, calls: impl Iterator<Item = &'a Call>, journal: &[i64]) {
        let versions: HashMap<i64, i64> = journal.iter().copied().zip(0..).collect();
        if versions.len() < journal.len() {
            self.anomalies.push(format!("object {object} had a call applied twice"));
        }
        let (mut operations, mut unexplained) = (Vec::new(), journal.iter().collect::<HashSet<_>>());
        for call in calls {
            let changed_version = versions.get(&call.id).copied();
            let (found, return_time) = match (&call.answer, changed_version) {
                (Answer::Found(found), _) => (Some(*found), call.ended.as_nanos() as i64),
                (Answer::Unknown(_), Some(_)) => (None, i64::MAX),
                _ => continue,
            };
            if call.is_acknowledged_write() && changed_version.is_none() {
                self.lost.push(call.clone());
            }
            unexplained.remove(&call.id);
            let (op, call_time) = (Step { action: call.action, found, changed_version }, call.sent.as_nanos() as i64);
            operations.push(Operation { client_id: None, call_time, return_time, op, metadata: None });
        }
        if !unexplained.is_empty() {
            self.anomalies.push(format!("object {object} was changed by the refused calls {unexplained:?}"));
        }
        match porcupine_rs::check_operations_timeout::<Object>(&operations, PATIENCE) {
            CheckResult::Ok => {}
            CheckResult::Illegal => self.anomalies.push(format!("object {object} is not linearizable")),
            CheckResult::Unknown => self.anomalies.push(format!("object {object} took too long to check")),
        }
    }

    pub fn is_sound(&self) -> bool {
        self.lost.is_empty() && self.anomalies.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { answered, writes, unknown, lost, anomalies } = self;
        write!(f, "{answered} calls answered, {unknown} unknown; {} of {writes} acknowledged writes lost", lost.len())?;
        lost.iter().take(3).try_for_each(|call| write!(f, "\n  lost: {call:?}"))?;
        anomalies.iter().try_for_each(|anomaly| write!(f, "\n  {anomaly}"))
    }
}

#[derive(Clone)]
struct Object;

#[derive(Clone, Debug)]
struct Step {
    action: Action,
    found: Option<ObjectState>,
    /// Its place in the journal.
    changed_version: Option<i64>,
}

impl Model for Object {
    type State = ObjectState;
    type Op = Step;
    type Metadata = ();

    fn init() -> ObjectState {
        ObjectState::default()
    }

    fn step(state: &ObjectState, step: &Step) -> (bool, ObjectState) {
        let next = step.action.applied_to(*state);
        let fits =
            step.found.is_none_or(|found| found == *state) && step.changed_version == next.map(|_| state.version);
        (fits, next.unwrap_or(*state))
    }
}

#[test]
fn the_checker_tells_sound_histories_from_unsound_ones() {
    use Action::{Acquire, Look};
    let found = |version, value| Answer::Found(ObjectState { version, value });
    let (unknown, refused) = (|| Answer::Unknown(String::new()), || Answer::Refused(String::new()));
    // One call after the other, with ids from 0.
    let cases = [
        ("a lock and a denial", vec![(Acquire(7), found(0, 0)), (Acquire(8), found(1, 7))], vec![0], true),
        ("a write that never ran", vec![(Acquire(7), unknown()), (Acquire(8), found(0, 0))], vec![1], true),
        ("a late write", vec![(Acquire(7), unknown()), (Look, found(0, 0)), (Look, found(1, 7))], vec![0], true),
        ("a lock granted twice", vec![(Acquire(7), found(0, 0)), (Acquire(8), found(0, 0))], vec![1], false),
        ("a lost last write", vec![(Acquire(7), found(0, 0))], vec![], false),
        ("a stale read", vec![(Acquire(7), found(0, 0)), (Look, found(0, 0))], vec![0], false),
        ("a read of a lost write", vec![(Acquire(7), unknown()), (Look, found(1, 7))], vec![], false),
        ("a read from the future", vec![(Look, found(1, 7)), (Acquire(7), unknown())], vec![1], false),
        ("a refused write that ran", vec![(Acquire(7), refused())], vec![0], false),
        ("a write that ran twice", vec![(Action::Restock(1), unknown())], vec![0, 0], false),
    ];
    for (name, calls, journal, is_sound) in cases {
        let call = |((action, answer), id): (_, u64)| {
            let [sent, ended] = [2 * id, 2 * id + 1].map(Duration::from_secs);
            Call { id: id as i64, node: 0, object: 0, action, sent, ended, answer }
        };
        let calls: Vec<_> = calls.into_iter().zip(0..).map(call).collect();
        assert_eq!(Verdict::of(&calls, &[journal]).is_sound(), is_sound, "{name}");
    }
}
