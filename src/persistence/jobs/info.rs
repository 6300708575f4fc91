//! `INFO persistence`, in Redis's names.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Jobs;
use super::ledger::Runs;
use crate::engine::{Conditions, Transaction, unix_millis};
use crate::figures::{Figure, Report};
use crate::persistence::{Commit, DiskFault};

impl Jobs {
    pub fn report(&self, tx: &Transaction, report: &mut Report) {
        let (Commit { log, durable, faults, .. }, progress) = (&*self.commit, &self.progress);
        let (is_loading, ledger) = (tx.engine.status.has(Conditions::LOADING), self.ledger.lock());
        report.field("loading", is_loading);
        report.field("async_loading", 0);
        if is_loading {
            let total = progress.total.load(Relaxed);
            let loaded = progress.loaded.load(Relaxed).min(total);
            let seconds = unix_millis().saturating_sub(ledger.load_started_at) as f64 / 1000.0;
            report.field("loading_start_time", ledger.load_started_at / 1000);
            report.field("loading_total_bytes", total);
            report.field("loading_loaded_bytes", loaded);
            report.field("loading_loaded_perc", Figure::decimal(100.0 * loaded as f64 / total.max(1) as f64, 2));
            report
                .field("loading_eta_seconds", (seconds * (total - loaded) as f64 / loaded.max(1) as f64).ceil() as u64);
        }

        let changes = tx.state().map_or(tx.engine.editions.changes(), |state| state.store.change_count());
        report.field("rdb_changes_since_last_save", changes.saturating_sub(ledger.saved.changes));
        report.field("rdb_bgsave_in_progress", ledger.saving.started.is_some());
        report.field("rdb_last_save_time", ledger.saved_at / 1000);
        report.field("rdb_last_bgsave_status", status(ledger.saving.last_failure.is_none(), "rdb_last_bgsave_ok"));
        report.field(
            "rdb_last_bgsave_time_sec",
            seconds(ledger.saving.last_duration).named("rdb_last_bgsave_time_seconds"),
        );
        report
            .field("rdb_current_bgsave_time_sec", running_for(&ledger.saving).named("rdb_current_bgsave_time_seconds"));
        report.field("rdb_saves", ledger.saving.successes);
        report.field("rdb_last_load_keys_expired", ledger.keys_expired_on_load);
        report.field("rdb_last_load_keys_loaded", ledger.keys_loaded);

        let is_writable =
            [DiskFault::Append, DiskFault::Space, DiskFault::Sync].iter().all(|fault| faults.get(*fault).is_none());
        report.field("aof_enabled", tx.config().appendonly);
        report.field("aof_rewrite_in_progress", ledger.compacting.started.is_some());
        report.field("aof_rewrite_scheduled", ledger.compacting.is_scheduled);
        report.field(
            "aof_last_rewrite_time_sec",
            seconds(ledger.compacting.last_duration).named("aof_last_rewrite_time_seconds"),
        );
        report.field(
            "aof_current_rewrite_time_sec",
            running_for(&ledger.compacting).named("aof_current_rewrite_time_seconds"),
        );
        report.field(
            "aof_last_bgrewrite_status",
            status(ledger.compacting.last_failure.is_none(), "aof_last_bgrewrite_ok"),
        );
        report.field("aof_rewrites", ledger.compacting.successes);
        report.field("aof_rewrites_consecutive_failures", ledger.compacting.failures_in_a_row);
        report.field("aof_last_write_status", status(is_writable, "aof_last_write_ok"));
        if ledger.has_log {
            report.field("aof_current_size", ledger.base_size + log.size());
            report.field("aof_base_size", ledger.base_size);
            report.field("aof_pending_rewrite", Figure::no_metric(ledger.compacting.is_scheduled));
            report.field("aof_buffer_length", Figure::no_metric(tx.engine.outbox.waiting_bytes()));
            report.field("aof_fsynced_offset", durable.borrow().log.offset);
        }
    }
}

fn status(is_ok: bool, metric: &'static str) -> Figure<'static> {
    Figure::word(if is_ok { "ok" } else { "err" }, is_ok, metric)
}

fn seconds(duration: Option<Duration>) -> Figure<'static> {
    duration.map_or(-1, |duration| duration.as_secs() as i64).into()
}

fn running_for(runs: &Runs) -> Figure<'static> {
    seconds(runs.started.map(|started| started.elapsed()))
}
