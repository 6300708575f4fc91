//! `role.cbor`: the role that the server had last, which wins over a `replicaof` line that has not changed since.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Address;
use crate::persistence::{Disk, Format, Result};

const FORMAT: Format = Format { file: "role.cbor", name: "moonwake-role", version: 1 };

/// A server that has only ever been a primary needs no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedRole {
    /// What `replicaof` said when this was saved.
    pub line: Option<Address>,
    pub primary: Option<Address>,
    /// Somebody has named that primary since the link was last up, so its data is wanted whatever it is.
    pub is_ordered: bool,
}

impl SavedRole {
    pub fn read(disk: &Arc<dyn Disk>) -> Result<Self> {
        Ok(FORMAT.read(disk)?.unwrap_or_default())
    }

    /// The role for a start at which `replicaof` says `line`.
    pub fn under(&self, line: Option<Address>) -> Self {
        if line == self.line {
            return self.clone();
        }
        Self { is_ordered: line.is_some() && (self.is_ordered || line != self.primary), primary: line.clone(), line }
    }

    /// Changes nothing unless the file has changed too.
    pub fn save(&mut self, disk: &Arc<dyn Disk>, role: Self) -> Result<()> {
        if role != *self {
            FORMAT.write(disk, &role)?;
            *self = role;
        }
        Ok(())
    }
}
