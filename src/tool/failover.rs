//! `moonwake failover`: changing the primary of a shard that has a coordinator.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::connection::{DEFAULT_URL, Fields, ServerConnection, Target, TlsFiles, without_credentials};
use super::output::{printable, say};
use super::topology::connect_to_member;

/// Make another server the primary of a shard that has a coordinator
///
/// The primary hands over to an in-sync replica, and no write is lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake failover
  moonwake failover redis://node-1:6379 --to node-2:6379
  moonwake failover redis://node-3:6379 --force")]
pub struct FailoverOrder {
    /// Any server of the shard
    #[arg(env = "MOONWAKE_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// The new primary, as HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    to: Option<String>,
    /// If no in-sync server can take over, promote one that has missed writes
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

struct Reached {
    server: ServerConnection,
    info: Fields,
}

impl Reached {
    fn at(target: &Target) -> Result<Self> {
        let info = connect_to_member(target)?.info("replication")?;
        ensure!(
            info.text("shard_name").is_some(),
            "{target} has no coordinator: send its primary the FAILOVER command, or ask Sentinel"
        );
        Ok(Self { server: target.connect()?, info })
    }

    fn text(&self, field: &str) -> &str {
        self.info.text(field).unwrap_or_default()
    }

    fn has_primary(&self) -> bool {
        self.text("shard_has_primary") == "1"
    }

    fn is_in_sync(&self) -> bool {
        self.text("shard_is_in_sync") == "1"
    }

    fn offset(&self) -> u64 {
        self.info.number("master_repl_offset").unwrap_or(0)
    }

    /// The running servers of its shard that answer.
    fn running(&self) -> impl Iterator<Item = Self> {
        self.text("shard_running").split(',').filter_map(|address| neighbour(&self.server.target, address).ok())
    }

    fn fail_over(&mut self, options: &[&str]) -> Result<ExitCode> {
        self.server.ask::<()>(redis::cmd("SHARD").arg("FAILOVER").arg(options))?;
        self.info = self.server.info("replication")?;
        let [name, primary, epoch] = ["shard_name", "shard_primary", "shard_epoch"].map(|it| printable(self.text(it)));
        say!("{primary} is the primary of {name}, in epoch {epoch}");
        Ok(ExitCode::SUCCESS)
    }
}

impl FailoverOrder {
    pub fn run(self) -> Result<ExitCode> {
        let target = Target::parse(&self.url, &self.tls)?;
        let chosen = self.to.as_deref().map(|address| neighbour(&target, address)).transpose()?;
        let mut start = match Reached::at(&target) {
            Ok(start) => start,
            // A script keeps it from describing itself, but not from handing over.
            Err(_) if is_busy(&target) => {
                let mut primary = Reached { server: target.connect()?, info: Fields::default() };
                let id = chosen.as_ref().map(|chosen| chosen.text("shard_node_id"));
                return primary.fail_over(&id.map_or(Vec::new(), |id| vec!["TO", id]));
            }
            Err(error) => return Err(error),
        };
        if let Some(chosen) = chosen.as_ref().filter(|chosen| chosen.text("shard_name") != start.text("shard_name")) {
            bail!("{} is in another shard: give the URL of a server in that one", chosen.server.target);
        }
        match chosen {
            Some(mut chosen) if chosen.has_primary() || !self.force => {
                let id = chosen.text("shard_node_id").to_owned();
                chosen.fail_over(&["TO", &id])
            }
            Some(chosen) => force(chosen),
            None if start.has_primary() || !self.force => start.fail_over(&[]),
            None => {
                let others: Vec<_> = start.running().collect();
                let merit = |node: &Reached| (node.has_primary(), node.is_in_sync(), node.offset());
                let mut best = others.into_iter().fold(start, |a, b| std::cmp::max_by_key(b, a, merit));
                if best.has_primary() { best.fail_over(&[]) } else { force(best) }
            }
        }
    }
}

fn neighbour(start: &Target, address: &str) -> Result<Reached> {
    let address = without_credentials(address);
    let host_and_port = address.rsplit("://").next().and_then(|it| it.trim_end_matches('/').rsplit_once(':'));
    let parsed = host_and_port.and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let (host, port) = parsed.with_context(|| format!("{} is not HOST:PORT", printable(&address)))?;
    Reached::at(&start.sibling(host, port))
}

fn is_busy(target: &Target) -> bool {
    let Ok(mut server) = target.connect() else { return false };
    redis::cmd("PING").exec(&mut server.link).is_err_and(|error| error.code() == Some("BUSY"))
}

fn force(mut node: Reached) -> Result<ExitCode> {
    let (target, members) = (&node.server.target, printable(&node.text("shard_in_sync").replace(',', ", ")));
    say!("{target} has no primary: {}", printable(node.text("shard_no_primary_reason")));
    say!("Promoting it by force, with its data up to offset {}.", node.offset());
    if members.is_empty() {
        say!("Writes that reach the server it has replicated from now on may be lost.");
    } else {
        say!("Acknowledged writes after that, which the in-sync set ({members}) may have, may be lost.");
        say!("A server that returns with such writes saves its data as discarded-*.rdb, or keeps it and stays out.");
    }
    node.fail_over(&["FORCE"])
}
