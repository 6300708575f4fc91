//! A server that is not the primary: it echoes beats, and stands when they stop.

use std::time::Duration;

use super::election::{self, FORCE, Poll};
use super::records::{Application, Ballot, Basis, Beat, Echo, Lineage};
use super::{Action, DataHeld, Duty, FromPrimary, FullRecord, Local, Machine, Term, Time, ToPrimary};
use crate::cluster::ShardMember;

pub struct Following {
    /// An earlier primary may count on this server not to lead until then.
    promised_until: Time,
    /// The term that need not wait for that.
    released_for: Option<Term>,
    /// A new primary has until then to send its first beat.
    patient_until: Time,
    /// The latest beat that asked for a promise, and when it came.
    heard: Option<(Beat, Time)>,
    latest_echo: Option<Echo>,
    /// This server has caught up with the term once it has this offset.
    goal: Option<u64>,
    voting_since: Option<Time>,
    /// Since when it has been among those that may win.
    eligible_since: Option<Time>,
    next_application: Time,
    is_in_conflict: bool,
    /// Whom the pulse link goes to.
    pulse: Option<ShardMember>,
}

impl Following {
    /// It may have made a promise just before it restarted.
    pub fn new(now: Time, timeout: Duration) -> Self {
        Self {
            promised_until: now + timeout,
            released_for: None,
            patient_until: Time::ZERO,
            heard: None,
            latest_echo: None,
            goal: None,
            voting_since: None,
            eligible_since: None,
            next_application: Time::ZERO,
            is_in_conflict: false,
            pulse: None,
        }
    }

    pub fn begin_term(&mut self, now: Time, timeout: Duration) {
        let Self { promised_until, released_for, .. } = *self;
        let (patient_until, pulse) = (now + timeout * 3 / 2, self.pulse.take());
        *self = Self { promised_until, released_for, patient_until, pulse, ..Self::new(now, timeout) };
    }

    pub fn is_free_to_lead(&self, term: Term, now: Time) -> bool {
        now >= self.promised_until || self.released_for == Some(term)
    }
}

impl Machine {
    /// The server to keep a pulse link to.
    pub fn pulse_target(&self) -> Option<&ShardMember> {
        self.following.pulse.as_ref().filter(|_| self.lead.is_none() && self.twin().is_none())
    }

    pub(super) fn hears_primary(&self) -> bool {
        self.following.heard.is_some_and(|(_, at)| self.now < at + self.timeout / 2)
    }

    /// Whether another has just been named, and should send its first beat at any moment.
    pub(super) fn expects_primary(&self) -> bool {
        !self.is_named() && self.now + self.timeout * 5 / 4 < self.following.patient_until
    }

    /// `now` is no earlier than when the message arrived.
    pub fn hear_primary(&mut self, message: FromPrimary, now: Time, local: &Local) {
        match message {
            FromPrimary::Beat(beat) => self.hear_beat(beat, now, local),
            FromPrimary::Resigned(successor) => {
                self.following.released_for = Some(successor);
                self.want_reading();
            }
            FromPrimary::Admitted(term) => {
                if let Some(record) = self.foreign_record().filter(|record| record.term() == term) {
                    self.join(record.clone());
                }
            }
            FromPrimary::Conflict => self.following.is_in_conflict = true,
            FromPrimary::Refusal(cause) => self.actions.push(Action::Refuse(cause)),
        }
    }

    fn hear_beat(&mut self, beat: Beat, now: Time, local: &Local) {
        let Some(known) = self.memory.known.as_ref().filter(|_| self.foreign_record().is_none()) else { return };
        if beat.term != known.term() || self.lead.is_some() {
            return if beat.term.epoch > known.epoch && self.is_etcd_due() {
                self.want_reading()
            };
        }
        let following = &mut self.following;
        let promise = if beat.wants_promise { self.timeout } else { Duration::ZERO };
        following.promised_until = following.promised_until.max(now + promise);
        following.heard = if beat.wants_promise { Some((beat, now)) } else { following.heard };
        following.patient_until = Time::ZERO;
        following.goal.get_or_insert(beat.end);
        // Only now is it sure that the server at that address leads.
        self.role = Duty::Replica(beat.term, known.primary.clone());
        let (node, run, priority) = (self.me.clone(), self.run, local.priority);
        following.latest_echo = Some(Echo { beat, promise, node, run, priority, is_intact: false, is_leaving: false });
        self.echo_again();
    }

