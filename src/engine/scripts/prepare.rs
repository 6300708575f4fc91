//! From what a call names to a program that this worker's Lua state can run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::watchdog::Registration;
use super::{Catalogue, memory_limit};
use crate::engine::{Caller, Transaction};
use crate::protocol::{Args, Error};
use crate::scripting::{Limits, Prepared, Program, Vm};

pub(super) const NO_SCRIPT: Error = Error::fixed("NOSCRIPT No matching script. Please use EVAL.");
pub(super) const NO_FUNCTION: Error = Error::fixed("ERR Function not found");

/// The script of an `EVAL`, which joins the cache if it compiles.
#[inline]
pub(super) fn source(tx: &mut Transaction, command: Args) -> Result<Prepared, Error> {
    let (catalogue, vm) = catalogue_and_vm(tx)?;
    let cached = catalogue.scripts().by_source(command[1]).map(|script| ready(vm, script));
    if let Some(cached) = cached {
        return cached.or_else(|script| compile(tx, &script, command));
    }
    let script = new_script(tx, command[1])?;
    let program = compile(tx, &script, command)?;
    let mut cache = tx.state()?.catalogue.scripts_mut();
    // Another worker may have been quicker.
    if cache.by_source(command[1]).is_none() {
        tx.engine.scripts.evicted.fetch_add(cache.remember(script) as u64, Relaxed);
    }
    Ok(program)
}

/// The script of an `EVALSHA`.
#[inline]
pub(super) fn digest(tx: &mut Transaction, command: Args) -> Result<Prepared, Error> {
    let (catalogue, vm) = catalogue_and_vm(tx)?;
    let cached = ready(vm, catalogue.scripts().by_digest(command[1]).ok_or(NO_SCRIPT)?);
    cached.or_else(|script| compile(tx, &script, command))
}

/// The function of an `FCALL`.
#[inline(always)]
pub(super) fn function(tx: &mut Transaction, command: Args) -> Result<Prepared, Error> {
    let (Catalogue { libraries, .. }, vm) = catalogue_and_vm(tx)?;
    vm.recent_function(libraries, command[1]).map_or_else(|| look_up_function(tx, command), Ok)
}

#[inline(never)]
fn look_up_function(tx: &mut Transaction, command: Args) -> Result<Prepared, Error> {
    let (Catalogue { libraries, .. }, vm) = catalogue_and_vm(tx)?;
    let function = libraries.function(command[1]).ok_or(NO_FUNCTION)?;
    if command[1].contains(&b'.') {
        function.statistics.note_call_by_library();
    }
    let found = ready(vm, function);
    let function = found.or_else(|function| compile(tx, &function, command))?;
    let (Catalogue { libraries, .. }, vm) = catalogue_and_vm(tx)?;
    vm.note_function(libraries, command[1], function);
    Ok(function)
}

/// The script of a `SCRIPT LOAD`, if it compiles.
pub(super) fn loaded(tx: &mut Transaction, source: &[u8]) -> Result<Arc<Program>, Error> {
    let cached = tx.state()?.catalogue.scripts().by_source(source).cloned();
    let script = cached.map_or_else(|| new_script(tx, source), Ok)?;
    if catalogue_and_vm(tx)?.1.ready(&script).is_none() {
        compile(tx, &script, &[b"SCRIPT LOAD", source])?;
    }
    Ok(script)
}

#[cold]
pub(super) fn new_script(tx: &Transaction, source: &[u8]) -> Result<Arc<Program>, Error> {
    if tx.caller != Caller::Replay {
        Limits::check_source(source)?;
    }
    Program::script(source).map(Arc::new)
}

/// Gives the program back if it needs compiling, so that the catalogue is not borrowed meanwhile.
#[inline(always)]
fn ready(vm: &mut Vm, program: &Arc<Program>) -> Result<Prepared, Arc<Program>> {
    vm.ready(program).ok_or_else(|| program.clone())
}

/// This can make the server busy and be killed, as a run can, unless a primary has sent the source.
#[cold]
fn compile(tx: &mut Transaction, program: &Program, command: Args) -> Result<Prepared, Error> {
    let mut vm = tx.worker.interpreter.vm.take().expect("it has looked for the program");
    let mut _long_run = None;
    let outcome = vm.compile(program, memory_limit(tx.config()), &mut |alarm, run| {
        _long_run = (tx.caller != Caller::Replay).then(|| Registration::new(tx, program.kind, command, alarm, run));
    });
    tx.worker.interpreter.vm = Some(vm);
    outcome
}

#[inline(always)]
fn catalogue_and_vm<'t>(tx: &'t mut Transaction) -> Result<(&'t Catalogue, &'t mut Vm), Error> {
    let state = tx.access.state().ok_or_else(|| tx.engine.status.busy_error())?;
    Ok((&state.catalogue, tx.worker.interpreter.vm(&tx.engine.scripts, &tx.worker.config)))
}
