//! A primary that names its own successor: a member when it is asked to, or a newcomer that has the data.

use super::records::Application;
use super::{Action, FromPrimary, FullRecord, Local, Machine, Term, Time};

/// Writes pause so that the replies under way can leave, and every replica can resync partially. Safety does not rest
/// on that, so a pause that does not come is not waited for.
pub struct Handover {
    target: Option<String>,
    since: Time,
}

/// Here safety does rest on the pause, which lasts until the record has changed.
pub struct Yielding {
    application: Application,
    /// The version of the record that was to be swapped.
    proposed_at: Option<u64>,
}

impl Yielding {
    pub fn is_proposed(&self) -> bool {
        self.proposed_at.is_some()
    }
}

impl Machine {
    pub(super) fn begin_handover(&mut self, target: Option<String>) {
        let Some(lead) = &mut self.lead else { return };
        lead.handover.get_or_insert(Handover { target, since: self.now });
    }

    pub(super) fn advance_handover(&mut self, local: &Local) {
        let is_wanted = self.lead.as_ref().is_some_and(|lead| lead.handover.is_some());
        if !is_wanted && local.is_stuck && self.successors(None).is_ok() {
            self.begin_handover(None);
        }
        if let Err(cause) = self.hand_over(local) {
            self.lead.iter_mut().for_each(|lead| lead.handover = None);
            self.actions.extend([Action::Broadcast(FromPrimary::Refusal(cause.clone())), Action::Refuse(cause)]);
        }
    }

    /// The members that could take over, with the preferred one first.
    fn successors(&self, target: Option<&String>) -> Result<Vec<(String, u64)>, String> {
        let Some(lead) = &self.lead else { return Ok(Vec::new()) };
        if let Some(error) = &self.contact.error {
            return Err(error.clone());
        } else if !self.is_record_sure() {
            return Err("etcd has lost writes, and not every member has been heard since".into());
        }
        let wanted = self.wanted_replicas();
        let mut echoes: Vec<_> = wanted.iter().filter_map(|node| lead.peers[&node.id].echo.as_ref()).collect();
        echoes.retain(|echo| target.map_or(echo.priority > 0, |target| *target == echo.node.id));
        echoes.sort_by_key(|echo| echo.priority);
        match (echoes.is_empty(), target) {
            (true, Some(_)) => Err("that server is not an in-sync replica".into()),
            (true, None) => Err("no in-sync replica can take over".into()),
            (false, _) => Ok(echoes.iter().map(|echo| (echo.node.id.clone(), echo.run)).collect()),
        }
    }

    fn hand_over(&mut self, local: &Local) -> Result<(), String> {
        let (Some(lead), Some(known)) = (&self.lead, &self.memory.known) else { return Ok(()) };
        let Some(Handover { target, since }) = &lead.handover else { return Ok(()) };
        let (successors, waited) = (self.successors(target.as_ref())?, self.now.saturating_sub(*since));
        if waited > self.timeout {
            return Err("no replica caught up in time, or etcd was too slow".into());
        }
        let is_hurried = waited > self.timeout / 10;
        let end = if is_hurried { local.logged } else { local.holding.offset };
        let (mut level, behind): (Vec<_>, Vec<_>) =
            self.wanted_replicas().into_iter().partition(|node| local.ack_of(&node.id) >= Some(end));
        if !(is_hurried || local.is_paused && behind.is_empty()) {
            return Ok(());
        }
        let place = |id: &String| level.iter().position(|node| node.id == *id);
        let Some((place, run)) = successors.iter().find_map(|(id, run)| Some((place(id)?, *run))) else {
            return Ok(());
        };
        let (successor, term) = (level.remove(place), Term { epoch: known.epoch + 1, run });
        // Even if it is leaving, it stays in the set until the successor has shown that it lives.
        if !local.is_stuck {
            level.push(self.me.clone());
        }
        if self.swap(FullRecord::opening(known.lineage, term, successor, level)) {
            self.lead
                .iter_mut()
                .filter(|lead| !lead.successors.contains(&term))
                .for_each(|lead| lead.successors.push(term));
        }
        Ok(())
    }

    pub(super) fn judge_application(&mut self, application: Application, local: &Local) {
        let would_yield = self.has_nothing_over(&application, local);
        let Some(lead) = self.lead.as_mut().filter(|_| local.role == self.role) else { return };
        let (theirs, ours) = (&application.holding, &local.holding);
        // A replica has no writes of its own, so what its primary lacks was never acknowledged as safe.
        let was_our_replica = application.follows_outsider && theirs.history.is_related_to(&ours.history);
        let verdict = if theirs.is_within(ours) || was_our_replica && !would_yield {
            FromPrimary::Admitted(lead.term)
        } else if would_yield {
            if application.would_lead {
                lead.yielding.get_or_insert(Yielding { application, proposed_at: None });
            }
            return;
        } else {
            FromPrimary::Conflict
        };
        self.actions.push(Action::Tell(application.node.id, verdict));
    }

    /// Whether the shard would lose nothing by taking the applicant's data in place of its own.
    fn has_nothing_over(&self, Application { holding, .. }: &Application, local: &Local) -> bool {
        // Keys that have expired since the founding are no loss.
        let origin = self.lead.as_ref().and_then(|lead| lead.origin.as_ref()).filter(|_| !local.has_served_writes);
        local.holding.is_empty || origin.unwrap_or(&local.holding).is_within(holding)
    }

    pub(super) fn advance_yielding(&mut self, local: &Local) {
        let (Some(lead), Some(known)) = (&self.lead, &self.memory.known) else { return };
        let Some(Yielding { application, proposed_at }) = lead.yielding.as_ref().filter(|_| local.is_paused) else {
            return;
        };
        let (node, version) = (application.node.clone(), known.version);
        let is_off = match proposed_at {
            Some(proposed_at) => *proposed_at != version,
            None => !self.has_nothing_over(application, local) || self.contact.error.is_some(),
        };
        let (lineage, epoch) = application.past.unwrap_or((known.lineage, 0));
        let term = Term { epoch: known.epoch.max(epoch) + 1, run: application.run };
        if is_off {
            self.lead.iter_mut().for_each(|lead| lead.yielding = None);
        } else if (proposed_at.is_some() || self.memory.invited.is_empty())
            && self.swap(FullRecord::opening(lineage, term, node.clone(), Vec::new()))
        {
            // Being required and having promised nothing, it also ends the lease.
            self.invite(node);
            if let Some(lead) = &mut self.lead {
                lead.yielding.iter_mut().for_each(|yielding| yielding.proposed_at = Some(version));
                lead.successors = vec![term];
            }
        }
    }
}
