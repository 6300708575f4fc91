//! The shards as etcd describes them, for routing and reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{NodeReport, ShardRecord, Unreadable, decode};
use crate::cluster::ShardMember;
use crate::cluster::etcd::EtcdEntry;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterView {
    pub shards: BTreeMap<String, Arc<ShardView>>,
    /// etcd has been read at least once.
    pub is_loaded: bool,
    /// How often it has been read anew, as after a lost connection.
    pub reloads: u64,
    /// Why the view may be out of date.
    pub etcd_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardView {
    pub name: String,
    /// 0 until the shard has had a primary.
    pub epoch: u64,
    /// That of the latest write to its keys.
    pub revision: i64,
    /// The running servers and the in-sync set. The epoch's primary comes first, whether it lives or not.
    pub members: Vec<MemberView>,
    /// `None` while there is one.
    pub why_no_primary: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub node: ShardMember,
    pub is_in_sync: bool,
    /// Its lease in etcd lives, as it does for some seconds after a crash.
    pub is_running: bool,
    /// It is the primary, or hears from the primary.
    pub is_active: bool,
}

/// One shard's keys, decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardEntries {
    pub record: Option<ShardRecord>,
    pub reports: Vec<NodeReport>,
    pub revision: i64,
}

impl ShardEntries {
    /// `prefix` is the shard's, which all the keys start with.
    pub fn decode<'a>(prefix: &str, entries: impl IntoIterator<Item = &'a EtcdEntry>) -> Result<Self, Unreadable> {
        let (mut shard, mut reports, mut recorded_at) = (Self::default(), Vec::new(), 0);
        for EtcdEntry { key, value, revision } in entries {
            match key.strip_prefix(prefix).unwrap_or_default() {
                "record" => (shard.record, recorded_at) = (Some(decode(value)?), *revision),
                path if path.starts_with("nodes/") => reports.push((decode::<NodeReport>(value)?, *revision)),
                _ => {}
            }
            shard.revision = shard.revision.max(*revision);
        }
        for (mut report, revision) in reports {
            // A primary that has just been named counts as active until it says otherwise.
            let naming = shard.record.as_ref().filter(|it| it.primary.id == report.node.id && revision < recorded_at);
            report.active_in = naming.map(|record| record.epoch).or(report.active_in);
            shard.reports.push(report);
        }
        Ok(shard)
    }
}

impl ShardView {
    pub fn of(name: &str, ShardEntries { record, reports, revision }: &ShardEntries) -> Self {
        let epoch = record.as_ref().map_or(0, |record| record.epoch);
        let is_in_sync = |id| record.as_ref().is_some_and(|record| record.has(id));
        let outsiders = reports.iter().map(|report| &report.node).filter(|node| !is_in_sync(&node.id));
        let members = record.iter().flat_map(ShardRecord::members).chain(outsiders).map(|node| {
            let report = reports.iter().find(|report| report.node.id == node.id);
            MemberView {
                node: report.map_or(node, |report| &report.node).clone(),
                is_in_sync: is_in_sync(&node.id),
                is_running: report.is_some(),
                is_active: report.is_some_and(|report| report.active_in == Some(epoch)),
            }
        });
        let members: Vec<_> = members.collect();
        let why_no_primary = (!members.iter().any(|member| member.is_active)).then(|| {
            let troubles = reports.iter().filter_map(|report| Some((report.trouble.as_ref()?, &report.node.id)));
            match troubles.min_by_key(|(_, id)| !is_in_sync(id)) {
                Some((trouble, _)) => trouble.replace(char::is_control, " "),
                None if reports.is_empty() => "no server of the shard is running".into(),
                None => "a primary is being chosen".into(),
            }
        });
        Self { name: name.to_owned(), epoch, revision: *revision, members, why_no_primary }
    }

    /// The primary, unless the shard is known to have none.
    pub fn primary(&self) -> Option<&ShardMember> {
        self.last_primary().filter(|_| self.why_no_primary.is_none())
    }

    /// The primary of the latest epoch, which may have died.
    pub fn last_primary(&self) -> Option<&ShardMember> {
        self.members.first().filter(|_| self.epoch > 0).map(|member| &member.node)
    }

    /// Every member but [`ShardView::last_primary`].
    pub fn replicas(&self) -> impl Iterator<Item = &MemberView> {
        self.members.iter().skip(usize::from(self.epoch > 0))
    }

    /// With the primary first.
    pub fn in_sync(&self) -> impl Iterator<Item = &ShardMember> {
        self.members.iter().filter(|member| member.is_in_sync).map(|member| &member.node)
    }
}

impl ClusterView {
    /// A shard that etcd has forgotten, or knows only from an earlier epoch, stays as it was until it is written again.
    pub(super) fn reload<'a>(&mut self, shards: &str, entries: impl IntoIterator<Item = &'a EtcdEntry>) {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            shard_of(shards, &entry.key).into_iter().for_each(|name| by_shard.entry(name).or_default().push(entry));
        }
        let is_forgotten = by_shard.is_empty();
        self.shards.retain(|name, _| is_forgotten || by_shard.contains_key(name.as_str()));
        by_shard.into_iter().for_each(|(name, entries)| self.set(shards, name, entries));
        (self.is_loaded, self.reloads, self.etcd_error) = (true, self.reloads + 1, None);
    }

    pub(super) fn update(&mut self, shards: &str, entries: &BTreeMap<String, EtcdEntry>, changed: &[String]) {
        for name in changed.iter().filter_map(|key| shard_of(shards, key)).collect::<BTreeSet<_>>() {
            let prefix = format!("{shards}{name}/");
            let record = format!("{prefix}record");
            let own =
                entries.range(prefix.clone()..).map(|(_, entry)| entry).take_while(|it| it.key.starts_with(&prefix));
            let own: Vec<_> = own.collect();
            if own.is_empty() || changed.contains(&record) {
                self.shards.remove(name);
            }
            if !own.is_empty() {
                self.set(shards, name, own);
            }
        }
    }

    fn set(&mut self, shards: &str, name: &str, entries: Vec<&EtcdEntry>) {
        let view = match ShardEntries::decode(&format!("{shards}{name}/"), entries) {
            Ok(entries) => ShardView::of(name, &entries),
            Err(error) => {
                ShardView { name: name.into(), why_no_primary: Some(error.to_string()), ..Default::default() }
            }
        };
        if self.shards.get(name).is_none_or(|known| known.epoch <= view.epoch) {
            self.shards.insert(name.to_owned(), Arc::new(view));
        }
    }
}

fn shard_of<'a>(shards: &str, key: &'a str) -> Option<&'a str> {
    Some(key.strip_prefix(shards)?.split_once('/')?.0)
}
