//! Finds a server's primary and replicas, by following what each says in `INFO`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::connection::{Fields, ServerConnection, Target};
use super::shards::{is_sharded, shards};

/// A member that takes longer is reported as not answering, so that the others are still shown.
const REPLY_TIME: Duration = Duration::from_secs(3);
const MAX_MEMBERS: usize = 1000;

pub struct TopologyMember {
    pub target: Target,
    pub info: Result<Fields>,
    /// Its primary's place in the list.
    pub primary: Option<usize>,
    /// What that primary says of it. None if the link is down.
    pub link: Option<Fields>,
}

/// A primary and everything that follows it, each before its own replicas.
#[derive(Default)]
pub struct Topology {
    pub members: Vec<TopologyMember>,
    seen: HashSet<String>,
}

pub fn connect_to_member(target: &Target) -> Result<ServerConnection> {
    let server = target.connect()?;
    server.link.set_read_timeout(Some(REPLY_TIME))?;
    Ok(server)
}

fn ask(target: &Target) -> Result<Fields> {
    connect_to_member(target)?.info("everything")
}

/// Tells servers apart when one has several addresses.
fn identity(target: &Target, info: &Result<Fields>) -> String {
    info.as_ref().ok().and_then(|info| info.text("run_id")).map_or_else(|| target.to_string(), String::from)
}

/// The address of the primary that `info` names.
pub fn primary_of(target: &Target, info: &Fields) -> Option<Target> {
    // A node with a coordinator and no primary gives port 0.
    Some(target.sibling(info.text("master_host")?, info.number("master_port").filter(|port| *port != 0)?))
}

/// The attached replicas, leaving out listeners such as `redis-cli --rdb`, which serve no port.
pub fn replicas_of(target: &Target, info: &Fields) -> Vec<(Target, Fields)> {
    let replica = |(_, link): (_, Fields)| {
        Some((target.sibling(link.text("ip")?, link.number("port").filter(|port| *port != 0)?), link))
    };
    let mut replicas: Vec<_> = info.records("slave").filter_map(replica).collect();
    replicas.sort_by_key(|(target, _)| target.to_string());
    replicas
}

pub fn count_replicas(server: &mut ServerConnection) -> Result<usize> {
    Ok(replicas_of(&server.target.clone(), &server.info("replication")?).len())
}

impl Topology {
    /// `start` and all below it. Only `start` has to answer.
    pub fn below(start: &Target) -> Result<Self> {
        let mut topology = Self::default();
        topology.add(TopologyMember { target: start.clone(), info: Ok(ask(start)?), primary: None, link: None });
        Ok(topology)
    }

    /// Every server that has `start`'s libraries: those below it, and in a cluster every other shard as well.
    pub fn sharing_with(start: &Target) -> Result<Self> {
        let mut topology = Self::below(start)?;
        if topology.members[0].info.as_ref().is_ok_and(is_sharded) {
            for shard in shards(&mut connect_to_member(start)?)? {
                let Some(target) = shard.members().next() else { continue };
                let info = shard.primary().and_then(ask);
                topology.add(TopologyMember { target: target.clone(), info, primary: None, link: None });
            }
        }
        Ok(topology)
    }

    /// The whole topology that `start` is a member of. Only `start` has to answer.
    pub fn around(start: &Target) -> Result<Self> {
        let mut ancestry = vec![(start.clone(), Ok(ask(start)?))];
        while let Some((target, Ok(info))) = ancestry.last()
            && let Some(primary) = primary_of(target, info)
        {
            let info = ask(&primary);
            let id = identity(&primary, &info);
            if ancestry.len() == MAX_MEMBERS || ancestry.iter().any(|(target, info)| identity(target, info) == id) {
                break;
            }
            ancestry.push((primary, info));
        }
        // A replica whose link is down is missing from its primary's list, so it is hung in by hand.
        let (mut topology, mut primary) = (Self::default(), None);
        for (target, info) in ancestry.into_iter().rev() {
            let id = identity(&target, &info);
            topology.add(TopologyMember { target, info, primary, link: None });
            primary = topology.members.iter().position(|member| identity(&member.target, &member.info) == id);
        }
        Ok(topology)
    }

    fn add(&mut self, member: TopologyMember) {
        if self.members.len() == MAX_MEMBERS || !self.seen.insert(identity(&member.target, &member.info)) {
            return;
        }
        let replicas = member.info.as_ref().map(|info| replicas_of(&member.target, info)).unwrap_or_default();
        let primary = Some(self.members.len());
        self.members.push(member);
        for (target, link) in replicas {
            self.add(TopologyMember { info: ask(&target), target, primary, link: Some(link) });
        }
    }
}
