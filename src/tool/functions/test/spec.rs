//! Runs one spec, in a Lua state of its own that reaches the engine only through commands.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use mlua::debug::DebugEvent;
use mlua::{Function, HookTriggers, IntoLua, Lua, LuaOptions, LuaString, StdLib, Table, Value, Variadic, VmState};

use super::bench::Bench;
use super::report::{Case, SpecFailure, SpecVerdict};
use crate::text::NumberText;
use crate::tool::functions::errors::{Frame, without_places};
use crate::tool::functions::files;
use crate::tool::functions::modules::{find_module, read_module};
use crate::tool::output::printable;
use crate::tool::reply::status_text;

/// How often a running spec looks at the timer.
const INSTRUCTIONS_PER_LOOK: u32 = 10_000;
const DEEPEST_TRACEBACK: usize = 32;
/// Times past this would not be exact in a Lua number.
const LATEST_MICROS: f64 = (1u64 << 53) as f64;

const LITERAL: &str = include_str!("literal.lua");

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
    lua.load(source).set_name(format!("@{}", file.display())).into_function().map_err(|error| match error {
        mlua::Error::SyntaxError { message, .. } => message,
        other => other.to_string(),
    })
}

/// As a function's `redis.call` gives it.
fn to_lua(lua: &Lua, reply: redis::Value) -> mlua::Result<Value> {
    Ok(match reply {
        redis::Value::Nil => Value::Boolean(false),
        redis::Value::Int(number) => Value::Number(number as f64),
        redis::Value::BulkString(bytes) => Value::String(lua.create_string(bytes)?),
        redis::Value::Array(items) => {
            items.into_iter().map(|item| to_lua(lua, item)).collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)?
        }
        redis::Value::ServerError(_) => Value::Table(lua.create_table_from([("err", status_text(&reply))])?),
        _ => Value::Table(lua.create_table_from([("ok", status_text(&reply))])?),
    })
}

fn command(lua: &Lua, bench: &RefCell<Bench>, words: impl Iterator<Item = Value>) -> Answer {
    let text = |word| match word {
        Value::String(text) => Some(text.as_bytes().to_vec()),
        Value::Integer(number) => Some(NumberText::float(number as f64).to_vec()),
        Value::Number(number) => Some(NumberText::float(number + 0.0).to_vec()),
        _ => None,
    };
    let Some(words) = words.map(text).collect::<Option<Vec<_>>>().filter(|words| !words.is_empty()) else {
        return refusal(lua, "a command and its arguments must be strings or numbers");
    };
    let reply = bench.borrow_mut().call(&words.iter().map(Vec::as_slice).collect::<Vec<_>>());
    reply.map_or_else(|error| refusal(lua, error), |reply| Ok((true, to_lua(lua, reply)?)))
}

impl SpecFile<'_> {
    /// The tests whose names are `wanted`. A spec that cannot be loaded counts as one that failed.
    pub fn run(&self, source: &[u8], wanted: impl Fn(&str) -> bool) -> mlua::Result<Vec<Case>> {
        let lua = Lua::new_with(
            StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::BIT | StdLib::JIT,
            LuaOptions::new(),
        )?;
        let (tests, attempt, run) = self.prepare(&lua)?;
        let loading = self.case(&lua, "(loading the spec)".into(), 1, || match compile(&lua, self.file, source) {
            Ok(chunk) => attempt.call(chunk),
            Err(message) => lua.create_table_from([("message", message)]).map(Some),
        })?;
        if !matches!(loading.verdict, SpecVerdict::Passed) {
            return Ok(vec![loading]);
        }
        let mut cases = Vec::new();
        for test in tests.sequence_values::<Table>() {
            let test = test?;
            let (name, line) = (test.get::<LuaString>("name")?.to_string_lossy(), test.get::<Option<u32>>("line")?);
            if wanted(&name) {
                cases.push(self.case(&lua, name, line.unwrap_or(1), || match test.contains_key("body")? {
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
        let literal: Function = load(LITERAL).call(())?;
        let show = literal.bind(true)?;
        load(include_str!("environment.lua")).call::<()>((&host, literal))?;
        lua.globals().set("assert", load(include_str!("assertions.lua")).call::<Table>(&show)?)?;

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
        })?;
        load(include_str!("suite.lua")).call((host, show, xpcall))
    }

    /// What the runner's Lua needs from Rust.
    fn host(&self, lua: &Lua) -> mlua::Result<Table> {
        let host = lua.create_table_from([("null", Value::NULL)])?;
        let bench = self.bench.clone();
        host.set(
            "command",
            lua.create_function(move |lua, words: Variadic<Value>| command(lua, &bench, words.into_iter()))?,
        )?;

        let bench = self.bench.clone();
        let script = format!("local literal = (function() {LITERAL} end)()\n{}", include_str!("in_engine.lua"));
        let eval =
            ["EVAL", &script, "0"].map(|word| word.into_lua(lua)).into_iter().collect::<mlua::Result<Vec<_>>>()?;
        let in_engine =
            move |lua: &Lua, words: Variadic<Value>| command(lua, &bench, eval.iter().cloned().chain(words));
        host.set("in_engine", lua.create_function(in_engine)?)?;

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
        lua: &Lua,
        name: String,
        line: u32,
        body: impl FnOnce() -> mlua::Result<Option<Table>>,
    ) -> mlua::Result<Case> {
        self.bench.borrow_mut().reset();
        lua.set_app_data(ErrorStack::default());
        lua.globals().get::<Table>("math")?.get::<Function>("randomseed")?.call::<()>(0)?;
        let started = Instant::now();
        let verdict = match body()? {
            None => SpecVerdict::Passed,
            Some(outcome) if outcome.contains_key("is_pending")? => SpecVerdict::Pending,
            Some(outcome) => SpecVerdict::Failed(self.failure(lua, &outcome, line)?),
        };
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
