//! `moonwake cluster`: moving slots between the shards.

mod mover;
mod plan;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use self::mover::Mover;
use self::plan::PlannedMove;
use super::connection::{Target, TlsFiles};
use super::output::{GOOD, count, printable, progress_bar, say, say_json};
use crate::cluster::SlotMap;

const PATIENCE_SECONDS: u64 = 30;

/// Spread a cluster's slots over its shards, or remove one
#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Give every shard the same number of slots, moving as few as possible
    #[command(after_help = "\
Examples:
  moonwake cluster rebalance redis://node-1:6379 --dry-run
  moonwake cluster rebalance redis://node-1:6379

Clients go on working. It can be interrupted and run again.")]
    Rebalance(ClusterOptions),
    /// Move a shard's slots to the others, and take it out of the cluster
    #[command(after_help = "\
Example:
  moonwake cluster remove-shard redis://node-1:6379 c

Clients go on working. It can be interrupted and run again. Stop the shard's servers afterwards.")]
    RemoveShard {
        #[command(flatten)]
        options: ClusterOptions,
        /// The shard, as its servers' --shard names it
        #[arg(help_heading = None)]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct ClusterOptions {
    /// Any server of the cluster
    url: String,
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// How long to keep trying while a server or etcd is down
    #[arg(long, default_value_t = PATIENCE_SECONDS, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(..=86_400))]
    timeout: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

/// Rebalances, and prints nothing.
pub fn spread(target: &Target) -> Result<()> {
    Mover::new(target, Duration::from_secs(PATIENCE_SECONDS))?.follow(plan::rebalance).map(drop)
}

impl Cluster {
    pub fn run(self) -> Result<ExitCode> {
        let (options, leaving) = match &self {
            Self::Rebalance(options) => (options, None),
            Self::RemoveShard { options, name } => (options, Some(&**name)),
        };
        let mut mover = Mover::new(&Target::parse(&options.url, &options.tls)?, Duration::from_secs(options.timeout))?;
        leaving.into_iter().try_for_each(|name| check_removal(&mover.map, name))?;
        let plan = |map: &SlotMap| leaving.map_or_else(|| plan::rebalance(map), |name| plan::drain(map, name));
        let (moves, tell) = (plan(&mover.map), |line: String| (!options.json).then(|| say!("{line}")));
        for PlannedMove { from, to, slots } in &moves {
            tell(printable(&format!("{from} -> {to}: {} ({slots})", count(slots.len(), "slot", "slots"))));
        }
        if options.dry_run {
            let slots = count(moves.iter().map(|it| it.slots.len()).sum(), "slot", "slots");
            tell(format!("Dry run: {slots} would move, and nothing was changed."));
        } else {
            mover.progress = progress_bar(0, "slots");
            let moved = mover.follow(plan)?;
            mover.progress.finish_and_clear();
            leaving.into_iter().try_for_each(|name| mover.retire(name))?;
            let outcome = match leaving {
                Some(name) => format!("Shard {} is removed, and its servers can be stopped.", printable(name)),
                None => "The shards are balanced.".into(),
            };
            tell(format!("{GOOD}Moved{GOOD:#} {}. {outcome}", count(moved, "slot", "slots")));
        }
        if options.json {
            say_json(&json!({"ok": true, "dry_run": options.dry_run, "moves": moves}))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn check_removal(map: &SlotMap, name: &str) -> Result<()> {
    let active = Vec::from_iter(map.shards.iter().filter(|(_, it)| !it.retired).map(|(name, _)| &**name));
    ensure!(map.shards.contains_key(name), "there is no shard {name}: the shards are {}", active.join(", "));
    ensure!(active != [name], "{name} is the only shard, so its slots have nowhere to go");
    Ok(())
}
