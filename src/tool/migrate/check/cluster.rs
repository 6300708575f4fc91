//! A Redis Cluster, shard by shard.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::report::CheckReport;
use super::{StartPlan, check_pair};
use crate::cluster::SlotSet;
use crate::tool::connection::{ServerConnection, Target};
use crate::tool::functions::fetch;
use crate::tool::migrate::pairing::{claimed_slots, is_resharding, pairings};
use crate::tool::output::shell_word;
use crate::tool::shards::shards;

pub fn check(source: &mut ServerConnection, target: Option<&Target>, report: &mut CheckReport) -> Result<StartPlan> {
    let pairings = target.map(|target| pairings(&source.target, target)).transpose()?;
    let (mut config, mut commands, mut covered) = (None, Vec::new(), SlotSet::NONE);
    let mut libraries = BTreeMap::new();
    for shard in shards(source)?.iter().filter(|shard| !shard.slots.is_empty()) {
        let (name, slots, primary) = (&shard.name, &shard.slots, shard.primary()?);
        let follower = pairings.iter().flatten().find(|it| it.shard == *name).and_then(|it| it.target.as_ref());
        config.get_or_insert(check_pair(primary, follower, report)?);
        covered = &covered | slots;
        let (host, port) = primary.host_and_port();
        commands.push(format!("--shard {name} --shard-slots {slots} --replicaof {} {port}", shell_word(host)));

        let mut server = primary.connect()?;
        if report.unless_refused("slots", is_resharding(&mut server)) == Some(true) {
            report.problem("slots", format!("{primary} is moving a slot: let that end first"));
        }
        if server.info("keyspace")?.databases().any(|(db, _)| db > 0) {
            report.problem("keys", format!("{primary} uses several databases, and a cluster here has one"));
        }
        for (library, found) in fetch(&mut server).unwrap_or_default() {
            if *libraries.entry(library.clone()).or_insert_with(|| found.code.clone()) != found.code {
                report.problem(
                    "libraries",
                    format!("{library} differs between the shards, and a cluster here has one version"),
                );
            }
        }
        match follower {
            Some(follower) => {
                let claimed = report.unless_refused("slots", claimed_slots(&mut follower.connect()?));
                if claimed.is_some_and(|claimed| claimed != *slots) {
                    report.problem("slots", format!("{follower} needs --shard-slots {slots}"));
                }
            }
            None if target.is_some() => {
                report.problem("slots", format!("no moonwake server follows {primary}, which is {name}"))
            }
            None => {}
        }
    }
    if covered != SlotSet::ALL {
        report.problem("slots", format!("no shard has {}", &SlotSet::ALL - &covered));
    }
    Ok(StartPlan { config: config.context("the cluster has no slots")?, shards: commands })
}
