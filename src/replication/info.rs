//! `ROLE`, and the replication section of `INFO`. Sentinel reads both, so names and spellings are Redis's.

use std::time::Instant;

use super::follow::{LinkStage, Upstream};
use super::primary::Phase;
use super::{Replication, Resyncs};
use crate::config::{Address, Config};
use crate::figures::{Figure, FigureRows, Report};
use crate::protocol::Reply;

impl Replication {
    pub fn write_role(&self, offset: u64, reply: &mut dyn Reply) {
        let standing = self.standing.lock();
        if let Some(Upstream { address, stage, .. }) = &standing.upstream {
            reply.array(5);
            reply.bulk(b"slave");
            reply.bulk(address.host.as_bytes());
            reply.integer(address.port.into());
            reply.bulk(match stage {
                LinkStage::Down => b"connect",
                LinkStage::Connecting => b"connecting",
                LinkStage::Handshake => b"handshake",
                LinkStage::Syncing { .. } => b"sync",
                LinkStage::Up | LinkStage::Stalled => b"connected",
            });
            return reply.integer(if matches!(stage, LinkStage::Up | LinkStage::Stalled) { offset as i64 } else { -1 });
        }
        let online: Vec<_> = standing.primary.replicas().iter().filter(|replica| replica.is_online()).collect();
        reply.array(3);
        reply.bulk(b"master");
        reply.integer(offset as i64);
        reply.array(online.len());
        for replica in online {
            reply.array(3);
            reply.bulk(replica.profile.address.host.as_bytes());
            reply.bulk_integer(replica.profile.address.port.into());
            reply.bulk_integer(replica.applied.unwrap_or(0) as i64);
        }
    }

    pub fn resyncs(&self) -> Resyncs {
        self.standing.lock().primary.resyncs
    }

    pub fn reset_statistics(&self) {
        self.standing.lock().primary.resyncs = Resyncs::default();
    }

    /// Adds the section's figures. Publish the turn's effects first, so that the offset covers them.
    pub fn report(&self, report: &mut Report) {
        let (standing, config, offset) = (self.standing.lock(), self.engine.config(), self.engine.outbox.offset());
        let (replicas, now) = (standing.primary.replicas(), Instant::now());
        let is_replica = standing.upstream.is_some();
        report.field("role", Figure::word(if is_replica { "slave" } else { "master" }, is_replica, "is_replica"));
        if let Some(upstream) = &standing.upstream {
            describe_link(upstream, &config, offset, report);
        }
        if let Some(failover) = &self.failover {
            failover.report(&config, &self.surroundings.node_id, report);
        }
        report.field("replica_apply_errors", standing.apply_errors);
        report.field("unexpected_error_replies", Figure::no_metric(standing.apply_errors));
        report.field("connected_slaves", replicas.len());
        if let Some(healthy) = standing.primary.healthy_replicas(&config, now) {
            report.field("min_slaves_good_slaves", healthy);
        }
        for (index, replica) in replicas.iter().enumerate() {
            let (phase, lag) = match replica.phase {
                Phase::Gathering | Phase::AwaitingSnapshot => ("wait_bgsave", 0),
                Phase::ReceivingSnapshot => ("send_bulk", 0),
                Phase::Online if !replica.is_stalled() => ("online", replica.lag_seconds(now)),
                Phase::Online => (replica.applied.map_or("loading", |_| "stalled"), replica.lag_seconds(now)),
            };
            let (Address { host, port }, offset) = (&replica.profile.address, replica.applied.unwrap_or(0));
            let figures = [
                ("ip", Figure::label(host.as_str())),
                ("port", Figure::label(*port)),
                ("state", Figure::word(phase, phase == "online", "online")),
                ("offset", offset.into()),
                ("lag", lag.into()),
            ];
            report.row(&FigureRows { field: "slave", metric: "replica_", label: "index" }, index, &figures);
        }
        report.field(
            "master_failover_state",
            standing.switchover.as_ref().map_or("no-failover", |_| match standing.upstream {
                None => "waiting-for-sync",
                Some(_) => "failover-in-progress",
            }),
        );
        let (parent, kept) = (standing.history.parent(), self.backlog.kept());
        report.field("master_replid", &standing.history.id().to_string());
        report.field("master_replid2", &parent.unwrap_or_default().0.to_string());
        report.field("master_repl_offset", offset);
        // Redis numbers a byte by the offset at its end.
        report.field("second_repl_offset", parent.map_or(-1, |(_, fork)| fork as i64 + 1));
        report.field("repl_backlog_active", kept.is_some());
        report.field("repl_backlog_size", config.repl_backlog_size);
        report.field("repl_backlog_first_byte_offset", kept.as_ref().map_or(0, |kept| kept.start + 1));
        report.field("repl_backlog_histlen", kept.map_or(0, |kept| kept.end - kept.start));
    }
}

fn describe_link(upstream: &Upstream, config: &Config, offset: u64, report: &mut Report) {
    let is_up = upstream.stage == LinkStage::Up;
    report.field("master_host", upstream.address.host.as_str());
    report.field("master_port", upstream.address.port);
    report.field("master_link_status", Figure::word(if is_up { "up" } else { "down" }, is_up, "master_link_up"));
    report.field("master_last_io_seconds_ago", if is_up { upstream.last_heard.elapsed().as_secs() as i64 } else { -1 });
    report.field("master_sync_in_progress", matches!(upstream.stage, LinkStage::Syncing { .. }));
    report.field("slave_read_repl_offset", offset);
    report.field("slave_repl_offset", offset);
    if let LinkStage::Syncing { received } = upstream.stage {
        report.field("master_sync_read_bytes", received);
    }
    if !is_up {
        report.field(
            "master_link_down_since_seconds",
            upstream.down_since.map_or(-1, |since| since.elapsed().as_secs() as i64),
        );
    }
    report.field("slave_priority", config.replica_priority);
    report.field("slave_read_only", config.replica_read_only);
    report.field("replica_announced", config.replica_announced);
    if let Some(cause) = &upstream.last_error {
        report.field("replica_last_error", cause);
    }
}
