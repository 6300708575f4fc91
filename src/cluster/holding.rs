//! What a shard itself knows of its slots. It is part of the shard's data, so it is logged, confirmed and replicated
//! with the keys, and it outlasts anything that happens to etcd.
//!
//! ```text
//! source:           copying ──► Frozen ─────────────────► Given ──► (none)
//!                      │           │        ▲ swap in etcd   │    ▲
//! target:  Receiving ◄─┘           └─► Ready                 └─► adopted
//! ```
//!
//! A slot has one writer because the source records `Frozen` and the target `Ready` before the swap is sent, and neither
//! goes back unless the other side's record shows that it was not sent and never will be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::SlotSet;
use super::coordinator::{self, Unreadable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// As in the [`SlotMap`](super::SlotMap).
    pub cluster: u64,
    pub shard: String,
    pub epoch: u64,
    pub slots: SlotSet,
    /// A shard takes part in one move at a time.
    pub transfer: Option<Transfer>,
    /// The latest move that it has taken from each other shard, which that shard may yet ask about.
    pub adopted: BTreeMap<String, Adoption>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub id: String,
    /// The shard at the other end.
    pub peer: String,
    pub slots: SlotSet,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The target has part of a copy, which it may drop at any time.
    Receiving,
    /// The target has all of it, and keeps it until it knows the outcome.
    Ready,
    /// The source serves the slots no longer, and does not know the outcome.
    Frozen,
    /// The source has dropped the slots, and has yet to hear that the target has adopted them.
    Given,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    pub id: String,
    pub epoch: u64,
}

/// In a target's refusal of a move, where the tool looks for it.
pub const NO_ROOM: &str = "do not fit under this shard's maxmemory";

impl Stage {
    pub fn is_incoming(self) -> bool {
        matches!(self, Self::Receiving | Self::Ready)
    }
}

impl Holding {
    pub fn encode(&self) -> Vec<u8> {
        coordinator::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        coordinator::decode(bytes)
    }

    pub fn transfer_at(&self, stage: Stage) -> Option<&Transfer> {
        self.transfer.as_ref().filter(|transfer| transfer.stage == stage)
    }

    pub fn incoming(&self) -> Option<&Transfer> {
        self.transfer.as_ref().filter(|transfer| transfer.stage.is_incoming())
    }

    /// The slots that are its own for certain.
    pub fn open_slots(&self) -> SlotSet {
        &self.slots - self.transfer_at(Stage::Frozen).map_or(&SlotSet::NONE, |frozen| &frozen.slots)
    }

    pub fn with_transfer(&self, transfer: Option<Transfer>) -> Self {
        Self { transfer, ..self.clone() }
    }

    /// Once its move is known to have been committed at `epoch`.
    pub fn after_commit(&self, epoch: u64) -> Self {
        let mut next = Self { epoch: epoch.max(self.epoch), ..self.clone() };
        match next.transfer.take() {
            Some(Transfer { id, peer, slots, stage: Stage::Receiving | Stage::Ready }) => {
                next.slots = &next.slots | &slots;
                next.adopted.insert(peer, Adoption { id, epoch });
            }
            Some(outgoing) => {
                next.slots = &next.slots - &outgoing.slots;
                next.transfer = Some(Transfer { stage: Stage::Given, ..outgoing });
            }
            None => {}
        }
        next
    }
}
