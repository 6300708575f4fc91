//! Trying new libraries on a sample of real calls.
//!
//! A sampled call first runs the new code as a trial, and then the live code as ever: on the same data, at the same
//! time and with the same random numbers. Only the second reaches the client.

mod command;
mod comparison;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(in crate::engine::scripts) use command::COMMAND;
use comparison::{Findings, Live, Results};
use parking_lot::Mutex;
pub(in crate::engine::scripts) use schedule::Schedule;

use super::{Purpose, Trial, TrialCall, error_reply, processor_time};
use crate::engine::scripts::call;
use crate::engine::scripts::prepare::NO_FUNCTION;
use crate::engine::{Clients, Transaction};
use crate::protocol::{Error, Outcome, Reply};
use crate::scripting::{Failure, Libraries, Prepared, Program};

/// The processor time that the new code gets for a call, where the live code is known to take `live_time`.
fn allowance_for(live_time: Duration) -> Duration {
    Duration::from_millis(10) + 2 * live_time
}

#[derive(Default)]
pub struct Shadowing {
    /// Tells one shadow from the next. It is 0 while no call is to be sampled.
    running: AtomicU64,
    shadow: Mutex<Option<Shadow>>,
}

struct Shadow {
    /// The client that started it.
    owner: u64,
    ends: Instant,
    /// The share of a worker's time that it may take.
    percent: u32,
    /// The libraries that are new or changed.
    candidates: Libraries,
    /// For each live function that they replace or remove.
    findings: HashMap<String, Findings>,
    /// How many of those have been called, and so share the time.
    called: u32,
}

/// What a sampled call is tried with.
struct Sample {
    live: Arc<Program>,
    candidate: Option<Arc<Program>>,
    allowance: Duration,
}

impl Shadowing {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.running.load(Relaxed) != 0
    }

    /// Ends the sampling when its time is up, and drops the shadow once nobody could ask for its findings.
    pub fn tidy(&self, clients: &Clients) {
        let mut shadow = self.shadow.lock();
        shadow.take_if(|shadow| clients.get(shadow.owner).is_none());
        if shadow.as_ref().is_none_or(|shadow| shadow.ends <= Instant::now()) {
            self.running.store(0, Relaxed);
        }
    }

    /// None if the function is not changed, or its new code has been too slow.
    fn sample(&self, libraries: &Libraries, name: &[u8]) -> Option<Sample> {
        let (shadow, live) = (self.shadow.lock(), libraries.function(name)?.clone());
        let shadow = shadow.as_ref()?;
        let findings = shadow.findings.get(&live.name).filter(|findings| !findings.was_too_slow)?;
        Some(Sample { live, candidate: shadow.candidates.function(name).cloned(), allowance: findings.allowance })
    }

    /// Gives how many times its cost a call must be apart from the function's next.
    fn record(&self, function: &str, add: impl FnOnce(&mut Findings)) -> Option<u32> {
        let mut shadow = self.shadow.lock();
        let Shadow { findings, called, percent, .. } = shadow.as_mut()?;
        let findings = findings.get_mut(function)?;
        *called += u32::from(!std::mem::replace(&mut findings.was_called, true));
        add(findings);
        Some(*called * 100 / *percent)
    }
}

/// Serves an `FCALL` while a shadow is running.
#[inline(never)]
pub(in crate::engine::scripts) fn shadowed_call(
    tx: &mut Transaction,
    program: Prepared,
    call: TrialCall,
    reply: &mut dyn Reply,
) -> Outcome {
    let (shadowing, now) = (&tx.engine.scripts.shadowing, tx.unix_micros());
    if tx.worker.interpreter.schedule.is_due(shadowing.running.load(Relaxed), program, now) {
        let sample = shadowing.sample(&tx.state()?.catalogue.libraries, call.command[1]);
        match sample {
            // A call that is refused says nothing about the code.
            Some(_)
                if tx.gate().admit_script(call.command, program.flags, call.mode == call::Mode::ReadOnly).is_err() => {}
            Some(sample) => return run_both(tx, program, sample, call, reply),
            None => tx.worker.interpreter.schedule.never(program),
        }
    }
    call::run(tx, program, call.command, call.input, call.mode, reply)
}

