//! The primary: its beats, its lease, and the changes that it makes to the in-sync set.

use std::collections::BTreeMap;
use std::time::Duration;

use super::election::{FORCE, list};
use super::handover::{Handover, Yielding};
use super::peer::ReplicaPulse;
use super::records::Beat;
use super::{Action, DataHeld, Duty, FromPrimary, FullRecord, Licence, Local, Machine, Term, Time, ToPrimary};
use crate::cluster::ShardMember;

pub struct Lead {
    pub term: Term,
    pub licence: Licence,
    pub peers: BTreeMap<String, ReplicaPulse>,
    /// The data that the shard was founded on, if that was in this term.
    pub origin: Option<DataHeld>,
    pub handover: Option<Handover>,
    pub yielding: Option<Yielding>,
    /// The terms that this server has proposed as its successor's.
    pub successors: Vec<Term>,
    joiner: Option<Joiner>,
    /// Replies wait until then, for a lease that has yet to begin.
    patient_until: Time,
    /// The process stood still, and somebody may have forced a failover meanwhile.
    is_wary: bool,
    /// The doubt in the record, and when it was first seen.
    doubt: Option<(u64, Time)>,
    next_beat: Time,
}

/// Replies wait for it already, but it is not yet in the record.
struct Joiner {
    id: String,
    /// It has every acknowledged write once it has confirmed this. It is known a step after replies began to wait.
    goal: Option<u64>,
}

impl Lead {
    pub fn pauses_writes(&self) -> bool {
        self.handover.is_some() || self.yielding.is_some()
    }

    fn required(&self) -> impl Iterator<Item = &ReplicaPulse> {
        self.licence.required.iter().filter_map(|id| self.peers.get(id))
    }

    fn renew(&mut self, now: Time, timeout: Duration) {
        let ends = |peer: &ReplicaPulse| {
            peer.promised_until.min(peer.late_since.map_or(Time::MAX, |since| since + timeout / 2))
        };
        let lease = self.required().map(ends).fold(now + timeout, Time::min);
        self.licence.serves_until = if self.is_wary { Time::ZERO } else { lease };
        self.licence.holds_until = self.licence.serves_until.max(self.patient_until);
    }
}

impl Machine {
    /// Starts to lead if the record says so, once no earlier primary can have a lease.
    pub(super) fn take_office(&mut self, local: &Local) {
        let Some(known) = self.memory.known.as_ref().filter(|_| self.is_named()) else { return };
        if !self.following.is_free_to_lead(known.term(), self.now) || self.is_leaving {
            return;
        }
        let term = known.term();
        self.lead = Some(Lead {
            term,
            licence: Licence::default(),
            peers: BTreeMap::new(),
            origin: (term.epoch == 1).then(|| local.holding.clone()),
            handover: None,
            yielding: None,
            successors: Vec::new(),
            joiner: None,
            patient_until: self.now + self.timeout,
            is_wary: false,
            doubt: None,
            next_beat: self.now,
        });
        (self.role, self.memory.led, self.memory.is_intact) = (Duty::Primary(term), Some(term), true);
    }

    /// Whether the record makes this process the primary, and it has yet to begin.
    pub(super) fn is_named(&self) -> bool {
        let is_new = |known: &FullRecord| known.run == self.run && self.memory.led != Some(known.term());
        self.memory.known.as_ref().is_some_and(is_new) && self.foreign_record().is_none()
    }

    pub(super) fn step_down(&mut self, successor: Option<Term>) {
        let Some(lead) = self.lead.take() else { return };
        self.role = Duty::Standby;
        if let Some(successor) = successor.filter(|term| lead.successors.contains(term)) {
            self.actions.push(Action::Broadcast(FromPrimary::Resigned(successor)));
        }
    }

    /// A pulse link has opened.
    pub fn beat_soon(&mut self) {
        self.lead.iter_mut().for_each(|lead| lead.next_beat = Time::ZERO);
    }

    pub fn hear_replica(&mut self, message: ToPrimary, local: &Local) {
        let Some(lead) = &mut self.lead else { return };
        match message {
            ToPrimary::Echo(echo) if echo.beat.term == lead.term => {
                let peer = lead.peers.entry(echo.node.id.clone());
                peer.or_insert_with(|| ReplicaPulse::new(echo.node.clone(), self.now)).hear(echo, self.timeout);
            }
            ToPrimary::Echo(_) => {}
            ToPrimary::Apply(application) => self.judge_application(*application, local),
            ToPrimary::HandOver(target) => self.begin_handover(target),
        }
    }

