//! Who may become the primary, judged from the ballots in etcd. Every voter comes to the same order.

use std::cmp::Reverse;

use super::records::Ballot;
use super::{FullRecord, FullReport};
use crate::cluster::ShardMember;

pub const UNDER_WAY: &str = "a primary is being chosen";
pub const FORCE: &str = "moonwake failover --force";

type Voter<'a> = (&'a ShardMember, &'a Ballot);

pub struct Poll<'a> {
    pub me: &'a ShardMember,
    pub ballot: &'a Ballot,
    pub reports: &'a [FullReport],
}

/// Where this server stands among those that may win.
pub struct Candidacy {
    /// How many would be better.
    pub rank: u32,
    /// No other ballot is worth waiting for.
    pub has_all_ballots: bool,
    /// The rest of its in-sync set.
    pub replicas: Vec<ShardMember>,
}

pub fn list<'a>(nodes: impl IntoIterator<Item = &'a ShardMember>) -> String {
    ShardMember::addresses(nodes, " and ")
}

/// Whether a new node runs at a member's address and the member nowhere: its directory has been emptied.
fn is_replaced(member: &ShardMember, record: &FullRecord, reports: &[FullReport]) -> bool {
    let nodes = || reports.iter().map(|report| &report.public.node);
    nodes().all(|node| node.id != member.id) && nodes().any(|node| node.is_at(member) && !record.has(&node.id))
}

/// Whether the record's primary has voted for a successor, or been wiped.
pub fn has_stopped(record: &FullRecord, reports: &[FullReport]) -> bool {
    let own = reports.iter().find(|report| report.public.node.id == record.primary.id);
    let basis = own.and_then(|report| report.ballot.as_ref()?.basis);
    basis.is_some_and(|basis| basis.term == record.term()) || is_replaced(&record.primary, record, reports)
}

