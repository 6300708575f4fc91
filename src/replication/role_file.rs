//! `role.cbor`: the role that the server had last, which wins over a `replicaof` line that has not changed since.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Address;
use crate::persistence::files::standing::ROLE as FORMAT;
use crate::persistence::files::{Disk, Result};

/// A server that has only ever been a primary needs no file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedRole {
    line: Option<Address>,
    pub primary: Option<Address>,
    /// Somebody has named that primary since the link was last up, so its data is wanted whatever it is.
    pub is_ordered: bool,
}

#[derive(Default)]
pub struct RoleFile {
    /// What `replicaof` would say at the next start, unless somebody changes it.
    pub line: Option<Address>,
    saved: SavedRole,
}

impl RoleFile {
    pub fn read(disk: &Arc<dyn Disk>, line: Option<Address>) -> Result<Self> {
        Ok(Self { line, saved: FORMAT.read(disk)?.unwrap_or_default() })
    }

    pub fn role_at_start(&self) -> SavedRole {
        let Self { line, saved } = self;
        if *line == saved.line {
            return saved.clone();
        }
        SavedRole { is_ordered: saved.is_ordered || *line != saved.primary, primary: line.clone(), line: line.clone() }
    }

    pub fn save(&mut self, disk: &Arc<dyn Disk>, primary: Option<Address>, is_ordered: bool) -> Result<()> {
        let role = SavedRole { line: self.line.clone(), primary, is_ordered };
        if role != self.saved {
            FORMAT.write(disk, &role)?;
            self.saved = role;
        }
        Ok(())
    }
}
