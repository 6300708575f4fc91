//! Finds the servers to show: those around one member, or those that a Sentinel watches.

use anyhow::{Result, ensure};

use super::stuck::Stuck;
use crate::tool::connection::{Fields, MapReply, ServerConnection, Target};
use crate::tool::output::printable;
use crate::tool::shards::{is_sharded, shards};
use crate::tool::topology::{Topology, TopologyMember, connect_to_member};

#[derive(clap::Args)]
#[command(next_help_heading = "Sentinel")]
pub struct StatusSurvey {
    /// Of the primaries that the Sentinel watches, show only this one
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// The Sentinel's password, if it has one that is not the servers'
    #[arg(long, env = "MOONWAKE_SENTINEL_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    sentinel_password: Option<String>,
}

impl StatusSurvey {
    /// Each server comes before those that follow it.
    pub fn members(&self, start: &Target) -> Result<Vec<TopologyMember>> {
        match Topology::around(start) {
            Ok(topology) if topology.members.iter().flat_map(|member| &member.info).any(is_sentinel) => {
                self.watched_by(connect_to_member(start)?, start)
            }
            Ok(topology) => with_other_shards(topology.members, start),
            Err(error) if Stuck::on(start).is_some() => Ok(vec![silent(start.clone(), error)]),
            Err(error) => self.sentinel_with_own_password(start).map_or(Err(error), |it| self.watched_by(it, start)),
        }
    }

    fn sentinel_with_own_password(&self, start: &Target) -> Option<ServerConnection> {
        if self.sentinel_password.is_none() && !start.has_password() {
            return None;
        }
        let mut server = connect_to_member(&start.with_password(self.sentinel_password.as_deref())).ok()?;
        is_sentinel(&server.info("server").ok()?).then_some(server)
    }

    /// `start` has the servers' credentials.
    fn watched_by(&self, mut sentinel: ServerConnection, start: &Target) -> Result<Vec<TopologyMember>> {
        let address = |mut it: MapReply| anyhow::Ok(start.sibling(&it.take::<String>("ip")?, it.take("port")?));
        let (mut members, mut passed_over) = (Vec::new(), Vec::new());
        for mut primary in sentinel.ask::<Vec<MapReply>>(redis::cmd("SENTINEL").arg("MASTERS"))? {
            let name: String = primary.take("name")?;
            if self.master.as_ref().is_some_and(|wanted| *wanted != name) {
                passed_over.push(printable(&name));
                continue;
            }
            let replicas: Vec<MapReply> = sentinel.ask(redis::cmd("SENTINEL").arg("REPLICAS").arg(&name))?;
            let top = members.len();
            attach(&mut members, address(primary)?, None);
            for replica in replicas {
                attach(&mut members, address(replica)?, Some(top));
            }
        }
        let others = if passed_over.is_empty() { String::new() } else { format!(" but {}", passed_over.join(", ")) };
        ensure!(!members.is_empty(), "the Sentinel at {start} watches no primary{others}");
        Ok(members)
    }
}

fn with_other_shards(mut members: Vec<TopologyMember>, start: &Target) -> Result<Vec<TopologyMember>> {
    if members.iter().flat_map(|member| &member.info).any(is_sharded) {
        for shard in shards(&mut connect_to_member(start)?)? {
            let place = |members: &[TopologyMember], target: &Target| {
                members.iter().position(|member| member.target.host_and_port() == target.host_and_port())
            };
            for target in shard.members() {
                let primary = shard.primary.as_ref().and_then(|primary| place(&members, primary));
                attach(&mut members, target.clone(), primary);
            }
        }
    }
    Ok(members)
}

fn is_sentinel(info: &Fields) -> bool {
    ["redis_mode", "server_mode"].iter().any(|field| info.text(field) == Some("sentinel"))
}

fn silent(target: Target, error: anyhow::Error) -> TopologyMember {
    TopologyMember { target, info: Err(error), primary: None, link: None }
}

/// Adds a server and all below it, unless it is listed already.
fn attach(members: &mut Vec<TopologyMember>, target: Target, primary: Option<usize>) {
    if members.iter().any(|member| member.target.host_and_port() == target.host_and_port()) {
        return;
    }
    let found = Topology::below(&target).map_or_else(|error| vec![silent(target, error)], |below| below.members);
    let run_id = |member: &TopologyMember| Some(member.info.as_ref().ok()?.text("run_id")?.to_owned());
    if run_id(&found[0]).is_some_and(|id| members.iter().filter_map(run_id).any(|known| known == id)) {
        return;
    }
    let first = members.len();
    members.extend(
        found.into_iter().map(|it| TopologyMember { primary: it.primary.map(|at| first + at).or(primary), ..it }),
    );
}
