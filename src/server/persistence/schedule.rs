//! Starts snapshots and compaction when they are due.

use std::sync::Arc;
use std::time::Duration;

use super::jobs::{Job, Record};
use crate::config::Config;
use crate::engine::{Caller, Conditions, Transaction, unix_millis};
use crate::protocol::{Error, Reply};
use crate::server::{Peer, Server};

const TICK: Duration = Duration::from_millis(100);
/// The wait before a failed job is tried again doubles from the first to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

pub async fn run(server: Arc<Server>) {
    let mut changes = server.engine.config_changes();
    loop {
        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = server.persistence.due.notified() => {}
            _ = changes.changed() => {}
        }
        server.judge_snapshots();
        if !server.persistence.is_interrupted() {
            start_due_jobs(&server);
        }
    }
}

pub fn start_due_jobs(server: &Arc<Server>) {
    let (config, record) = (server.engine.config(), &mut *server.persistence.record.lock());
    if is_due(&record.compacting, wants_compaction(server, &config, record)) {
        record.compacting.start();
        server.in_background(|server| server.compact());
    }
    if is_due(&record.saving, wants_snapshot(server, &config, record)) {
        record.saving.start();
        server.in_background(|server| drop(server.save(None)));
    }
}

/// For a `CONFIG SET` that has changed `appendonly`. Returns whether it will answer, once the change has been made.
pub fn answer_once_log_is_switched(peer: &mut Peer, tx: &mut Transaction) -> bool {
    let server = peer.server.clone();
    let is_done = |server: &Server| server.persistence.record.lock().has_log == server.engine.config().appendonly;
    if is_done(&server) || tx.caller != Caller::Client || tx.engine.status.has(Conditions::LOADING) {
        return false;
    }
    let mut ended = server.persistence.job_ended.subscribe();
    server.persistence.record.lock().compacting.is_scheduled = true;
    start_due_jobs(&server);
    peer.suspend(tx, async move {
        let mut failure = None;
        while !is_done(&server) && failure.is_none() && ended.changed().await.is_ok() {
            let job = &server.persistence.record.lock().compacting;
            failure = job.last_failure.clone().filter(|_| job.started.is_none() && !job.is_scheduled);
        }
        Box::new(|reply: &mut dyn Reply| match failure {
            Some((_, cause)) => Err(Error::new(format!("ERR appendonly is changed, but not yet in effect: {cause}"))),
            None => {
                reply.ok();
                Ok(())
            }
        }) as _
    });
    true
}

fn is_due(job: &Job, is_wanted: bool) -> bool {
    let pause = FIRST_RETRY.saturating_mul(1 << job.failures_in_a_row.saturating_sub(1).min(16)).min(LONGEST_RETRY);
    let has_rested = job.last_failure.as_ref().is_none_or(|(failed, _)| failed.elapsed() >= pause);
    job.started.is_none() && (job.is_scheduled || is_wanted && has_rested)
}

fn wants_compaction(server: &Server, config: &Config, record: &Record) -> bool {
    let log = &server.persistence.log;
    if config.appendonly != log.segment_number().is_some() {
        return true;
    }
    let (grown, percentage) = (log.size(), config.auto_aof_rewrite_percentage);
    let is_big = record.base_size + grown > config.auto_aof_rewrite_min_size;
    let has_grown = percentage > 0 && grown.saturating_mul(100) >= record.base_size.saturating_mul(percentage);
    // A full sync brings its own base.
    let needs_base = log.needs_base() && !server.persistence.is_replacing();
    config.appendonly && (needs_base || is_big && has_grown && grown > 0)
}

fn wants_snapshot(server: &Server, config: &Config, record: &Record) -> bool {
    let changes = server.engine.outbox.change_count().saturating_sub(record.saved_changes);
    let age = Duration::from_millis(unix_millis().saturating_sub(record.saved_at));
    let must_retry = record.saving.last_failure.is_some() && !config.save.is_empty();
    must_retry || config.save.iter().any(|point| changes >= point.changes && age > point.after)
}

impl Server {
    pub(super) fn in_background<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let server = self.clone();
        self.workers.first().spawn_blocking(move || work(&server))
    }
}
