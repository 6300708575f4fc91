//! Scripts and functions as transactions.
//!
//! The [`Catalogue`] lives under the keyspace lock, so it changes at one point in the stream, in step with the data.
//! Each worker compiles from it into a Lua state of its own. Every run has a savepoint: one that the server ends is
//! always undone, and one that fails is undone if it is `atomic`.

mod call;
mod errors;
mod footprint;
mod functions;
mod host;
mod info;
mod offline;
mod prepare;
mod script_cache;
mod sharing;
mod swap;
mod trial;
mod watchdog;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};

use super::EngineFn;
use crate::commands::{Command, Family, Topic};
use crate::config::Config;
use crate::scripting::{Libraries, Prepared, ScriptCache, StockObstacle, Vm};
pub(super) use call::flags_of_script_call;
pub use offline::Offline;
pub use sharing::{LibraryChange, adopt_libraries};
pub use swap::swap_digest;
pub(super) use trial::{Debugger, end_debugging};
pub use watchdog::Watchdog;

pub(super) const CALLS: Family<EngineFn> = family(call::COMMANDS);
pub(super) const FUNCTION: Family<EngineFn> = family(functions::COMMANDS);
pub(super) const SCRIPT: Family<EngineFn> = family(script_cache::COMMANDS);
/// Their group keeps them out of `+@scripting`.
pub(super) const OVERSIGHT: Family<EngineFn> =
    Family { group: Topic::Server, commands: &[errors::COMMAND, trial::SHADOW] };

const fn family(commands: &'static [Command<EngineFn>]) -> Family<EngineFn> {
    Family { group: Topic::Scripting, commands }
}

/// What can be called.
#[derive(Clone, Default)]
pub struct Catalogue {
    pub libraries: Libraries,
    /// Of the libraries that have gone into the stream since replication last took these.
    pub obstacles: Vec<StockObstacle>,
    /// It has a lock of its own because `EVAL` adds to it from beside other readers. Readers share no cache line.
    scripts: std::sync::Arc<ShardedLock<ScriptCache>>,
}

impl Catalogue {
    pub fn scripts(&self) -> ShardedLockReadGuard<'_, ScriptCache> {
        self.scripts.read().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn scripts_mut(&self) -> ShardedLockWriteGuard<'_, ScriptCache> {
        self.scripts.write().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// What is known about scripts without the keyspace lock.
#[derive(Default)]
pub struct Scripts {
    pub watchdog: Watchdog,
    /// The bits of the `StockServers` that are attached, which cannot load every library.
    pub stock_replicas: AtomicU8,
    pub shadowing: trial::Shadowing,
    /// For tests: lets scripts call commands that are marked `NO_SCRIPT`.
    pub allow_all_commands: AtomicBool,
    evicted: AtomicU64,
}

/// A worker's Lua state, made when it is first needed.
#[derive(Default)]
pub(super) struct Interpreter {
    vm: Option<Box<Vm>>,
    /// What the current command ran.
    ran: Option<Prepared>,
    /// For runs that are to be undone.
    trial_vm: Option<Box<Vm>>,
    schedule: trial::Schedule,
}

impl Interpreter {
    #[inline]
    fn vm(&mut self, scripts: &Scripts, config: &Config) -> &mut Vm {
        self.vm.get_or_insert_with(|| new_vm(scripts, config))
    }

    fn trial_vm(&mut self, scripts: &Scripts, config: &Config) -> &mut Vm {
        self.trial_vm.get_or_insert_with(|| {
            let mut vm = new_vm(scripts, config);
            vm.report_to_host();
            vm
        })
    }

    /// Follows each command that is marked `RUNS_SCRIPT`, with the time that it took.
    #[inline]
    pub fn finish(&mut self, nanos: u64) {
        if let (Some(vm), Some(program)) = (&mut self.vm, self.ran.take()) {
            vm.finish(program, nanos);
        }
    }

    /// Returns whether there is more to do.
    pub fn upkeep(&mut self) -> bool {
        self.vm.iter_mut().chain(&mut self.trial_vm).any(|vm| vm.collect_while_idle())
    }

    fn sweep(&mut self) {
        if let Some(vm) = &mut self.vm {
            vm.release_unused();
        }
    }
}

#[cold]
fn new_vm(scripts: &Scripts, config: &Config) -> Box<Vm> {
    let mut vm = Box::new(Vm::with_key_order(config.lua_key_order));
    scripts.watchdog.watch(vm.alarm());
    vm
}

#[inline]
fn memory_limit(config: &Config) -> usize {
    if config.lua_memory_limit == 0 { usize::MAX } else { config.lua_memory_limit }
}
