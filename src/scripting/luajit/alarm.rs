//! Getting a running script's attention, from its own thread or another.
//!
//! No hook is set in normal running. Raising the alarm sets one, which also makes compiled loops exit, and sets a flag
//! that native loops poll. Once a script has to stop the hook stays, so nothing that catches the error gets further
//! than one instruction.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use mlua::ffi;
use parking_lot::Mutex;

use super::{LuaError, LuaResult, Stack, Word};

/// Why the server ended a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Killed,
    MemoryLimit,
    Deadline,
}

/// How often a run with a deadline reads the clock.
const INSTRUCTIONS_PER_LOOK: i32 = 200;

/// The part of a Lua state that other threads may use. Requests name a run, so a late one harms no other.
#[derive(Default)]
#[repr(align(128))]
pub struct Alarm {
    /// Goes up by one at each start and each end, so it is odd during a run.
    pub(super) run: AtomicU64,
    raised: AtomicBool,
    /// The run has a deadline, and needs no watchdog.
    watches_itself: AtomicBool,
    pub(super) memory_used: AtomicUsize,
    long_run: AtomicU64,
    acknowledged_run: AtomicU64,
    killed_run: AtomicU64,
    pub(super) state: Mutex<Option<StateAddress>>,
}

pub(super) struct StateAddress(pub *mut ffi::lua_State);

// SAFETY: it is used only for `lua_sethook`, which LuaJIT allows from any thread.
unsafe impl Send for StateAddress {}

impl Alarm {
    /// The run that is under way.
    pub fn running(&self) -> Option<u64> {
        Some(self.activity()).filter(|run| run % 2 == 1)
    }

    /// Changes whenever a run starts or ends.
    pub fn activity(&self) -> u64 {
        self.run.load(Relaxed)
    }

    /// The bytes that Lua held when the latest run ended.
    pub fn memory_used(&self) -> usize {
        self.memory_used.load(Relaxed)
    }

    /// Makes `run` call [`crate::scripting::Host::running_long`], once. Repeat this for as long as the run lasts.
    pub fn report_long(&self, run: u64) {
        self.long_run.store(run, SeqCst);
        let is_unanswered = self.acknowledged_run.load(Relaxed) != run || self.raised.load(SeqCst);
        if is_unanswered && !self.watches_itself.load(Relaxed) {
            self.raise();
        }
    }

    /// Lets the next [`Alarm::report_long`] reach the host too.
    pub fn report_again(&self) {
        self.acknowledged_run.store(0, Relaxed);
    }

    pub fn kill(&self, run: u64) {
        self.killed_run.store(run, SeqCst);
        self.raise();
    }

    fn raise(&self) {
        let state = self.state.lock();
        if self.raised.swap(true, SeqCst) {
            // Setting a hook can be lost in a race with the compiler, and LuaJIT ignores a repeat unless it is a change.
            set_hook(&state, 0);
        }
        set_hook(&state, 1);
    }

    pub(super) fn raise_once(&self) {
        if !self.raised.load(Relaxed) {
            self.raise();
        }
    }

    /// Stays raised, but lets many instructions pass between calls of the hook.
    pub(super) fn keep_watch(&self) {
        let state = self.state.lock();
        self.watches_itself.store(true, Relaxed);
        self.raised.store(true, SeqCst);
        set_hook(&state, INSTRUCTIONS_PER_LOOK);
    }

    #[inline]
    pub(super) fn lower(&self) {
        if self.raised.load(Relaxed) {
            let state = self.state.lock();
            self.watches_itself.store(false, Relaxed);
            self.raised.store(false, SeqCst);
            set_hook(&state, 0);
        }
    }
}

/// A count of 0 removes the hook.
fn set_hook(state: &Option<StateAddress>, count: i32) {
    if let Some(StateAddress(state)) = state {
        // SAFETY: the state is taken out of its lock before it is closed.
        unsafe { ffi::lua_sethook(*state, (count > 0).then_some(hook), ffi::LUA_MASKCOUNT, count) };
    }
}

/// # Safety
/// Lua is calling, where an error may be raised.
pub(super) unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua is calling.
    let stack = unsafe { Stack::from_raw(state) };
    let could_raise = stack.context.may_raise.replace(false);
    let may_go_on = catch_unwind(AssertUnwindSafe(|| stack.answer_alarm().is_ok())).unwrap_or(false);
    stack.context.may_raise.set(could_raise);
    if !may_go_on {
        stack.push_word(Word::Stopped);
        // SAFETY: the error is on the stack, and this frame has nothing to drop.
        unsafe { ffi::lua_error(state) }
    }
}

impl Stack<'_> {
    /// Long loops call this often, so that the server can answer BUSY and end the script. It may collect garbage.
    #[inline]
    pub fn interrupted(self) -> LuaResult<()> {
        if self.is_alarmed() { self.answer_alarm() } else { Ok(()) }
    }

    #[inline]
    pub(super) fn is_alarmed(self) -> bool {
        self.context.alarm.raised.load(Relaxed)
    }

    /// Set once the server has decided to end this run.
    #[inline]
    pub fn stopped(self) -> Option<Stop> {
        self.context.stop.get()
    }

    #[cold]
    pub(super) fn stop(self, reason: Stop) -> LuaError {
        self.context.stop.set(self.stopped().or(Some(reason)));
        self.context.alarm.raise_once();
        LuaError::stopped()
    }

    #[cold]
    fn answer_alarm(self) -> LuaResult<()> {
        if self.stopped().is_none() && self.context.deadline.get().is_none() {
            // First, so that a request that comes after its look below raises the alarm again.
            self.context.alarm.lower();
        }
        self.answer_watchdog()?;
        self.check_memory(0)
    }

    pub(super) fn answer_watchdog(self) -> LuaResult<()> {
        let alarm = &self.context.alarm;
        let Some(run) = alarm.running() else { return Ok(()) };
        if let Some(reason) = self.stopped() {
            return Err(self.stop(reason));
        }
        if alarm.killed_run.load(SeqCst) == run {
            return Err(self.stop(Stop::Killed));
        }
        if self.context.deadline.get().is_some_and(|deadline| Instant::now() > deadline) {
            return Err(self.stop(Stop::Deadline));
        }
        if alarm.long_run.load(SeqCst) == run && alarm.acknowledged_run.swap(run, Relaxed) != run {
            self.with_host(|host| host.running_long(&self.context.alarm, run));
        }
        Ok(())
    }
}
