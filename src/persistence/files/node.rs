//! `node.cbor`: the id by which other servers know this data directory. An emptied directory is a new node.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::info;

use super::error::InFile;
use super::standing::NODE as FORMAT;
use super::{Disk, Result};
use crate::config::Config;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeIdentity {
    /// 40 hex digits.
    pub id: String,
    /// The directory's inode and time of birth, which a copy does not share.
    pub directory: (u64, Option<SystemTime>),
    /// The machine's name and where the server listens.
    address: String,
}

impl NodeIdentity {
    /// A copy of the directory keeps the id only if it takes the original's place. Otherwise both may be running.
    pub fn establish(disk: &Arc<dyn Disk>, config: &Config) -> Result<Self> {
        let metadata = config.dir.metadata().in_file(".")?;
        let directory = (metadata.ino(), metadata.created().ok());
        let hosts: Vec<_> = config.bind.iter().map(|it| &it.host).chain(&config.cluster_announce_ip).collect();
        let address = format!("{:?} {hosts:?} {} {}", rustix::system::uname().nodename(), config.port, config.tls_port);
        let saved: Option<Self> = FORMAT.read(disk)?;
        let id = match &saved {
            Some(saved) if saved.directory == directory || saved.address == address => saved.id.clone(),
            _ => {
                saved.as_ref().inspect(|it| info!("The directory is a copy of node {}, so it gets a new id", it.id));
                let mut id = [0; 20];
                getrandom::fill(&mut id).expect("the system has no randomness");
                hex::encode(id)
            }
        };
        let identity = Self { id, directory, address };
        if saved.as_ref() != Some(&identity) {
            FORMAT.write(disk, &identity)?;
        }
        Ok(identity)
    }
}
