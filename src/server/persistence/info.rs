//! `INFO persistence`, in Redis's names.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::jobs::Job;
use super::{Fault, Persistence};
use crate::engine::{Conditions, Transaction, unix_millis};
use crate::server::Server;
use crate::server::admin::Report;

pub fn info(server: &Server, tx: &Transaction, report: &mut Report) {
    let Persistence { log, progress, durable, record, .. } = &server.persistence;
    let (is_loading, record) = (tx.engine.status.has(Conditions::LOADING), record.lock());
    report.field("loading", u8::from(is_loading));
    report.field("async_loading", 0);
    if is_loading {
        let total = progress.total.load(Relaxed);
        let loaded = progress.loaded.load(Relaxed).min(total);
        let seconds = unix_millis().saturating_sub(record.load_started_at) as f64 / 1000.0;
        report.field("loading_start_time", record.load_started_at / 1000);
        report.field("loading_total_bytes", total);
        report.field("loading_loaded_bytes", loaded);
        report.field("loading_loaded_perc", format!("{:.2}", 100.0 * loaded as f64 / total.max(1) as f64));
        report.field("loading_eta_seconds", (seconds * (total - loaded) as f64 / loaded.max(1) as f64).ceil());
    }

    let changes = tx.state().map_or(tx.engine.outbox.change_count(), |state| state.store.change_count());
    report.field("rdb_changes_since_last_save", changes.saturating_sub(record.saved_changes));
    report.field("rdb_bgsave_in_progress", u8::from(record.saving.started.is_some()));
    report.field("rdb_last_save_time", record.saved_at / 1000);
    report.field("rdb_last_bgsave_status", status(record.saving.last_failure.is_none()));
    report.field("rdb_last_bgsave_time_sec", seconds(record.saving.last_duration));
    report.field("rdb_current_bgsave_time_sec", running_for(&record.saving));
    report.field("rdb_saves", record.saving.successes);
    report.field("rdb_last_load_keys_expired", record.keys_expired_on_load);
    report.field("rdb_last_load_keys_loaded", record.keys_loaded);

    let is_writable = [Fault::Append, Fault::Space, Fault::Sync].iter().all(|fault| server.fault(*fault).is_none());
    report.field("aof_enabled", u8::from(tx.config().appendonly));
    report.field("aof_rewrite_in_progress", u8::from(record.compacting.started.is_some()));
    report.field("aof_rewrite_scheduled", u8::from(record.compacting.is_scheduled));
    report.field("aof_last_rewrite_time_sec", seconds(record.compacting.last_duration));
    report.field("aof_current_rewrite_time_sec", running_for(&record.compacting));
    report.field("aof_last_bgrewrite_status", status(record.compacting.last_failure.is_none()));
    report.field("aof_rewrites", record.compacting.successes);
    report.field("aof_rewrites_consecutive_failures", record.compacting.failures_in_a_row);
    report.field("aof_last_write_status", status(is_writable));
    if record.has_log {
        report.field("aof_current_size", record.base_size + log.size());
        report.field("aof_base_size", record.base_size);
        report.field("aof_fsynced_offset", durable.borrow().log.offset);
    }
}

fn status(is_ok: bool) -> &'static str {
    if is_ok { "ok" } else { "err" }
}

fn seconds(duration: Option<Duration>) -> i64 {
    duration.map_or(-1, |duration| duration.as_secs() as i64)
}

fn running_for(job: &Job) -> i64 {
    seconds(job.started.map(|started| started.elapsed()))
}
