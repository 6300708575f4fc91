//! `shard.cbor`: the machine's [`Memory`], and what shows whether the data has survived a restart whole.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::machine::{DataHeld, Memory};
use crate::config::Config;
use crate::persistence::files::standing::SHARD as FORMAT;
use crate::persistence::files::{Disk, NodeIdentity, Result};
use crate::replication::{Token, Verdict};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Saved {
    /// The deployment, the shard and the node that the memory belongs to.
    owner: [String; 3],
    memory: Memory,
    /// While these stay the same, the kernel has all that was written to the log, synced or not.
    boot: Option<String>,
    directory: (u64, Option<SystemTime>),
    is_logging: bool,
    /// Where the data stood when the server stopped in good order.
    closed_at: Option<String>,
}

pub struct MemoryFile {
    disk: Arc<dyn Disk>,
    /// As the last process left it.
    found: Option<Saved>,
    current: Saved,
    is_written: bool,
}

impl MemoryFile {
    pub fn read(disk: &Arc<dyn Disk>, config: &Config, identity: &NodeIdentity) -> Result<Self> {
        let name = config.coordinator.as_ref().map(|url| url.name.clone()).unwrap_or_default();
        let owner = [name, config.shard.clone(), identity.id.clone()];
        let found = FORMAT.read::<Saved>(disk)?.filter(|saved| saved.owner == owner);
        let current = Saved {
            owner,
            memory: found.as_ref().map(|found| found.memory.clone()).unwrap_or_default(),
            boot: std::fs::read_to_string(BOOT_ID).ok(),
            directory: identity.directory,
            is_logging: false,
            closed_at: None,
        };
        Ok(Self { disk: disk.clone(), found, current, is_written: false })
    }

    pub fn memory(&self) -> &Memory {
        &self.current.memory
    }

    /// Whether the data that was recovered is all that the last process had.
    pub fn vouches_for(&self, recovered: &DataHeld) -> bool {
        let (Some(found), current) = (&self.found, &self.current) else { return false };
        match found.closed_at.as_ref().and_then(|text| Token::parse(text.as_bytes())) {
            Some(token) => recovered.history.judge(token, recovered.offset) == Verdict::Applied,
            None => {
                found.is_logging
                    && found.boot.is_some()
                    && (&found.boot, found.directory) == (&current.boot, current.directory)
            }
        }
    }

    pub fn save(&mut self, memory: &Memory, is_logging: bool) -> Result<()> {
        if self.is_written && (memory, is_logging) == (&self.current.memory, self.current.is_logging) {
            return Ok(());
        }
        self.write(Saved { memory: memory.clone(), is_logging, ..self.current.clone() })
    }

    pub fn close(&mut self, position: Token) -> Result<()> {
        // Until the first write, the file vouches for nothing that this process has checked.
        if !self.is_written {
            return Ok(());
        }
        self.write(Saved { closed_at: Some(position.to_string()), ..self.current.clone() })
    }

    fn write(&mut self, saved: Saved) -> Result<()> {
        FORMAT.write(&self.disk, &saved)?;
        (self.current, self.is_written) = (saved, true);
        Ok(())
    }
}
