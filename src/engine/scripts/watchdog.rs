//! Notices scripts that run long, keeps the server answering meanwhile, and ends them on request.
//!
//! A run costs the watchdog nothing until two of its looks find the same one. That run then registers here, and
//! tells its frontend. Past `busy-reply-threshold`, clients that wait for it are told `BUSY`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::engine::transaction::Access;
use crate::engine::{Engine, ExclusiveTurn, Transaction};
use crate::protocol::{Args, Error, Outcome};
use crate::scripting::{Alarm, Libraries, ProgramKind, sha1_hex};

const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// While no script has run since the last look.
const IDLE_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Watchdog {
    alarms: Mutex<Vec<Arc<Alarm>>>,
    long_runs: Mutex<Vec<LongRun>>,
    /// How many callers of [`Engine::exclusive_ending_scripts`] are waiting.
    impatient: AtomicUsize,
    ended_for_them: AtomicUsize,
}

pub(super) struct LongRun {
    pub kind: ProgramKind,
    pub command: Vec<Vec<u8>>,
    /// They cannot change while it runs.
    pub libraries: Libraries,
    pub started: Instant,
    alarm: Arc<Alarm>,
    run: u64,
    stage: RunStage,
}

#[derive(Clone, Copy, PartialEq)]
enum RunStage {
    Long,
    Busy,
    Killed,
}

impl LongRun {
    /// A function's name or a script's digest.
    pub fn name(&self) -> String {
        let (command, given) = (&self.command[0], &self.command[1]);
        match self.libraries.function(given) {
            Some(function) if self.kind == ProgramKind::Function => function.name.clone(),
            _ if command.to_ascii_lowercase().starts_with(b"evalsha") => given.escape_ascii().to_string(),
            _ => sha1_hex(given),
        }
    }

    fn kill(&mut self) {
        self.stage = RunStage::Killed;
        self.alarm.kill(self.run);
    }
}

fn kill_command(kind: ProgramKind) -> &'static str {
    match kind {
        ProgramKind::Script => "SCRIPT KILL",
        ProgramKind::Function => "FUNCTION KILL",
    }
}

fn busy_error(kind: ProgramKind) -> Error {
    let command = kill_command(kind);
    Error::new(format!("BUSY Redis is busy running a script. You can only call {command} or SHUTDOWN NOSAVE."))
}

/// Lasts as long as a long run.
pub(super) struct Registration<'a> {
    engine: &'a Engine,
    alarm: Arc<Alarm>,
}

impl<'a> Registration<'a> {
    /// Called on the run's own thread, which also lets go of whatever need not wait for it.
    pub fn new(tx: &mut Transaction<'a>, kind: ProgramKind, command: Args, alarm: &Arc<Alarm>, run: u64) -> Self {
        let long_run = LongRun {
            kind,
            command: command.iter().map(|arg| arg.to_vec()).collect(),
            libraries: tx.access.state().map(|state| state.catalogue.libraries.clone()).unwrap_or_default(),
            started: Instant::now() - tx.worker.clock.since_last_reading(),
            alarm: alarm.clone(),
            run,
            stage: RunStage::Long,
        };
        if let Access::Shared(reader) = &mut tx.access {
            reader.detach();
        }
        tx.engine.change_long_runs(|runs| runs.push(long_run));
        if let Some(frontend) = &mut tx.frontend {
            frontend.script_runs_long();
        }
        Self { engine: tx.engine, alarm: alarm.clone() }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.engine.change_long_runs(|runs| runs.retain(|run| !Arc::ptr_eq(&run.alarm, &self.alarm)));
    }
}

impl Watchdog {
    pub(super) fn watch(&self, alarm: Arc<Alarm>) {
        self.alarms.lock().push(alarm);
    }

    /// How many scripts the server has ended because it had to stop or to hand over.
    pub(in crate::engine) fn scripts_ended(&self) -> usize {
        self.ended_for_them.load(Relaxed)
    }

    /// The memory of all Lua states.
    pub fn memory_used(&self) -> usize {
        self.alarms.lock().iter().map(|alarm| alarm.memory_used()).sum()
    }

