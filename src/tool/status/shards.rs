//! What servers with a coordinator say of their shards.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::tool::connection::Fields;
use crate::tool::output::{NOTICE, STRONG, printable};
use crate::tool::topology::TopologyMember;

#[derive(Serialize)]
pub struct ShardReport {
    pub name: String,
    pub epoch: u64,
    pub primary: Option<String>,
    /// The addresses of the servers that have every acknowledged write.
    pub in_sync: Vec<String>,
    pub why_no_primary: Option<String>,
}

/// Where servers disagree, the latest epoch is believed, and in that its primary.
pub fn of(members: &[TopologyMember]) -> Vec<ShardReport> {
    let mut reports: Vec<_> = members.iter().flat_map(|member| &member.info).collect();
    reports.sort_by_key(|info| (info.number::<u64>("shard_epoch"), info.text("role") == Some("master")));
    let by_name: BTreeMap<_, _> =
        reports.into_iter().filter_map(ShardReport::new).map(|it| (it.name.clone(), it)).collect();
    by_name.into_values().collect()
}

impl ShardReport {
    fn new(info: &Fields) -> Option<Self> {
        let text = |name| info.text(name).unwrap_or_default().to_owned();
        let has_primary = text("shard_has_primary") == "1";
        Some(Self {
            name: info.text("shard_name")?.into(),
            epoch: info.number("shard_epoch")?,
            primary: has_primary.then(|| text("shard_primary")),
            in_sync: text("shard_in_sync").split_terminator(',').map(String::from).collect(),
            why_no_primary: (!has_primary).then(|| text("shard_no_primary_reason")),
        })
    }

    pub fn problem(&self) -> Option<String> {
        Some(printable(&format!("shard {} has no primary: {}", self.name, self.why_no_primary.as_ref()?)))
    }
}

impl fmt::Display for ShardReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let in_sync = if self.in_sync.is_empty() { "none".into() } else { printable(&self.in_sync.join(", ")) };
        write!(f, "{STRONG}Shard {}{STRONG:#}, epoch {}, in sync: {in_sync}", printable(&self.name), self.epoch)?;
        if self.in_sync.len() == 1 { write!(f, " {NOTICE}(the only copy){NOTICE:#}") } else { Ok(()) }
    }
}
