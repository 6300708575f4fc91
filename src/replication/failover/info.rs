//! The shard's lines in `INFO replication`.

use super::{Failover, ShardStatus};
use crate::cluster::ShardMember;
use crate::config::Config;
use crate::figures::{Figure, FigureRows, Report};

impl Failover {
    pub(in crate::replication) fn report(&self, config: &Config, node_id: &str, report: &mut Report) {
        let (status, view) = (self.status(), self.coordinator.view());
        let ShardStatus { record, is_active, trouble, etcd_error, .. } = &status;
        let in_sync = || record.iter().flat_map(|record| record.members());
        let members = view.shards.get(&config.shard).into_iter().flat_map(|shard| &shard.members);
        let running = members.filter(|member| member.is_running).map(|member| &member.node);
        let primary = record.as_ref().filter(|_| *is_active).map(|record| record.primary.address());
        report.field("shard_name", config.shard.as_str());
        report.field("shard_node_id", node_id);
        report.field("shard_epoch", status.epoch());
        report.field("shard_has_primary", *is_active);
        report.field("shard_primary", &primary.unwrap_or_default());
        report.field("shard_in_sync", &ShardMember::addresses(in_sync(), ","));
        report.field("shard_in_sync_count", Figure::from(in_sync().count()).named("shard_in_sync_members"));
        report.field("shard_is_in_sync", in_sync().any(|member| member.id == node_id));
        report.field("shard_running", &ShardMember::addresses(running, ","));
        let reason = (!is_active).then(|| trouble.as_deref().unwrap_or("the primary is taking over"));
        if let Some(reason) = reason {
            report.field("shard_no_primary_reason", reason);
        }
        // A metric can hold text only as a label.
        if let Report::Metrics(_) = report {
            let rows = |label| FigureRows { field: "", metric: "shard_", label };
            for member in in_sync() {
                let figures = [("host", Figure::label(&member.host)), ("port", Figure::label(member.ports.port))];
                report.row(&rows("node"), &member.id, &[&figures[..], &[("member_in_sync", true.into())]].concat());
            }
            reason.into_iter().for_each(|reason| report.row(&rows("reason"), reason, &[("no_primary", true.into())]));
        }
        let is_up = etcd_error.is_none();
        report.field("coordinator_status", Figure::word(if is_up { "up" } else { "down" }, is_up, "coordinator_up"));
        if let Some(error) = etcd_error {
            report.field("coordinator_error", error);
        }
    }
}