    pub(super) fn step_as_primary(&mut self, local: &Local, elapsed: Duration) -> Result<u64, String> {
        if elapsed > self.timeout {
            self.want_reading();
        }
        self.judge_peers(local, elapsed);
        let is_in_office = local.role == self.role;
        if is_in_office && self.is_record_sure() {
            self.advance_yielding(local);
            self.drop_unwanted();
            self.add_joiner(local);
        } else if is_in_office {
            self.end_doubt();
        }
        self.advance_handover(local);
        self.list_required();

        let (now, timeout) = (self.now, self.timeout);
        let lead = self.lead.as_mut().expect("it leads");
        lead.renew(now, timeout);
        let serves = now < lead.licence.holds_until;
        if is_in_office && now >= lead.next_beat {
            lead.next_beat = now + timeout / 10;
            let wants_promise = serves || lead.required().all(|peer| peer.late_since.is_none());
            let beat = Beat { term: lead.term, sent: now, end: local.holding.offset, wants_promise };
            self.actions.push(Action::Broadcast(FromPrimary::Beat(beat)));
        }
        if serves {
            return Ok(lead.term.epoch);
        }
        let silent = list(lead.required().filter(|it| it.promised_until <= now || it.is_unwanted()).map(|it| &it.node));
        Err(match self.is_record_sure() {
            true => format!("the primary cannot reach {silent}, nor etcd to go on without"),
            false => format!(
                "etcd has lost writes, so the primary must hear from {silent}, which may have taken over. If that is \
                 gone for good, use {FORCE}"
            ),
        })
    }

    fn judge_peers(&mut self, local: &Local, elapsed: Duration) {
        self.list_required();
        let (now, timeout) = (self.now, self.timeout);
        let Self { lead: Some(lead), contact, .. } = self else { return };
        if elapsed > timeout {
            (lead.is_wary, lead.patient_until) = (true, now + timeout / 2);
        }
        lead.is_wary &= contact.is_busy || !contact.is_current;
        let required = &lead.licence.required;
        lead.peers.retain(|id, peer| required.contains(id) || !peer.is_forgotten(now, timeout));
        lead.peers.values_mut().for_each(|peer| peer.judge(local, now, elapsed, timeout));
        lead.joiner.take_if(|joiner| lead.peers[&joiner.id].is_unwanted());
    }

    fn list_required(&mut self) {
        let (Some(lead), Some(known)) = (&mut self.lead, &self.memory.known) else { return };
        let members = known.replicas.iter().chain(&self.memory.invited);
        for node in members.clone().filter(|node| !lead.peers.contains_key(&node.id)).collect::<Vec<_>>() {
            lead.peers.insert(node.id.clone(), ReplicaPulse::new(node.clone(), self.now));
        }
        let ids = members.map(|node| &node.id).chain(lead.joiner.iter().map(|joiner| &joiner.id));
        if !ids.clone().eq(&lead.licence.required) {
            lead.licence.required = ids.cloned().collect();
        }
    }

    /// The record's replicas that are still wanted, at the addresses that they now give.
    pub(super) fn wanted_replicas(&self) -> Vec<ShardMember> {
        let (Some(lead), Some(known)) = (&self.lead, &self.memory.known) else { return Vec::new() };
        let peers = known.replicas.iter().filter_map(|node| lead.peers.get(&node.id));
        peers.filter(|peer| !peer.is_unwanted()).map(|peer| peer.node.clone()).collect()
    }

    fn drop_unwanted(&mut self) {
        let (Some(lead), Some(known)) = (&self.lead, &self.memory.known) else { return };
        if lead.required().any(ReplicaPulse::is_unwanted) {
            self.swap(known.with_replicas(self.wanted_replicas()));
        }
    }

    fn add_joiner(&mut self, local: &Local) {
        let (Some(lead), Some(known)) = (&mut self.lead, &self.memory.known) else { return };
        // One whose swap had no answer is tried again, or dropped, before another is taken.
        let ready = match (&mut lead.joiner, self.memory.invited.first()) {
            (_, Some(_)) if lead.yielding.as_ref().is_some_and(Yielding::is_proposed) => None,
            (_, Some(invited)) => Some(invited.clone()),
            (Some(joiner), None) => {
                let goal = *joiner.goal.get_or_insert(local.holding.offset);
                (local.ack_of(&joiner.id) >= Some(goal)).then(|| lead.peers[&joiner.id].node.clone())
            }
            (None, None) if self.contact.error.is_some() || lead.handover.is_some() => None,
            (None, None) => {
                // A wiped server waits until its former self has been dropped.
                let is_new = |node: &ShardMember| known.members().all(|it| it.id != node.id && !it.is_at(node));
                let mut outsiders = lead.peers.values_mut().filter(|peer| is_new(&peer.node));
                if let Some(peer) = outsiders.find(|peer| peer.may_join(self.now, self.timeout)) {
                    peer.note_joining();
                    lead.joiner = Some(Joiner { id: peer.node.id.clone(), goal: None });
                }
                None
            }
        };
        let Some(node) = ready else { return };
        if self.swap(known.with_replicas([self.wanted_replicas(), vec![node.clone()]].concat())) {
            self.invite(node);
        }
    }

    pub(super) fn invite(&mut self, node: ShardMember) {
        self.memory.invited = vec![node];
        self.lead.iter_mut().for_each(|lead| lead.joiner = None);
    }

    /// The record is the latest if no member has led since, which each shows by echoing a later beat.
    fn end_doubt(&mut self) {
        let needs_repair = self.needs_repair();
        let (Some(lead), Some(known)) = (&mut self.lead, &self.memory.known) else { return };
        let Some(doubt) = known.doubt.filter(|_| !needs_repair) else { return };
        lead.joiner = None;
        lead.doubt.take_if(|(seen, _)| *seen != doubt);
        let (_, since) = *lead.doubt.get_or_insert((doubt, self.now));
        if lead.required().all(|peer| peer.has_echoed_since(since)) {
            let sure = known.with_replicas(self.wanted_replicas());
            self.swap(sure);
        }
    }
}