    pub(super) fn echo_again(&mut self) {
        let Some(echo) = self.following.latest_echo.clone() else { return };
        let echo = Echo { is_intact: self.memory.is_intact, is_leaving: self.is_leaving, ..echo };
        self.actions.push(Action::TellPrimary(ToPrimary::Echo(echo)));
    }

    /// Takes up another lineage, which has all the data that this server has.
    fn join(&mut self, record: FullRecord) {
        self.adopt(record, self.now);
        self.memory.is_intact = false;
    }

    pub(super) fn step_as_replica(&mut self, local: &Local) -> Result<u64, String> {
        if let Some(record) =
            self.foreign_record().filter(|it| local.holding.is_empty || self.is_member_without_memory(it))
        {
            self.join(record.clone());
        }
        self.note_progress(local);
        if self.contact.reading.is_none() && self.contact.error.is_none() {
            return Err("etcd has yet to answer".into());
        }
        if let Some(known) = self.memory.known.as_ref().filter(|_| self.is_named()) {
            return Ok(known.epoch);
        }
        let primary = self.record().map(|record| &record.primary).filter(|primary| primary.id != self.me.id);
        if primary != self.following.pulse.as_ref() {
            self.following.pulse = primary.cloned();
        }
        let is_foreign = self.foreign_record().is_some();
        let has_resigned = self.has_primary_resigned();
        if let (Some(known), true) = (&self.memory.known, self.hears_primary() && !is_foreign && !has_resigned) {
            (self.following.voting_since, self.following.eligible_since) = (None, None);
            return Ok(known.epoch);
        }
        if has_resigned {
            (self.following.promised_until, self.following.patient_until) = (Time::ZERO, Time::ZERO);
        }
        self.following.voting_since.get_or_insert(self.now);
        let ballot = self.ballot(local);
        let outcome = self.vote(&ballot);
        self.report.ballot = Some(ballot);
        if is_foreign {
            return Err(self.apply(local, outcome.is_ok()));
        } else if let Some(error) = &self.contact.error {
            return Err(error.clone());
        }
        let record = outcome?;
        if self.memory.known.is_none() && self.swap(record.clone()) {
            self.following.released_for = Some(record.term());
        } else {
            self.swap(record);
        }
        Err(election::UNDER_WAY.into())
    }

    fn is_member_without_memory(&self, record: &FullRecord) -> bool {
        self.memory.known.is_none() && record.has(&self.me.id)
    }

    fn note_progress(&mut self, local: &Local) {
        let is_following = matches!(&self.role, Duty::Replica(term, _) if Some(*term) == self.memory.known.as_ref().map(FullRecord::term));
        let has_goal = self.following.goal.is_some_and(|goal| local.logged >= goal);
        if local.holding.is_unplaced {
            self.memory.is_intact = false;
        } else if is_following && local.role == self.role && local.is_linked && has_goal {
            self.memory.led = None;
            if !std::mem::replace(&mut self.memory.is_intact, true) {
                self.echo_again();
            }
        }
    }

    /// Whether the record's primary has said that it has led and stopped, which ends every lease.
    fn has_primary_resigned(&self) -> bool {
        let Some(term) = self.memory.known.as_ref().map(FullRecord::term) else { return false };
        let says_so = |ballot: &Ballot| ballot.has_resigned && ballot.basis.is_some_and(|basis| basis.term == term);
        let reports = self.contact.reading.iter().flat_map(|reading| &reading.reports);
        self.memory.led == Some(term) || reports.filter_map(|report| report.ballot.as_ref()).any(says_so)
    }

    fn ballot(&self, local: &Local) -> Ballot {
        let known = self.memory.known.as_ref();
        // A foreign record has taken the place of theirs, which is a loss like any other.
        let doubt = self.foreign_record().map(|record| record.lineage.founding ^ record.lineage.blank_epoch);
        let follows_outsider = local.follows_outsider && known.is_none();
        // Its offset would have it rewrite its report without end.
        let (offset, last_write) =
            if follows_outsider { (0, 0) } else { (local.holding.offset, local.holding.last_write) };
        Ballot {
            basis: known.map(|known| Basis { doubt: doubt.or(known.doubt), ..known.basis() }),
            holding: DataHeld { offset, last_write, ..local.holding.clone() },
            is_intact: self.memory.is_intact,
            has_resigned: known.is_some_and(|known| self.memory.led == Some(known.term())),
            is_final: known.zip(self.contact.reading.as_ref()).is_some_and(|(known, reading)| {
                known.primary.id == self.me.id || election::has_stopped(known, &reading.reports)
            }),
            follows_outsider,
            priority: local.priority,
            invited: self.memory.invited.clone(),
        }
    }

