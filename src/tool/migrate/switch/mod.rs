//! `moonwake migrate switch`

mod fence;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::pairing::is_stock_cluster;
use super::stream;
use crate::tool::connection::{Fields, ServerConnection, Target, TlsFiles};
use crate::tool::output::{GOOD, complain, say};
use crate::tool::shards::is_coordinated;
use crate::tool::topology::{Topology, primary_of};

/// Make a replica the primary, and have the old primary and its other replicas follow it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  moonwake migrate switch redis://old:6379 redis://new:6379

No write is lost. To go back, run it with the two exchanged. It can be run again after an interruption.
From a Redis Cluster, or to a server with a coordinator, it leaves the old servers refusing writes instead.")]
pub struct Switch {
    /// The primary
    source: String,
    /// Its replica that is to take over
    target: String,
    /// How long writes may pause before the switch is given up
    #[arg(long, default_value_t = 5, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    #[command(flatten)]
    tls: TlsFiles,
}

impl Switch {
    pub fn run(self) -> Result<ExitCode> {
        let [source, target] = [&self.source, &self.target].map(|url| Target::parse(url, &self.tls)?.connect());
        let (mut source, mut target) = (source?, target?);
        let (old, new) = (source.info("default")?, target.info("default")?);
        ensure!(old.text("run_id") != new.text("run_id"), "{} and {} are one server", source.target, target.target);
        ensure!(!is_coordinated(&old), "{} has a coordinator: use `moonwake failover`", source.target);
        if is_stock_cluster(&old) || is_coordinated(&new) {
            return fence::switch(&mut source, &target.target).map(|()| ExitCode::SUCCESS);
        }
        ensure!(
            stream::is_shared(&old, &new),
            "{} is not following {}: see `moonwake migrate check`",
            target.target,
            source.target
        );
        // They are listed now, because a primary that steps down may drop them.
        let (successor, others) = split_replicas(&source.target, &target.target, &new)?;
        if new.text("role") != Some("master") {
            let successor = successor
                .with_context(|| format!("{} is not among the replicas of {}", target.target, source.target))?;
            self.fail_over(&mut source, &mut target, &successor)?;
        }
        let demoted = source.info("replication")?;
        let primary = primary_of(&source.target, &demoted)
            .with_context(|| format!("both are primaries now: send REPLICAOF to {}", source.target))?;
        say!("{GOOD}{} is the primary{GOOD:#}, and {} follows it.", target.target, source.target);
        let mut is_whole = true;
        for replica in others {
            match self.redirect(&replica, &source.target, &primary) {
                Ok(()) => say!("{replica} follows it too."),
                Err(error) => {
                    complain(&error.context(format!("{replica} still follows {}", source.target)));
                    is_whole = false;
                }
            }
        }
        Ok(ExitCode::from(u8::from(!is_whole)))
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    fn fail_over(
        &self,
        source: &mut ServerConnection,
        target: &mut ServerConnection,
        successor: &Target,
    ) -> Result<()> {
        let (host, port) = successor.host_and_port();
        // The pause then lasts only for the latest writes.
        stream::wait_for(target, stream::offset(&source.info("replication")?).unwrap_or(0))?;
        let timeout = self.patience().as_millis() as u64;
        source.ask::<()>(redis::cmd("FAILOVER").arg("TO").arg(host).arg(port).arg("TIMEOUT").arg(timeout))?;
        let is_over = |info: &Fields| info.text("master_failover_state") == Some("no-failover");
        // A stock primary that is not let in tries for ever, with its writes paused.
        if !wait_until(source, self.patience() + Duration::from_secs(1), is_over)?
            && target.info("replication")?.text("role") != Some("master")
        {
            source.ask::<()>(redis::cmd("FAILOVER").arg("ABORT"))?;
        }
        ensure!(
            target.info("replication")?.text("role") == Some("master"),
            "{} did not take over, so {} is still the primary: `moonwake migrate check` with both may say why",
            target.target,
            source.target
        );
        Ok(())
    }

    /// A replica that the new primary does not let in goes back behind the old.
    fn redirect(&self, replica: &Target, old: &Target, new: &Target) -> Result<()> {
        let mut replica = replica.connect()?;
        let before = primary_of(old, &replica.info("replication")?).context("it is no replica")?;
        let follow = |replica: &mut ServerConnection, primary: &Target| {
            let (host, port) = primary.host_and_port();
            replica.ask::<()>(redis::cmd("REPLICAOF").arg(host).arg(port))
        };
        follow(&mut replica, new)?;
        let is_accepted = |info: &Fields| {
            info.text("master_link_status") == Some("up") || info.text("master_sync_in_progress") == Some("1")
        };
        if !wait_until(&mut replica, self.patience(), is_accepted)? {
            follow(&mut replica, &before)?;
            bail!("it could not attach to {new}: check its masteruser and masterauth");
        }
        Ok(())
    }
}

/// The target by the address that the source knows, which alone `FAILOVER` takes, and the source's other replicas.
fn split_replicas(source: &Target, target: &Target, new: &Fields) -> Result<(Option<Target>, Vec<Target>)> {
    let mut replicas = Topology::below(source)?.members;
    replicas.retain(|member| member.primary == Some(0));
    let by_id = replicas.iter().position(|it| it.info.as_ref().is_ok_and(|it| it.text("run_id") == new.text("run_id")));
    let by_address = || replicas.iter().position(|it| it.target.host_and_port() == target.host_and_port());
    let successor = by_id.or_else(by_address).map(|at| replicas.remove(at).target);
    Ok((successor, replicas.into_iter().map(|member| member.target).collect()))
}

/// Whether `INFO replication` came to show it in time.
fn wait_until(server: &mut ServerConnection, patience: Duration, is_done: impl Fn(&Fields) -> bool) -> Result<bool> {
    let started = Instant::now();
    while !is_done(&server.info("replication")?) {
        if started.elapsed() > patience {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}
