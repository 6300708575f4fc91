//! Compiling programs into a state on first use, finding them again, and dropping those that nothing refers to.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use super::recent::{RecentFunctions, RecentName};
use super::{Callable, Compiled, FULL_COLLECTION, Identity, Limits, Prepared, Vm};
use crate::protocol::Error;
use crate::scripting::catalogue::program::Source;
use crate::scripting::compiler::Compiler;
use crate::scripting::dialect::Extension;
use crate::scripting::host::CompileHost;
use crate::scripting::luajit::{Pinned, Stack};
use crate::scripting::registration::Registered;
use crate::scripting::sandbox::TableAccess;
use crate::scripting::{
    Alarm, Host, Libraries, Library, LibraryHeader, Program, ProgramKind, Statistics, failure, shebang,
};

/// A script that has run this often is worth compiling a second time.
const HOT_USES: u64 = 100;

fn key_of(source: &Arc<Source>) -> usize {
    Arc::as_ptr(source).addr()
}

impl Prepared {
    #[inline(always)]
    fn new(program: &Program, place: usize) -> Self {
        Self { kind: program.kind, flags: program.flags, place: place as u32 }
    }
}

impl Vm {
    /// `None` if it has to go through [`Vm::compile`].
    #[inline(always)]
    pub fn ready(&mut self, program: &Program) -> Option<Prepared> {
        let place = self.place_of(program)?;
        let Identity { uses, .. } = self.callables[place].identity.as_ref()?;
        let turns_hot = program.kind == ProgramKind::Script && uses.replace(uses.get() + 1) == HOT_USES;
        (!turns_hot).then(|| Prepared::new(program, place))
    }

    /// Or says why it is not Lua. `running_long` is as in [`Host`].
    #[cold]
    pub fn compile(
        &mut self,
        program: &Program,
        memory_limit: usize,
        running_long: &mut dyn FnMut(&Arc<Alarm>, u64),
    ) -> Result<Prepared, Error> {
        let host = &mut CompileHost(running_long);
        if !self.compiled.contains_key(&key_of(&program.source)) {
            self.compile_source(program, memory_limit, host)?;
        } else if let (ProgramKind::Script, Some(place)) = (program.kind, self.place_of(program)) {
            self.recompile_hot_script(program, place, host)?;
        }
        let place = self.place_of(program);
        let place = place.ok_or(Error::fixed("ERR The library registers different functions each time it loads"))?;
        self.callables[place].identity.get_or_insert_with(|| Identity {
            name: program.name.clone(),
            recorder: program.statistics.recorder(),
            uses: Cell::new(0),
        });
        Ok(Prepared::new(program, place))
    }

    /// A function that has been prepared lately under this name.
    #[inline(always)]
    pub fn recent_function(&self, libraries: &Libraries, name: &[u8]) -> Option<Prepared> {
        self.recent.get(RecentName::of(libraries, name)?)
    }

    pub fn note_function(&mut self, libraries: &Libraries, name: &[u8], function: Prepared) {
        RecentName::of(libraries, name).inspect(|name| self.recent.insert(*name, function));
    }

    #[inline(always)]
    fn place_of(&self, program: &Program) -> Option<usize> {
        self.compiled.get(&key_of(&program.source))?.callables.get(program.index).copied()
    }

    fn recompile_hot_script(&mut self, script: &Program, place: usize, host: &mut dyn Host) -> Result<(), Error> {
        let body = shebang::body(script.source());
        let function = self.limited(Limits::NONE, |compiler, stack| {
            stack.lend_host(host, || compiler.script_as_function(stack, body))
        })?;
        if let Some(function) = function {
            self.lua.stack().unpin(std::mem::replace(&mut self.callables[place].function, function));
        }
        Ok(())
    }

