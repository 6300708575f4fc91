//! Starts snapshots and compaction when they are due.

use std::sync::Arc;
use std::time::Duration;

use super::Jobs;
use super::ledger::JobLedger;
use crate::config::Config;
use crate::engine::unix_millis;

const TICK: Duration = Duration::from_millis(100);

impl Jobs {
    /// The snapshot is taken after the open transaction.
    pub fn schedule_saving(self: &Arc<Self>) {
        self.ledger.lock().saving.is_scheduled = true;
        self.start_due();
    }

    /// Returns false if a compaction is running.
    pub fn schedule_compaction(self: &Arc<Self>) -> bool {
        let idle = Some(&mut self.ledger.lock().compacting)
            .filter(|runs| runs.started.is_none())
            .map(|runs| runs.is_scheduled = true);
        idle.inspect(|()| self.start_due()).is_some()
    }

    pub(super) async fn keep_schedule(self: Arc<Self>) {
        let mut changes = self.engine.config_changes();
        loop {
            tokio::select! {
                () = tokio::time::sleep(TICK) => {}
                () = self.due.notified() => {}
                _ = changes.changed() => {}
            }
            self.judge_snapshots();
            if !self.is_interrupted() {
                self.start_due();
            }
        }
    }

    fn start_due(self: &Arc<Self>) {
        let (config, ledger) = (self.engine.config(), &mut *self.ledger.lock());
        if ledger.compacting.is_due(self.wants_compaction(&config, ledger)) {
            ledger.compacting.start();
            self.spawn(|jobs| jobs.compact());
        }
        if ledger.saving.is_due(self.wants_snapshot(&config, ledger)) {
            ledger.saving.start();
            self.spawn(|jobs| {
                let capture = jobs.capture(&mut jobs.turn().begin());
                drop(jobs.save(capture));
            });
        }
    }

    fn wants_compaction(&self, config: &Config, ledger: &JobLedger) -> bool {
        let log = &self.commit.log;
        if config.appendonly != log.segment_number().is_some() {
            return true;
        }
        let (grown, percentage) = (log.size(), config.auto_aof_rewrite_percentage);
        let is_big = ledger.base_size + grown > config.auto_aof_rewrite_min_size;
        let has_grown = percentage > 0 && grown.saturating_mul(100) >= ledger.base_size.saturating_mul(percentage);
        // A full sync brings its own base.
        let needs_base = log.needs_base() && !self.commit.is_replacing();
        config.appendonly && (needs_base || is_big && has_grown && grown > 0)
    }

    fn wants_snapshot(&self, config: &Config, ledger: &JobLedger) -> bool {
        let changes = self.engine.editions.changes().saturating_sub(ledger.saved.changes);
        let age = Duration::from_millis(unix_millis().saturating_sub(ledger.saved_at));
        let must_retry = ledger.saving.last_failure.is_some() && !config.save.is_empty();
        must_retry
            || self.engine.editions.wipes() > ledger.saved.wipes
            || config.save.iter().any(|point| changes >= point.changes && age > point.after)
    }
}
