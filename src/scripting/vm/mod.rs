//! One sandboxed Lua state, and what it has compiled.
//!
//! A state compiles a program when it is first asked to run it, so any number of states follow one catalogue without
//! being told of changes. A library's local variables last for as long as the state keeps the library.

mod compiling;
mod recent;
mod repeating;

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use slab::Slab;

use self::recent::RecentFunctions;
pub use self::repeating::RandomState;
use super::compiler::Compiler;
use super::failure::{self, Failure};
use super::luajit::{Lua, Pinned, Stack, Stop, Word, can_run_machine_code};
use super::sandbox::TableAccess;
use super::statistics::Recorder;
use super::{Alarm, Host, ProgramKind, ScriptFlags, to_reply};
use crate::config::KeyOrder;
use crate::protocol::{Args, Error, Outcome, RespReply};
use crate::scripting::catalogue::program::Source;

/// With LuaJIT's defaults, a few hundred functions fill the code cache, and it is then emptied again and again.
const JIT_SETTINGS: &[u8] = b"jit.opt.start('maxtrace=20000', 'maxmcode=32768', 'sizemcode=256')";

/// A run that leaves this much more in the heap is followed by a collection, so that an idle server gives it back.
const LARGE_GROWTH: usize = 16 << 20;
/// An idle state is collected once it has grown by this much, and by an eighth.
const IDLE_GROWTH: usize = 1 << 20;
/// The cycle that is under way may have marked what is garbage by now.
const FULL_COLLECTION: u8 = 2;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For the whole state, with what the host holds for the run.
    pub memory: usize,
    /// For the top level of a new library.
    pub load_time: Option<Duration>,
}

impl Limits {
    pub const LOAD_TIME: Duration = Duration::from_millis(500);
    pub const NONE: Self = Self { memory: usize::MAX, load_time: None };

    /// Bounds the steps of compiling that cannot be stopped, such as taking a digest.
    pub fn check_source(source: &[u8]) -> Outcome {
        if source.len() <= 16 << 20 { Ok(()) } else { Err(Error::fixed("ERR Lua source is limited to 16 MiB")) }
    }
}

/// What a call gives a program.
#[derive(Clone, Copy)]
pub struct CallInput<'a> {
    pub keys: Args<'a>,
    pub args: Args<'a>,
}

/// A program that a [`Vm`] has compiled. It borrows nothing, so the catalogue's owner can act as the host.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Prepared {
    pub kind: ProgramKind,
    pub flags: ScriptFlags,
    /// Among the state's callables.
    place: u32,
}

impl Prepared {
    /// A small number that no other program has in the same state.
    #[inline]
    pub fn place(self) -> usize {
        self.place as usize
    }
}

struct Callable {
    function: Pinned,
    access: TableAccess,
    /// The key of what it was compiled from.
    key: usize,
    keeps_nothing: bool,
    /// Set when it is first prepared.
    identity: Option<Identity>,
}

struct Identity {
    name: String,
    recorder: Recorder,
    uses: Cell<u64>,
}

struct Compiled {
    /// Also keeps the address, which is this entry's key, from being used again.
    source: Weak<Source>,
    /// The places of a script, or of a library's functions in the order of their registration.
    callables: Vec<usize>,
}

pub struct Vm {
    lua: Lua,
    compiler: Compiler,
    compiled: HashMap<usize, Compiled>,
    callables: Slab<Callable>,
    recent: RecentFunctions,
    compiled_since_sweep: usize,
    dropped_at_sweep: u64,
    /// The latest run when the state was last looked at, and its size after its last collection while idle.
    seen_activity: u64,
    settled_size: usize,
    /// How many cycles the collector should finish without waiting for the heap to grow.
    cycles_owed: u8,
}

impl Vm {
    pub fn new() -> Self {
        Self::with_key_order(KeyOrder::default())
    }

    pub fn with_key_order(key_order: KeyOrder) -> Self {
        let mut lua = Lua::with_key_order(key_order);
        let stack = lua.stack();
        let settings = if can_run_machine_code() { JIT_SETTINGS } else { b"jit.off()" };
        stack.load(settings, c"settings").and_then(|()| stack.call(0, 0)).expect("LuaJIT takes its settings");
        let compiler = Compiler::new(stack);
        Self {
            lua,
            compiler,
            compiled: HashMap::new(),
            callables: Slab::new(),
            recent: RecentFunctions::NONE,
            compiled_since_sweep: 0,
            dropped_at_sweep: 0,
            seen_activity: 0,
            settled_size: 0,
            cycles_owed: 0,
        }
    }

    pub fn alarm(&mut self) -> Arc<Alarm> {
        self.lua.alarm()
    }

    pub fn memory_used(&mut self) -> usize {
        self.lua.stack().memory_used()
    }

