//! Runs one spec, in a Lua state of its own that reaches the engine only through commands.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use mlua::debug::DebugEvent;
use mlua::{Function, HookTriggers, Lua, LuaString, Table, Value, VmState};

use super::bench::Bench;
use super::commands::SpecHost;
use super::report::{Case, SpecFailure, SpecVerdict};
use crate::scripting::{SpecState, translate};
use crate::tool::functions::errors::{Frame, without_places};
use crate::tool::functions::files;
use crate::tool::functions::modules::{find_module, read_module};
use crate::tool::output::printable;

/// How often a running spec looks at the timer.
const INSTRUCTIONS_PER_LOOK: u32 = 10_000;
const DEEPEST_TRACEBACK: usize = 32;
/// Times past this would not be exact in a Lua number.
const LATEST_MICROS: f64 = (1u64 << 53) as f64;

pub struct SpecFile<'a> {
    pub file: &'a Path,
    pub bench: &'a Rc<RefCell<Bench>>,
    /// Where to look for modules that are not beside it.
    pub module_folders: &'a [PathBuf],
}

/// The spec's and its modules' lines where the first error of a test was raised, innermost first.
#[derive(Default)]
struct ErrorStack(Option<Vec<(PathBuf, u32)>>);

/// Whether it went well, and then its value or its error. Lua raises the error, so that it is a plain string.
type Answer = mlua::Result<(bool, Value)>;

fn refusal(lua: &Lua, text: impl AsRef<[u8]>) -> Answer {
    Ok((false, Value::String(lua.create_string(text)?)))
}

/// A user's chunk is named `@file`, and the runner's own `=name`.
fn place(frame: &mlua::debug::Debug) -> Option<(PathBuf, u32)> {
    Some((frame.source().source?.strip_prefix('@')?.into(), frame.current_line()? as u32))
}

fn stack(lua: &Lua) -> impl Iterator<Item = (PathBuf, u32)> {
    (0..DEEPEST_TRACEBACK).map_while(|level| lua.inspect_stack(level, place)).flatten()
}

fn compile(lua: &Lua, file: &Path, source: &[u8]) -> Result<Function, String> {
    let source = translate(source, &|| true);
    lua.load(&*source).set_name(format!("@{}", file.display())).into_function().map_err(|error| match error {
        mlua::Error::SyntaxError { message, .. } => message,
        other => other.to_string(),
    })
}