impl<'a> Poll<'a> {
    fn others(&self) -> impl Iterator<Item = &'a FullReport> {
        self.reports.iter().filter(|report| report.public.node.id != self.me.id)
    }

    fn voters(&self) -> Vec<Voter<'a>> {
        let others = self.others().filter_map(|report| Some((&report.public.node, report.ballot.as_ref()?)));
        others.chain([(self.me, self.ballot)]).collect()
    }

    /// The most data wins, then the old primary, whose clients need not move, then `replica-priority`.
    fn rank(&self, pool: &[Voter]) -> Option<u32> {
        let merit = |(node, ballot): &Voter| {
            let lead = pool.iter().filter(|(_, other)| ballot.holding.is_ahead_of(&other.holding)).count();
            (lead, ballot.has_resigned, Reverse(ballot.priority), node.id.clone())
        };
        let own = merit(pool.iter().find(|(node, _)| node.id == self.me.id)?);
        Some(pool.iter().filter(|voter| merit(voter) > own).count() as u32)
    }

    /// For the first primary of a shard, or the newcomer that speaks for those with data.
    pub fn found(&self) -> Result<Candidacy, String> {
        let mut voters = self.voters();
        voters.retain(|(_, ballot)| ballot.basis.is_none());
        let is_empty = self.ballot.holding.is_empty;
        let waits_for_outsider = |node: &ShardMember| {
            let node = node.address();
            format!(
                "{node} replicates a server that has not joined the shard. Start that with the coordinator too, or use {FORCE}"
            )
        };
        // Any that has not voted is loading its data, or remembers the record and is about to put it back.
        let is_undecided = |report: &&FullReport| report.ballot.as_ref().is_none_or(|ballot| ballot.basis.is_some());
        let outsiders_replica = voters.iter().find(|(_, ballot)| ballot.follows_outsider);
        if self.ballot.follows_outsider {
            return Err(waits_for_outsider(self.me));
        } else if let (true, Some((node, _))) = (is_empty, outsiders_replica) {
            return Err(waits_for_outsider(node));
        } else if let (true, Some(report)) = (is_empty, self.others().find(is_undecided)) {
            return Err(format!("{} may have data, and is not ready", report.public.node.address()));
        }
        voters.retain(|(_, ballot)| !ballot.follows_outsider);
        let has_data = voters.iter().any(|(_, ballot)| !ballot.holding.is_empty);
        voters.retain(|(_, ballot)| ballot.holding.is_empty != has_data);
        if voters.iter().any(|(_, ballot)| ballot.priority > 0) && !has_data {
            voters.retain(|(_, ballot)| ballot.priority > 0);
        }
        let replicas = voters.iter().filter(|(node, _)| !has_data && node.id != self.me.id);
        let replicas = replicas.map(|(node, _)| (*node).clone()).collect();
        Ok(Candidacy { rank: self.rank(&voters).ok_or(UNDER_WAY)?, has_all_ballots: false, replicas })
    }

    /// For the successor to the primary of `known`.
    pub fn succeed(&self, known: &FullRecord) -> Result<Candidacy, String> {
        let voters = self.voters();
        let agrees = |ballot: &Ballot| ballot.basis == self.ballot.basis;
        let (members, outsiders): (Vec<Voter>, Vec<Voter>) =
            voters.iter().partition(|(node, ballot)| known.has(&node.id) && agrees(ballot));
        let is_doubted = self.ballot.basis.is_some_and(|basis| basis.doubt.is_some());
        // One that has been wiped has no more data, but it may have written a later record.
        let is_missing = |node: &&ShardMember| {
            !voters.iter().any(|(voter, ballot)| voter.id == node.id && agrees(ballot))
                && (is_doubted || !is_replaced(node, known, self.reports))
        };
        let mut missing: Vec<_> = known.members().filter(is_missing).collect();
        if is_doubted {
            missing.extend(members.iter().flat_map(|(_, ballot)| &ballot.invited).filter(is_missing));
        }
        let mut pool: Vec<_> = members.iter().copied().filter(|(_, ballot)| ballot.is_intact).collect();
        let waiting = |cause: &str| {
            let missing = list(missing.iter().copied());
            Err(format!("{cause}, so the shard waits for {missing}. To go on without, use {FORCE}"))
        };
        match (members.is_empty(), missing.is_empty()) {
            (true, true) => return Err(format!("every in-sync member has lost its data. To go on, use {FORCE}")),
            (true, false) => return waiting("the running servers have missed writes"),
            (false, false) if is_doubted => {
                return waiting("etcd has lost writes, and the in-sync set may have changed");
            }
            (false, false) if pool.is_empty() => {
                return waiting("the running members may have lost writes in a restart");
            }
            (false, _) => {}
        }
        let level = pool
            .iter()
            .filter(|(node, ballot)| node.id != self.me.id && !ballot.holding.is_ahead_of(&self.ballot.holding));
        let replicas = level.map(|(node, _)| (*node).clone()).collect();
        if pool.is_empty() {
            if !members.iter().all(|(_, ballot)| ballot.is_final) {
                return Err(UNDER_WAY.into());
            }
            let has_more = |(_, ballot): &&Voter| {
                members.iter().all(|(_, member)| {
                    ballot.holding.is_ahead_of(&member.holding) && !ballot.holding.is_within(&member.holding)
                })
            };
            // A newcomer is left to the new primary, which may yield to it.
            if let Some((node, _)) = outsiders.iter().filter(|(_, ballot)| ballot.basis.is_some()).find(has_more) {
                let node = node.address();
                return Err(format!("every member has lost writes in a restart, and {node} has more. Use {FORCE}"));
            }
            // Here the second best has lost writes that the best has, so it never gets a turn.
            let is_best = |(_, own): &Voter| !members.iter().any(|(_, other)| other.holding.is_ahead_of(&own.holding));
            pool = members.iter().copied().filter(is_best).collect();
        } else {
            pool.retain(|(node, ballot)| ballot.priority > 0 || node.id == known.primary.id);
        }
        if pool.is_empty() {
            return Err(format!("the running members have replica-priority 0. To promote one, use {FORCE}"));
        }
        Ok(Candidacy { rank: self.rank(&pool).ok_or(UNDER_WAY)?, has_all_ballots: missing.is_empty(), replicas })
    }
}