    /// Runs what was prepared last, and appends its reply unless that is an error.
    #[inline(always)]
    pub fn run(
        &mut self,
        program: Prepared,
        input: CallInput,
        memory_limit: usize,
        host: &mut dyn Host,
        reply: &mut RespReply,
    ) -> Result<(), Failure> {
        let callable = &self.callables[program.place as usize];
        self.lua.begin_run(memory_limit, None);
        let stack = self.lua.stack();
        let (reply_start, memory_before) = (reply.bytes.len(), stack.memory_used());

        stack.push_pinned(&self.compiler.error_handler);
        stack.push_pinned(&callable.function);
        if callable.keeps_nothing {
            stack.recycle_lists();
        }
        let script_globals = self.compiler.sandbox.script_globals(callable.access);
        let arguments = pass_input(stack, program.kind, script_globals, input);
        let replied = stack.lend_host(host, || {
            stack.call_with_handler(arguments, 1, 1).is_ok()
                && stack.stopped().is_none()
                && !failure::is_error_reply(stack)
                && to_reply::write(stack, reply).is_ok()
        });
        let outcome = match &callable.identity {
            Some(Identity { name, recorder, .. }) if !replied => {
                let failure = Failure::new(stack, name, program.flags);
                reply.bytes.truncate(reply_start);
                recorder.record_failure(&failure, program.kind);
                Err(failure)
            }
            _ => Ok(()),
        };
        let (stop, memory_after) = (stack.stopped(), stack.memory_used());
        stack.set_top(0);
        self.lua.end_run();

        if stop == Some(Stop::MemoryLimit) || memory_after > memory_before + LARGE_GROWTH {
            self.tidy_after(callable.key, stop, memory_limit);
        }
        outcome
    }

    /// Follows each `run`, with the time that the whole command took.
    #[inline]
    pub fn finish(&mut self, program: Prepared, nanos: u64) {
        if let Some(Callable { identity: Some(identity), .. }) = self.callables.get(program.place as usize) {
            identity.recorder.record_call(nanos);
        }
        if self.cycles_owed == 0 { self.lua.stack().collect_young() } else { self.collect_owed(1 << 10) }
    }

    /// Spends a fraction of a millisecond on garbage that no run is about to collect. `true` if there is more.
    pub fn collect_while_idle(&mut self) -> bool {
        self.lua.stack().empty_pool();
        let (activity, size, known) = (self.lua.stack().run_number(), self.memory_used(), self.compiled.len());
        if std::mem::replace(&mut self.seen_activity, activity) == activity && self.cycles_owed == 0 {
            if self.dropped_at_sweep != Source::dropped_so_far() {
                self.sweep();
            }
            self.settled_size = self.settled_size.min(size);
            if self.compiled.len() < known || size - self.settled_size > IDLE_GROWTH.max(self.settled_size / 8) {
                (self.cycles_owed, self.settled_size) = (FULL_COLLECTION, usize::MAX);
            }
        }
        self.collect_owed(128 << 10);
        if self.cycles_owed == 0 && self.settled_size == usize::MAX {
            self.settled_size = self.memory_used();
        }
        self.lua.publish_memory_used();
        self.cycles_owed > 0
    }

    #[inline]
    fn collect_owed(&mut self, effort: u32) {
        if self.cycles_owed > 0 && self.lua.stack().collect_some(effort) {
            self.cycles_owed -= 1;
        }
    }

    /// Only a library's local variables outlast a run. If they fill the state, no script could run again, so they go.
    #[cold]
    fn tidy_after(&mut self, key: usize, stop: Option<Stop>, memory_limit: usize) {
        let stack = self.lua.stack();
        stack.drop_caches();
        let nothing = CallInput { keys: &[], args: &[] };
        for access in [TableAccess::Plain, TableAccess::Guarded] {
            pass_input(stack, ProgramKind::Script, self.compiler.sandbox.script_globals(access), nothing);
        }
        self.cycles_owed = FULL_COLLECTION;
        if stop == Some(Stop::MemoryLimit) {
            self.sweep();
            self.collect();
            for only in [Some(key), None] {
                if self.memory_used() > memory_limit / 2 {
                    self.forget(|key, _| only.is_none_or(|only| key == only));
                    self.collect();
                }
            }
        }
    }

    fn collect(&mut self) {
        self.lua.stack().collect_garbage().expect("only a run can be stopped");
    }
}

impl Default for Vm {
    fn default() -> Self {
        Self::new()
    }
}

/// Pushes a function's two arguments, or sets a script's KEYS and ARGV. Gives the number of arguments.
#[inline(always)]
fn pass_input(stack: Stack, kind: ProgramKind, script_globals: &Pinned, input: CallInput) -> i32 {
    if kind == ProgramKind::Function {
        push_list(stack, input.keys);
        push_list(stack, input.args);
        return 2;
    }
    stack.push_pinned(script_globals);
    for (name, items) in [(Word::Keys, input.keys), (Word::Argv, input.args)] {
        stack.push_word(name);
        push_list(stack, items);
        stack.raw_set(-3);
    }
    stack.pop(1);
    0
}

#[inline(always)]
fn push_list(stack: Stack, items: Args) {
    stack.push_list(items.len());
    for (item, position) in items.iter().zip(1..) {
        stack.set_item_to_bytes(position, item);
    }
}