fn run_both(
    tx: &mut Transaction,
    program: Prepared,
    sample: Sample,
    call: TrialCall,
    reply: &mut dyn Reply,
) -> Outcome {
    let (started, db) = (Instant::now(), tx.session.db);
    let (mut trial, results, is_too_slow) = try_candidate(tx, &sample, call);

    let (mark, processor_before) = (tx.state()?.effects.mark(), is_too_slow.then(processor_time));
    let (reply_start, live_started) = (reply.as_resp().map_or(0, |reply| reply.bytes.len()), Instant::now());
    let outcome = call::run(tx, program, call.command, call.input, call.mode, reply);
    let (time, refusal) = (live_started.elapsed(), outcome.as_ref().err().map(error_reply));
    let live_work = processor_before.map(|before| processor_time() - before);

    let shadowing = &tx.engine.scripts.shadowing;
    let spacing = shadowing.record(&sample.live.name, |findings| {
        let (Some(reply), Ok(state)) = (reply.as_resp(), tx.state()) else { return };
        // This call may just be a large one. The next gets time enough to tell.
        if let Some(work) = live_work.filter(|work| *work > sample.allowance / 2) {
            findings.allowance = findings.allowance.max(allowance_for(work));
            findings.undecided += 1;
            return;
        }
        if is_too_slow {
            let error = Error::new(format!(
                "ERR The new code was ended after {:.0?}. The live code took {time:.0?}",
                trial.time
            ));
            let traceback = trial.failure.take().map(|failure| failure.traceback).unwrap_or_default();
            trial = Trial { reply: error_reply(&error), failure: Some(Failure { traceback, ..crash(error) }), ..trial };
            findings.was_too_slow = true;
        }
        // A reader has no effects, and may have gone on against a copy of the state.
        let effects = if state.effects.any() { state.effects.since(&mark) } else { &[] };
        let live = Live { reply: refusal.as_deref().unwrap_or(&reply.bytes[reply_start..]), effects, time };
        findings.add(call.command, db, &live, &trial, || results.match_live(tx, &live));
    });
    let (cost, now) = (started.elapsed() - time, tx.unix_micros());
    tx.worker.interpreter.schedule.put_off(program, now, cost * spacing.unwrap_or(1));
    outcome
}

fn crash(error: Error) -> Failure {
    Failure { is_crash: true, ..Failure::refusal(error) }
}

/// Gives the trial, what it left in the keys that it wrote, and whether it took more than its allowance.
fn try_candidate(tx: &mut Transaction, sample: &Sample, call: TrialCall) -> (Trial, Results, bool) {
    let (interpreter, scripts) = (&mut tx.worker.interpreter, &tx.engine.scripts);
    let (lua_random, picks_random) = (interpreter.vm(scripts, &tx.worker.config).random_state(), fastrand::get_seed());
    interpreter.trial_vm(scripts, &tx.worker.config).set_random_state(lua_random);

    let (deadline, mut results, mut is_too_slow, db) =
        (std::cell::Cell::new(Duration::MAX), Results::default(), false, tx.session.db);
    let purpose = || {
        deadline.set(processor_time() + sample.allowance);
        Purpose::Shadow { deadline: deadline.get() }
    };
    let before_undo = |tx: &Transaction, effects: &[u8]| {
        is_too_slow = processor_time() > deadline.get();
        results = Results::of(tx, db, effects);
    };
    let trial =
        sample.candidate.as_ref().ok_or(NO_FUNCTION).and_then(|it| super::run(tx, it, call, purpose, before_undo));
    fastrand::seed(picks_random);
    let refused = |error| Trial {
        reply: error_reply(&error),
        failure: Some(crash(error)),
        effects: Vec::new(),
        time: Duration::ZERO,
    };
    (trial.unwrap_or_else(refused), results, is_too_slow)
}
