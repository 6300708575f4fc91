//! The rest of a cluster, which gets a release from the one primary that was given it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::library::{fetch, same};
use crate::tool::connection::ServerConnection;
use crate::tool::output::{GOOD, NOTICE, count, printable};
use crate::tool::shards::{Shard, is_sharded, shards};
use crate::tool::topology::Topology;

/// None unless the server is in a cluster of shards.
pub fn of(server: &mut ServerConnection) -> Result<Vec<Shard>> {
    let info = server.info("default")?;
    let all = if is_sharded(&info) { shards(server)? } else { Vec::new() };
    Ok(all.into_iter().filter(|shard| Some(&*shard.name) != info.text("shard_name")).collect())
}

/// Waits until each has the server's libraries, replicas included. One that is down gets them when it is back.
pub fn confirm(server: &mut ServerConnection, timeout: Duration, tell: impl Fn(String)) -> Result<()> {
    let deadline = Instant::now() + timeout;
    for shard in of(server)? {
        let name = printable(&shard.name);
        let Ok(Topology { members, .. }) = shard.primary().and_then(Topology::below) else {
            tell(format!("{NOTICE}Shard {name} is down{NOTICE:#}, and gets the libraries when it is back."));
            continue;
        };
        let members = Vec::from_iter(members.into_iter().filter(|member| member.info.is_ok()));
        for member in &members {
            let (target, mut member) = (&member.target, member.target.connect()?);
            while !same(&fetch(&mut member)?, &fetch(server)?) {
                ensure!(
                    Instant::now() < deadline,
                    "{target} of shard {name} did not get the libraries within {timeout:?}"
                );
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        tell(format!("{GOOD}Deployed{GOOD:#} to shard {name}: {}.", count(members.len(), "server", "servers")));
    }
    Ok(())
}
