//! `ROLE`, and the replication section of `INFO`. Sentinel reads both, so names and spellings are Redis's.

use std::fmt::{Display, Write};

use super::follow::{Stage, Upstream};
use super::replica::Phase;
use super::{Replication, command};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags};
use crate::config::Config;
use crate::engine::{Engine, Transaction};
use crate::protocol::{Args, Outcome, Reply};
use crate::server::{Peer, ServerFn};

pub const ROLE: Command<ServerFn> = command("role", role)
    .arity(Exactly(1))
    .fast()
    .flags(Flags::NO_SCRIPT.union(Flags::LOADING).union(Flags::STALE).union(Flags::DANGEROUS).union(Flags::SHARES))
    .help("", "Says whether the server is a primary or a replica, and of whom.");

fn role(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = tx.publish_effects() as i64;
    let state = peer.server.replication.state.lock();
    if let Some(Upstream { address, stage, .. }) = &state.upstream {
        reply.array(5);
        reply.bulk(b"slave");
        reply.bulk(address.host.as_bytes());
        reply.integer(address.port.into());
        reply.bulk(match stage {
            Stage::Waiting => b"connect",
            Stage::Connecting => b"connecting",
            Stage::Handshake => b"handshake",
            Stage::Syncing { .. } => b"sync",
            Stage::Connected => b"connected",
        });
        reply.integer(if *stage == Stage::Connected { offset } else { -1 });
        return Ok(());
    }
    let online: Vec<_> = state.replicas.iter().filter(|replica| replica.is_online()).collect();
    reply.array(3);
    reply.bulk(b"master");
    reply.integer(offset);
    reply.array(online.len());
    for replica in online {
        reply.array(3);
        reply.bulk(replica.address.host.as_bytes());
        reply.bulk_integer(replica.address.port.into());
        reply.bulk_integer(replica.progress.lock().applied.unwrap_or(0) as i64);
    }
    Ok(())
}

impl Replication {
    /// Appends the section's lines. Publish the turn's effects first, so that the offset covers them.
    pub fn write_info(&self, engine: &Engine, out: &mut String) {
        let field = &mut |name: &str, value: &dyn Display| _ = write!(out, "{name}:{value}\r\n");
        let (state, config, offset) = (self.state.lock(), engine.config(), engine.outbox.offset());
        field("role", &if state.upstream.is_some() { "slave" } else { "master" });
        if let Some(upstream) = &state.upstream {
            describe_link(upstream, &config, offset, field);
        }
        field("replica_apply_errors", &state.apply_errors);
        field("connected_slaves", &state.replicas.len());
        if config.min_replicas_to_write > 0 && !config.min_replicas_max_lag.is_zero() {
            field("min_slaves_good_slaves", &state.healthy_replicas(&config));
        }
        for (index, replica) in state.replicas.iter().enumerate() {
            let progress = replica.progress.lock();
            let (phase, lag) = match progress.phase {
                Phase::AwaitingSnapshot => ("wait_bgsave", 0),
                Phase::ReceivingSnapshot => ("send_bulk", 0),
                Phase::Online => ("online", progress.lag_seconds()),
            };
            let (ip, port, offset) = (&replica.address.host, replica.address.port, progress.applied.unwrap_or(0));
            field(
                &format!("slave{index}"),
                &format_args!("ip={ip},port={port},state={phase},offset={offset},lag={lag}"),
            );
        }
        field(
            "master_failover_state",
            &state.failover.as_ref().map_or("no-failover", |_| match state.upstream {
                None => "waiting-for-sync",
                Some(_) => "failover-in-progress",
            }),
        );
        let (parent, kept) = (state.history.parent(), self.backlog.kept());
        field("master_replid", &state.history.id());
        field("master_replid2", &parent.unwrap_or_default().0);
        field("master_repl_offset", &offset);
        // Redis numbers a byte by the offset at its end.
        field("second_repl_offset", &parent.map_or(-1, |(_, fork)| fork as i64 + 1));
        field("repl_backlog_active", &u8::from(kept.is_some()));
        field("repl_backlog_size", &config.repl_backlog_size);
        field("repl_backlog_first_byte_offset", &kept.as_ref().map_or(0, |kept| kept.start + 1));
        field("repl_backlog_histlen", &kept.map_or(0, |kept| kept.end - kept.start));
    }
}

fn describe_link(upstream: &Upstream, config: &Config, offset: u64, field: &mut impl FnMut(&str, &dyn Display)) {
    let is_up = upstream.stage == Stage::Connected;
    field("master_host", &upstream.address.host);
    field("master_port", &upstream.address.port);
    field("master_link_status", &if is_up { "up" } else { "down" });
    field("master_last_io_seconds_ago", &if is_up { upstream.last_heard.elapsed().as_secs() as i64 } else { -1 });
    field("master_sync_in_progress", &u8::from(matches!(upstream.stage, Stage::Syncing { .. })));
    field("slave_read_repl_offset", &offset);
    field("slave_repl_offset", &offset);
    if let Stage::Syncing { received } = upstream.stage {
        field("master_sync_read_bytes", &received);
    }
    if !is_up {
        field(
            "master_link_down_since_seconds",
            &upstream.down_since.map_or(-1, |since| since.elapsed().as_secs() as i64),
        );
    }
    field("slave_priority", &config.replica_priority);
    field("slave_read_only", &u8::from(config.replica_read_only));
    field("replica_announced", &u8::from(config.replica_announced));
    if let Some(cause) = &upstream.last_error {
        field("replica_last_error", cause);
    }
}