    /// The name of the script that has been running for longest, if any has for some milliseconds, and that time.
    pub fn longest_running(&self) -> Option<(String, Duration)> {
        self.longest_run().map(|run| (run.name(), run.started.elapsed()))
    }

    /// The time so far of all such scripts together.
    pub fn running_time(&self) -> Duration {
        self.long_runs.lock().iter().map(|run| run.started.elapsed()).sum()
    }

    pub(super) fn longest_run(&self) -> Option<MappedMutexGuard<'_, LongRun>> {
        MutexGuard::try_map(self.long_runs.lock(), |runs| runs.first_mut()).ok()
    }
}

impl Engine {
    /// Takes a thread for good. Without it no script is ever `BUSY` or killed.
    pub fn watch_scripts(&self) -> ! {
        let mut last_seen = Vec::new();
        loop {
            let (mut any_ran, mut any_long) = (false, false);
            let alarms = self.scripts.watchdog.alarms.lock();
            last_seen.resize(alarms.len(), 0);
            for (alarm, seen) in alarms.iter().zip(&mut last_seen) {
                let before = std::mem::replace(seen, alarm.activity());
                any_ran |= *seen != before;
                if let Some(run) = alarm.running().filter(|run| *run == before) {
                    alarm.report_long(run);
                    any_long = true;
                }
            }
            drop(alarms);
            if any_long {
                self.judge_long_runs();
            }
            thread::sleep(if any_ran || any_long { LOOK_INTERVAL } else { IDLE_INTERVAL });
        }
    }

    /// Waits for exclusive access, ending and undoing any script that would keep it for long.
    pub async fn exclusive_ending_scripts(&self) -> ExclusiveTurn<'_> {
        struct Impatience<'a>(&'a AtomicUsize);
        impl Drop for Impatience<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        let waiting = Impatience(&self.scripts.watchdog.impatient);
        waiting.0.fetch_add(1, Relaxed);
        self.exclusive().await
    }

    /// Ends each run of this kind that has made the server busy.
    pub(super) fn kill_scripts(&self, kind: ProgramKind) -> Outcome {
        self.change_long_runs(|runs| {
            let mut outcome = Err(Error::fixed("NOTBUSY No scripts in execution right now."));
            for run in runs.iter_mut().filter(|run| run.stage == RunStage::Busy) {
                if run.kind == kind {
                    tracing::warn!("Script {} is ended by {}, and its writes undone", run.name(), kill_command(kind));
                    run.kill();
                    outcome = Ok(());
                } else if outcome.is_err() {
                    outcome = Err(busy_error(run.kind));
                }
            }
            outcome
        })
    }

    /// A killed run is about to end, so clients wait for it rather than hear `BUSY`.
    fn change_long_runs<T>(&self, change: impl FnOnce(&mut Vec<LongRun>) -> T) -> T {
        let busy_kind = |runs: &[LongRun]| runs.iter().find(|run| run.stage == RunStage::Busy).map(|run| run.kind);
        let mut runs = self.scripts.watchdog.long_runs.lock();
        let before = busy_kind(&runs);
        let result = change(&mut runs);
        if busy_kind(&runs) != before {
            self.status.set_busy(busy_kind(&runs).map(busy_error));
        }
        result
    }

    fn judge_long_runs(&self) {
        let threshold = self.config().busy_reply_threshold;
        let must_end = self.scripts.watchdog.impatient.load(Relaxed) > 0;
        self.change_long_runs(|runs| {
            for run in runs {
                if must_end && run.stage != RunStage::Killed {
                    tracing::warn!("Script {} is ended by the server, and its writes undone", run.name());
                    self.scripts.watchdog.ended_for_them.fetch_add(1, Relaxed);
                    run.kill();
                } else if run.stage == RunStage::Long && !threshold.is_zero() && run.started.elapsed() >= threshold {
                    run.stage = RunStage::Busy;
                    tracing::warn!(
                        "Slow script detected: {} is still running after {} milliseconds. {} would end it.",
                        run.name(),
                        run.started.elapsed().as_millis(),
                        kill_command(run.kind)
                    );
                }
            }
        });
    }
}
