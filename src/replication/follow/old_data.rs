//! What becomes of a replica's data when its primary asks for a full sync.

use std::sync::Arc;

use tracing::warn;

use crate::persistence::files::{Disk, Temporary};
use crate::replication::History;
use crate::replication::preface::Preface;

const PREFIX: &str = "discarded-";
const SUFFIX: &str = ".rdb";
const MAX_SET_ASIDE: usize = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    /// The primary has every write in it.
    Replaced,
    SetAside,
    /// The primary has lost its data, or is another server altogether. This may be the only copy.
    Kept,
}

/// A replica that holds data.
pub struct OldData<'a> {
    pub history: &'a History,
    pub last_write: u64,
    pub has_local_writes: bool,
    /// Somebody has asked for this primary's data.
    pub is_ordered: bool,
}

impl OldData<'_> {
    /// The snapshot on offer is of `theirs` at `offset`.
    pub fn fate(&self, preface: &Preface, theirs: &History, offset: u64) -> Fate {
        // A replica higher up the chain has already decided.
        let replaced = preface.notes.replaced.as_ref().and_then(|text| History::parse(text.as_bytes()));
        let is_related = [theirs].into_iter().chain(&replaced).any(|history| history.is_related_to(self.history));
        if !is_related && !self.is_ordered && preface.is_lasting() {
            Fate::Kept
        } else if self.history.is_within(self.last_write, theirs, offset) && !self.has_local_writes {
            Fate::Replaced
        } else {
            Fate::SetAside
        }
    }
}

/// Keeps a snapshot of the old data, and removes the oldest of its kind beyond the limit.
pub fn set_aside(disk: &Arc<dyn Disk>, snapshot: Temporary) -> anyhow::Result<()> {
    let mut earlier = disk.list(".")?;
    earlier.retain(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
    earlier.sort();
    let name = format!("{PREFIX}{}{SUFFIX}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
    snapshot.keep_as(&name)?;
    warn!("This server may have writes that its primary lacks. Its data from before the full sync is in {name}");
    Ok(earlier.iter().rev().skip(MAX_SET_ASIDE - 1).try_for_each(|name| disk.remove(name))?)
}

#[cfg(test)]
mod tests {
    use super::Fate::{Kept, Replaced, SetAside};
    use super::*;
    use crate::replication::ReplicationId;

    fn fresh() -> History {
        History::new(ReplicationId::random())
    }

    fn from_moonwake(history: &History) -> Preface {
        Preface { history: Some(history.clone()), ..Preface::default() }
    }

    #[test]
    fn data_is_set_aside_unless_the_primary_has_all_of_it() {
        let first = fresh();
        let fate = |history, theirs: &History, offset| {
            let old = OldData { history, last_write: 100, has_local_writes: false, is_ordered: false };
            old.fate(&from_moonwake(theirs), theirs, offset)
        };
        assert_eq!(fate(&first, &first, 100), Replaced);
        assert_eq!(fate(&first, &first, 99), SetAside);
        assert_eq!(fate(&first, &first.fork(100), 500), Replaced);
        assert_eq!(fate(&first, &first.fork(99), 500), SetAside);
        let (promoted_and_idle, promoted_and_written) = (first.fork(100), first.fork(50));
        assert_eq!(fate(&promoted_and_idle, &first, 500), Replaced);
        assert_eq!(fate(&promoted_and_written, &first, 500), SetAside);
    }

    #[test]
    fn unrelated_data_is_taken_only_if_that_was_meant() {
        let (ours, theirs) = (fresh(), fresh());
        let old = OldData { history: &ours, last_write: 100, has_local_writes: false, is_ordered: false };
        let mut preface = from_moonwake(&theirs);
        assert_eq!(old.fate(&preface, &theirs, 500), Kept);
        assert_eq!(OldData { is_ordered: true, ..old }.fate(&preface, &theirs, 500), SetAside);
        assert_eq!(old.fate(&Preface::default(), &theirs, 500), SetAside);
        preface.notes.replaced = Some(fresh().to_string());
        assert_eq!(old.fate(&preface, &theirs, 500), Kept);
        preface.notes.replaced = Some(ours.to_string());
        assert_eq!(old.fate(&preface, &theirs, 500), SetAside);
    }
}
