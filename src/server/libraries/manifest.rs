//! Which libraries a cluster has. Plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::scripting::Libraries;

const MAX_DELETIONS: usize = 256;

/// One state of the libraries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    /// Tells apart the lines of editions that began independently, whose numbers cannot be compared.
    pub lineage: u32,
    pub number: u64,
}

impl Edition {
    /// Numbers follow the clock where they can, so that none is used again after etcd has gone back in time.
    pub fn after(last: Option<Self>, now: u64) -> Self {
        match last {
            Some(last) => Self { number: now.max(last.number.saturating_add(1)), ..last },
            None => Self { lineage: fastrand::u32(..), number: now },
        }
    }
}

/// Who made a change, and in which edition.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authorship {
    pub shard: String,
    pub edition: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub sha1: String,
    /// Names the keys that hold its source.
    pub upload: String,
    pub stamp: Authorship,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LibraryManifest {
    pub edition: Edition,
    pub libraries: BTreeMap<String, Listed>,
    /// The latest of `FUNCTION DELETE`, oldest first.
    pub deletions: Vec<(String, Authorship)>,
}

impl LibraryManifest {
    /// Lists `libraries`. Those that are as in `base` keep their entries.
    pub fn of(libraries: &Libraries, base: Option<&Self>, edition: Edition, shard: &str) -> Self {
        let stamp = Authorship { shard: shard.into(), edition: edition.number };
        let list = |name: &str, sha1: String| match base.and_then(|base| base.libraries.get(name)) {
            Some(listed) if listed.sha1 == sha1 => listed.clone(),
            _ => Listed { sha1, upload: format!("{:016x}", fastrand::u64(..)), stamp: stamp.clone() },
        };
        let deletions = base.iter().flat_map(|base| &base.deletions).filter(|(name, _)| !libraries.contains(name));
        Self {
            edition,
            libraries: libraries.iter().map(|it| (it.name.clone(), list(&it.name, it.sha1().into()))).collect(),
            deletions: deletions.cloned().collect(),
        }
    }

    pub fn note_deletion(&mut self, name: String, shard: &str) {
        self.deletions.push((name, Authorship { shard: shard.into(), edition: self.edition.number }));
        self.deletions.drain(..self.deletions.len().saturating_sub(MAX_DELETIONS));
    }

    pub fn has(&self, name: &str, sha1: &str) -> bool {
        self.libraries.get(name).is_some_and(|listed| listed.sha1 == sha1)
    }

    pub fn describes(&self, libraries: &Libraries) -> bool {
        self.libraries.len() == libraries.iter().len() && libraries.iter().all(|it| self.has(&it.name, it.sha1()))
    }

    /// Its entries that `other` lacks.
    pub fn beyond<'a>(&'a self, other: Option<&'a Self>) -> impl Iterator<Item = (&'a String, &'a Listed)> {
        let upload_of = move |name| Some(&other?.libraries.get(name)?.upload);
        self.libraries.iter().filter(move |(name, listed)| upload_of(*name) != Some(&listed.upload))
    }
}