    fn compile_source(&mut self, program: &Program, memory_limit: usize, host: &mut dyn Host) -> Result<(), Error> {
        let limits = Limits { memory: memory_limit, load_time: None };
        let body = shebang::body(program.source());
        let (access, functions) = self.limited(limits, |compiler, stack| {
            stack.lend_host(host, || match program.kind {
                ProgramKind::Script => compiler.script(stack, body),
                ProgramKind::Function => {
                    compiler.library(stack, body).map(|(access, all)| (access, callbacks(all.into_values())))
                }
            })
        })?;
        self.keep(&program.source, access, functions);
        Ok(())
    }

    /// Runs a library's top level, and gives what it registers. The catalogue is not touched.
    pub fn load_library(&mut self, source: &[u8], limits: Limits) -> Result<Library, Error> {
        let LibraryHeader { name, description } = LibraryHeader::parse(source)?;
        let body = shebang::body(source);
        let (loaded, mut newer_names) = self.limited(limits, |compiler, stack| {
            compiler.sandbox.take_names_read(stack);
            (compiler.library(stack, body), compiler.sandbox.take_names_read(stack))
        });
        let (access, registered) = loaded?;
        // The rewritten source may use a name that the library does not.
        newer_names.retain(|name| memchr::memmem::find(body, name).is_some());
        // The same work has just been done within the limits.
        let extra_syntax = self.limited(Limits::NONE, |_, stack| Extension::find(stack, body));
        let source = Arc::new(Source(source.into()));
        let describe = |(name, function): (&String, &Registered)| Program {
            kind: ProgramKind::Function,
            name: name.clone(),
            flags: function.flags,
            description: function.description.clone(),
            statistics: Statistics::default(),
            source: source.clone(),
            index: function.index,
        };
        let functions = registered.iter().map(describe).map(Arc::new).collect();
        self.keep(&source, access, callbacks(registered.into_values()));
        Ok(Library { name, description, functions, source, extra_syntax, newer_names, sha1: Default::default() })
    }

    /// Drops what was compiled from sources that no catalogue holds any more.
    pub fn release_unused(&mut self) {
        self.sweep();
        self.cycles_owed = FULL_COLLECTION;
    }

    pub(super) fn sweep(&mut self) {
        (self.compiled_since_sweep, self.dropped_at_sweep) = (0, Source::dropped_so_far());
        self.forget(|_, compiled| compiled.source.strong_count() == 0);
    }

    pub(in crate::scripting) fn limited<T>(&mut self, limits: Limits, work: impl FnOnce(&Compiler, Stack) -> T) -> T {
        self.lua.begin_run(limits.memory, limits.load_time.map(|time| Instant::now() + time));
        let stack = self.lua.stack();
        let result = work(&self.compiler, stack);
        let stopped = stack.stopped().is_some();
        failure::take_location(stack);
        stack.set_top(0);
        self.lua.end_run();
        if stopped {
            self.release_unused();
        }
        result
    }

    fn keep(&mut self, source: &Arc<Source>, access: TableAccess, functions: Vec<Pinned>) {
        self.compiled_since_sweep += 1;
        if self.compiled_since_sweep > self.compiled.len() / 8 {
            self.sweep();
        }
        let (stack, key) = (self.lua.stack(), key_of(source));
        let callable = |function| {
            stack.push_pinned(&function);
            let keeps_nothing = stack.keeps_nothing(-1);
            stack.pop(1);
            self.callables.insert(Callable { function, access, key, keeps_nothing, identity: None })
        };
        let callables = functions.into_iter().map(callable).collect();
        self.compiled.insert(key, Compiled { source: Arc::downgrade(source), callables });
    }

    pub(super) fn forget(&mut self, mut is_unwanted: impl FnMut(usize, &Compiled) -> bool) {
        let stack = self.lua.stack();
        for (_, compiled) in self.compiled.extract_if(|key, compiled| is_unwanted(*key, compiled)) {
            self.recent = RecentFunctions::NONE;
            compiled.callables.into_iter().for_each(|place| stack.unpin(self.callables.remove(place).function));
        }
    }
}

fn callbacks(registered: impl Iterator<Item = Registered>) -> Vec<Pinned> {
    let mut registered: Vec<_> = registered.collect();
    registered.sort_by_key(|function| function.index);
    registered.into_iter().map(|function| function.callback).collect()
}