impl SpecFile<'_> {
    /// The tests whose names are `wanted`. A spec that cannot be loaded counts as one that failed.
    pub fn run(&self, source: &[u8], wanted: impl Fn(&str) -> bool) -> mlua::Result<Vec<Case>> {
        let mut state = SpecState::default();
        let (tests, attempt, run) = state.run(&mut SpecHost(self.bench), |lua| self.prepare(lua))?;
        let load = |lua: &Lua| match compile(lua, self.file, source) {
            Ok(chunk) => attempt.call(chunk),
            Err(message) => lua.create_table_from([("message", message)]).map(Some),
        };
        let loading = self.case(&mut state, "(loading the spec)".into(), 1, load)?;
        if !matches!(loading.verdict, SpecVerdict::Passed) {
            return Ok(vec![loading]);
        }
        let mut cases = Vec::new();
        for test in tests.sequence_values::<Table>() {
            let test = test?;
            let (name, line) = (test.get::<LuaString>("name")?.to_string_lossy(), test.get::<Option<u32>>("line")?);
            if wanted(&name) {
                cases.push(self.case(&mut state, name, line.unwrap_or(1), |lua| match test.contains_key("body")? {
                    true => run.call(&test),
                    false => lua.create_table_from([("is_pending", true)]).map(Some),
                })?);
            }
        }
        Ok(cases)
    }

    /// Sets the globals up, and gives what `suite.lua` returns.
    fn prepare(&self, lua: &Lua) -> mlua::Result<(Table, Function, Function)> {
        let load = |source| lua.load(source).set_name("=runner");
        let (host, xpcall) = (self.host(lua)?, lua.globals().get::<Function>("xpcall")?);
        let show: Function = load(include_str!("show.lua")).call(())?;
        load(include_str!("environment.lua")).call::<()>((&host, &show))?;
        lua.globals().set("assert", load(include_str!("assertions.lua")).call::<Table>(&show)?)?;
        load(include_str!("suite.lua")).call((host, show, xpcall))
    }

    /// Counts lines, and ends a test that is late.
    fn set_hook(&self, lua: &Lua) -> mlua::Result<()> {
        let (bench, timer) = (self.bench.clone(), self.bench.borrow().timer.clone());
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_LOOK);
        let triggers = if bench.borrow().coverage.is_some() { triggers.every_line() } else { triggers };
        lua.set_global_hook(triggers, move |_, frame| {
            match (frame.event(), place(frame), &mut bench.borrow_mut().coverage) {
                (DebugEvent::Line, Some((file, line)), Some(coverage)) => coverage.add(&file, line, 1),
                (_, Some(_), _) if timer.has_rung() => return Err(mlua::Error::runtime("late")),
                _ => {}
            }
            Ok(VmState::Continue)
        })
    }

    /// What the runner's Lua needs from Rust.
    fn host(&self, lua: &Lua) -> mlua::Result<Table> {
        let host = lua.create_table()?;
        let bench = self.bench.clone();
        host.set("now", lua.create_function(move |_, ()| Ok((bench.borrow().engine.unix_micros() / 1000) as f64))?)?;
        let bench = self.bench.clone();
        let move_clock = move |lua: &Lua, (millis, is_step): (f64, bool)| {
            let engine = &mut bench.borrow_mut().engine;
            match (millis * 1000.0).round() + if is_step { engine.unix_micros() as f64 } else { 0.0 } {
                micros if micros > LATEST_MICROS => return refusal(lua, "the clock cannot go past the year 2255"),
                micros => engine.set_time(micros as u64),
            }
            Ok((true, Value::Nil))
        };
        host.set("move_clock", lua.create_function(move_clock)?)?;

        let folders = [&[files::folder_of(self.file).into()], self.module_folders].concat();
        let load_module = move |lua: &Lua, name: String| {
            let places: Result<Vec<_>, _> = folders.iter().map(|folder| find_module(folder, &name)).collect();
            let chunk = places.and_then(|places| {
                let file = places.iter().find(|place| place.exists()).unwrap_or(&places[0]);
                compile(lua, file, &read_module(file, &name)?)
            });
            chunk.map_or_else(|message| refusal(lua, message), |chunk| Ok((true, Value::Function(chunk))))
        };
        host.set("load_module", lua.create_function(load_module)?)?;

        let timer = self.bench.borrow().timer.clone();
        host.set("is_late", lua.create_function(move |_, ()| Ok(timer.has_rung()))?)?;
        host.set("line", lua.create_function(|lua, ()| Ok(stack(lua).next().map(|(_, line)| line)))?)?;
        let note_stack = |lua: &Lua, ()| {
            let found = stack(lua).collect();
            lua.app_data_mut::<ErrorStack>().map(|mut noted| noted.0.get_or_insert(found).len());
            Ok(())
        };
        host.set("note_stack", lua.create_function(note_stack)?)?;
        let print = |_: &Lua, text: LuaString| {
            text.as_bytes().split(|byte| *byte == b'\n').for_each(|line| anstream::eprintln!("{}", printable(line)));
            Ok(())
        };
        host.set("print", lua.create_function(print)?)?;
        Ok(host)
    }

    /// `body` gives nothing, or a table that says how it failed.
    fn case(
        &self,
        state: &mut SpecState,
        name: String,
        line: u32,
        body: impl FnOnce(&Lua) -> mlua::Result<Option<Table>>,
    ) -> mlua::Result<Case> {
        self.bench.borrow_mut().reset();
        let started = Instant::now();
        let verdict = state.run(&mut SpecHost(self.bench), |lua| {
            lua.set_app_data(ErrorStack::default());
            // Each time, as a run that is stopped takes the hook over.
            self.set_hook(lua)?;
            // Only such a stop gets past the runner's own Lua, and only a value too large for Lua causes one.
            let outcome = body(lua).or_else(|_| lua.create_table_from([("message", "not enough memory")]).map(Some))?;
            Ok(match outcome {
                None => SpecVerdict::Passed,
                Some(outcome) if outcome.contains_key("is_pending")? => SpecVerdict::Pending,
                Some(outcome) => SpecVerdict::Failed(self.failure(lua, &outcome, line)?),
            })
        })?;
        Ok(Case { name, line, seconds: started.elapsed().as_secs_f64(), verdict })
    }

    fn failure(&self, lua: &Lua, outcome: &Table, test_line: u32) -> mlua::Result<SpecFailure> {
        let field = |name| outcome.get::<Option<LuaString>>(name).map(|text| text.map(|text| text.as_bytes().to_vec()));
        let (mut bench, message) = (self.bench.borrow_mut(), field("message")?);
        let stack = lua.remove_app_data::<ErrorStack>().and_then(|noted| noted.0).unwrap_or_default();
        let mut traceback = bench.traceback(message.as_deref()).unwrap_or_default();
        traceback
            .extend(stack.iter().map(|(file, line)| Frame::new(file, *line, &files::read(file).unwrap_or_default())));

        let shown = |text: Option<Vec<u8>>| text.map(|text| printable(&text));
        let (written_line, message) = shown(message).map(|message| split_off_line(&message)).unzip();
        let message = message.as_deref().map(without_places);
        let message = match bench.timer.has_rung() {
            true => Some(format!("the test took more than {:?} (see --timeout)", bench.timer.limit)),
            false => message,
        };
        let line = stack.iter().find(|(file, _)| file == self.file).map(|(_, line)| *line);
        let line = line.or(written_line.flatten()).unwrap_or(test_line);
        Ok(SpecFailure { line, message, expected: shown(field("expected")?), got: shown(field("got")?), traceback })
    }
}

/// Takes the `file.lua:LINE: ` off Lua's own messages, as the traceback gives it in full.
fn split_off_line(message: &str) -> (Option<u32>, String) {
    let split = message.split_once(": ").and_then(|(place, rest)| {
        let (file, line) = place.rsplit_once(':')?;
        Some((Some(line.parse().ok()?), rest.into()))
            .filter(|_| file == "runner" || file.to_lowercase().ends_with(".lua"))
    });
    split.unwrap_or((None, message.into()))
}