    /// The record that makes this server the primary, if its turn has come. Otherwise, why there is none.
    fn vote(&mut self, ballot: &Ballot) -> Result<FullRecord, String> {
        let since = self.following.eligible_since.take();
        let Some(reading) = self.contact.reading.as_ref().filter(|_| !self.needs_repair()) else {
            return Err(election::UNDER_WAY.into());
        };
        let poll = Poll { me: &self.me, ballot, reports: &reading.reports };
        let known = self.memory.known.as_ref();
        let place = match known {
            Some(known) => poll.succeed(known)?,
            None => poll.found()?,
        };
        let Following { promised_until, patient_until, voting_since, .. } = self.following;
        let gathered = if place.has_all_ballots { None } else { voting_since.map(|since| since + self.timeout / 2) };
        let free = known.map(|_| promised_until.max(patient_until));
        if self.is_leaving || Some(self.now) < gathered.max(free).max(Some(self.contact.trusted_from)) {
            return Err(election::UNDER_WAY.into());
        }
        // Those that rank higher may have died since they voted.
        let since = *self.following.eligible_since.insert(since.unwrap_or(self.now));
        if self.now < since + self.timeout * place.rank {
            return Err(election::UNDER_WAY.into());
        }
        let term = Term { epoch: known.map_or(0, |known| known.epoch) + 1, run: self.run };
        Ok(FullRecord::opening(self.lineage_for(term, &ballot.holding), term, self.me.clone(), place.replicas))
    }

    /// Others give their data up to their own lineage without asking, so a blank server must not claim it.
    fn lineage_for(&mut self, term: Term, holding: &DataHeld) -> Lineage {
        match &self.memory.known {
            Some(known) if holding.is_blank() => Lineage { blank_epoch: term.epoch, ..known.lineage },
            Some(known) => known.lineage,
            None => Lineage { founding: self.random.u64(..), blank_epoch: 0 },
        }
    }

    /// Asks the primary of a foreign record to admit this server, or to yield to it. Gives why it is still outside.
    fn apply(&mut self, local: &Local, would_lead: bool) -> String {
        if self.memory.known.is_some() {
            self.role = Duty::Standby;
        }
        if self.now >= self.following.next_application {
            self.following.next_application = self.now + self.timeout / 10;
            self.actions.push(Action::TellPrimary(ToPrimary::Apply(Box::new(Application {
                node: self.me.clone(),
                run: self.run,
                holding: local.holding.clone(),
                follows_outsider: local.follows_outsider && self.memory.known.is_none(),
                would_lead,
                past: self.memory.known.as_ref().map(|known| (known.lineage, known.epoch)),
            }))));
        }
        match self.following.is_in_conflict {
            true => format!(
                "{} has data that the shard lacks, so it keeps that and stays out. Empty its directory to let it join, \
                 or make its data the shard's with {FORCE} --to {0}",
                self.me.address()
            ),
            false => format!("{} has data of its own, and waits for the primary to admit it", self.me.address()),
        }
    }

    pub(super) fn force(&mut self, local: &Local) {
        let Some(unused_epoch) = self.forced_epoch else { return };
        let is_served = self.licence().is_some_and(|licence| self.now < licence.holds_until)
            || self.hears_primary() && self.foreign_record().is_none();
        let refusal = self.contact.error.clone().or(is_served.then(|| "the shard has a primary".into()));
        if let Some(cause) = refusal {
            self.forced_epoch = None;
            return self.actions.push(Action::Refuse(cause));
        }
        let (known, record) = (self.memory.known.as_ref(), self.record());
        let is_sure = record.is_none() || self.is_record_sure() && self.foreign_record().is_none();
        let next = known.into_iter().chain(record).map(|record| record.epoch).max().unwrap_or(0) + 1;
        let term = Term { epoch: if is_sure { next } else { next.max(unused_epoch) }, run: self.run };
        let has_predecessor = record.is_some();
        let record = FullRecord::opening(self.lineage_for(term, &local.holding), term, self.me.clone(), Vec::new());
        if self.swap(record) && has_predecessor {
            self.following.promised_until = self.now + self.timeout;
        }
    }
}
