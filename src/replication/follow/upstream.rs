//! What a replica knows of the primary that it follows.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::Task;
use crate::cluster::ShardMember;
use crate::config::Address;
use crate::replication::Replication;
use crate::replication::failover::Term;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkStage {
    Down,
    Connecting,
    Handshake,
    Syncing {
        received: u64,
    },
    Up,
    /// The link lives, but something here keeps the stream from being applied.
    Stalled,
}

/// Dropping it ends the link.
pub struct Upstream {
    pub address: Address,
    /// The coordinator chose it, and not `replicaof`.
    pub is_coordinated: bool,
    /// The server at that address is followed only while it leads in this term.
    pub term: Option<Term>,
    /// The data is exactly the history up to the offset.
    pub can_resume: bool,
    /// Somebody has named this primary since the link was last up.
    pub is_ordered: bool,
    /// As its latest preface said.
    pub is_lasting: bool,
    pub stage: LinkStage,
    /// When the link was last up.
    pub down_since: Option<Instant>,
    pub last_heard: Instant,
    pub last_error: Option<String>,
    /// The replicas that this server had when it handed over, and has yet to send on.
    pub to_redirect: Vec<Address>,
    /// In cluster mode, as the primary last announced them.
    pub(super) members: Vec<ShardMember>,
    dropped: CancellationToken,
}

impl Upstream {
    pub fn new(address: Address, can_resume: bool, is_ordered: bool) -> Self {
        Self {
            is_coordinated: false,
            term: None,
            is_lasting: false,
            stage: LinkStage::Down,
            down_since: None,
            last_heard: Instant::now(),
            last_error: None,
            to_redirect: Vec::new(),
            members: Vec::new(),
            dropped: CancellationToken::new(),
            address,
            can_resume,
            is_ordered,
        }
    }

    pub fn in_term(address: Address, term: Term, can_resume: bool) -> Self {
        let mut upstream = Self::new(address, can_resume, true);
        (upstream.is_coordinated, upstream.term) = (true, Some(term));
        upstream
    }

    /// For a replica that waits for the coordinator to name its primary.
    pub fn nobody(can_resume: bool) -> Self {
        let mut upstream = Self::new(Address { host: "?".into(), port: 0 }, can_resume, false);
        upstream.is_coordinated = true;
        upstream
    }

    pub fn is_somebody(&self) -> bool {
        !self.is_coordinated || self.term.is_some()
    }

    pub fn start(&self, replication: &Arc<Replication>) {
        let task = Task { replication: replication.clone(), dropped: self.dropped.clone() };
        replication.surroundings.applier.spawn(self.dropped.clone().run_until_cancelled_owned(task.run()));
    }

    /// Whether `REPLICAOF` this address has nothing to do. While the link is down, it is an order to take any data.
    pub fn is_linked_to(&self, Address { host, port }: &Address) -> bool {
        let is_settled =
            self.is_ordered || matches!(self.stage, LinkStage::Syncing { .. } | LinkStage::Up | LinkStage::Stalled);
        is_settled && self.address.host.eq_ignore_ascii_case(host) && self.address.port == *port
    }

    /// The primary comes first. They are all taken to stand at `offset`.
    pub fn members(&self, offset: u64) -> Vec<ShardMember> {
        match self.members.is_empty() {
            true => vec![ShardMember::at(&self.address, offset)],
            false => self.members.iter().map(|member| ShardMember { offset, ..member.clone() }).collect(),
        }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}
