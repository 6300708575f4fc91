//! The two servers that are compared, asked together.

use std::time::Duration;

use anyhow::Result;
use redis::{Cmd, Value};

use super::probe::{Answer, Probe};
use crate::tool::connection::{Fields, ServerConnection, Target};
use crate::tool::migrate::stream;

/// Deadlines that were set on each server by itself are about this many milliseconds apart at most.
const SLACK_BETWEEN_STRANGERS: u64 = 1000;
const MAX_SKEW: Duration = Duration::from_secs(60);

pub struct ServerPair {
    pub servers: [ServerConnection; 2],
    /// Both are on one replication stream, so that their offsets can be compared.
    pub is_linked: bool,
    /// How many milliseconds two deadlines may be apart.
    pub slack: u64,
    /// How far their clocks are apart. For so long a key can be overdue on one alone.
    pub skew: Duration,
}

/// Both servers' answers to some probes.
pub struct PairReading {
    pub answers: Vec<[Answer; 2]>,
    /// Both answered at the same point of their stream.
    pub is_simultaneous: bool,
}

impl ServerPair {
    pub fn connect([a, b]: [&Target; 2]) -> Result<Self> {
        let mut servers = [a.connect()?, b.connect()?];
        for server in &mut servers {
            // Where they are allowed: reading is not to count as use, and a cluster's replica is to answer itself.
            server.ask_all([redis::cmd("CLIENT").arg("NO-TOUCH").arg("ON").take(), redis::cmd("READONLY")])?;
        }
        let [left, right] = servers.each_mut().map(|server| server.info("default"));
        let infos = [left?, right?];
        let [ours, theirs] =
            infos.each_ref().map(|info| ["master_replid", "master_replid2"].map(|name| info.text(name)));
        let is_related = ours.contains(&theirs[0]) || theirs.contains(&ours[0]);
        let [left, right] = infos.each_ref().map(|info| info.number::<u64>("server_time_usec"));
        let skew = Duration::from_micros(left.zip(right).map_or(0, |(left, right)| left.abs_diff(right)));
        Ok(Self {
            servers,
            is_linked: stream::is_shared(&infos[0], &infos[1]),
            slack: if is_related { 0 } else { SLACK_BETWEEN_STRANGERS },
            skew: skew.min(MAX_SKEW),
        })
    }

    /// Waits until each has all that the other has now.
    pub fn catch_up(&mut self) -> Result<()> {
        if self.is_linked {
            let [left, right] = self.servers.each_mut().map(|server| server.info("replication"));
            let offsets = [left?, right?].map(|info| stream::offset(&info).unwrap_or(0));
            stream::wait_for(&mut self.servers[usize::from(offsets[0] > offsets[1])], offsets[0].max(offsets[1]))?;
        }
        Ok(())
    }

    /// The replies of one side. That about something which is not there is nil.
    pub fn ask(&mut self, side: usize, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>> {
        let server = &mut self.servers[side];
        let replies = server.ask_all(commands)?;
        let check = |reply| match reply {
            Value::ServerError(error) => {
                let detail = error.details().unwrap_or_default();
                // A server that has no deadlines for fields has none to report.
                let is_absent = matches!(error.code(), "WRONGTYPE" | "NOGROUP")
                    || detail.starts_with("no such key")
                    || detail.starts_with("unknown command 'HPEXPIRETIME'");
                if is_absent { Ok(Value::Nil) } else { Err(server.target.explain(&error.into())) }
            }
            reply => Ok(reply),
        };
        replies.into_iter().map(check).collect()
    }

    pub fn answer(&mut self, side: usize, probe: &Probe) -> Result<Answer> {
        Ok(probe.answer(self.ask(side, [probe.command()])?.remove(0)))
    }

    pub fn answers(&mut self, probes: &[Probe]) -> Result<Vec<[Answer; 2]>> {
        let [left, right] = [0, 1].map(|side| self.ask(side, probes.iter().map(Probe::command)));
        Ok(zip(probes, left?, right?))
    }

    /// As [`ServerPair::answers`], between two looks at each server's offset.
    pub fn read(&mut self, probes: &[Probe]) -> Result<PairReading> {
        let info = || [redis::cmd("INFO").arg("replication").take()];
        let mut offsets = Vec::new();
        let [left, right] = [0, 1].map(|side| -> Result<_> {
            let commands = info().into_iter().chain(probes.iter().map(Probe::command)).chain(info());
            let mut replies = self.ask(side, commands)?;
            for info in [replies.remove(0), replies.pop().unwrap_or_default()] {
                offsets.push(stream::offset(&redis::from_redis_value::<Fields>(info)?));
            }
            Ok(replies)
        });
        let answers = zip(probes, left?, right?);
        Ok(PairReading {
            answers,
            is_simultaneous: self.is_linked && offsets.iter().all(|offset| *offset == offsets[0]),
        })
    }
}

fn zip(probes: &[Probe], left: Vec<Value>, right: Vec<Value>) -> Vec<[Answer; 2]> {
    let replies = probes.iter().zip(left.into_iter().zip(right));
    replies.map(|(probe, (left, right))| [probe.answer(left), probe.answer(right)]).collect()
}
