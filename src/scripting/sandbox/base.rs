//! Base functions that must not let a script outlive a stop, overflow the thread's stack, load bytecode, or change the
//! state for later scripts.

use std::cell::Cell;
use std::ffi::CString;

use super::{forward, wrap_function};
use crate::scripting::luajit::{GLOBALS, Index, LuaError, LuaResult, LuaType, Stack, Word, upvalue};
use crate::scripting::to_reply::up_to_zero;
use crate::scripting::{Limits, dialect};

pub(super) fn install(stack: Stack) {
    stack.set_function(GLOBALS, "pcall", pcall);
    stack.set_function(GLOBALS, "xpcall", xpcall);
    stack.set_function(GLOBALS, "collectgarbage", collectgarbage);
    stack.set_function(GLOBALS, "gcinfo", |stack| {
        stack.push_number((stack.memory_used() >> 10) as f64);
        Ok(1)
    });

    stack.get_field(GLOBALS, "coroutine");
    // Each resume nests on the thread's stack, and going through `Stack::call` bounds that.
    wrap_function(stack, -1, "resume", resume);
    wrap_function(stack, -1, "wrap", |stack| {
        stack.check_type(1, LuaType::Function)?;
        forward(stack)?;
        stack.push_closure(resume_wrapped, 1);
        Ok(1)
    });
    stack.pop(1);
}

/// Adds `load` and `loadstring` to `table`. The chunks that they make get `globals`.
pub(super) fn install_loaders(stack: Stack, table: Index, globals: Index) {
    stack.push_copy(globals);
    stack.push_closure(loadstring, 1);
    stack.set_field(table, "loadstring");
    stack.push_copy(globals);
    stack.push_closure(load, 1);
    stack.set_field(table, "load");
}

/// Puts `true` before a call's results, or gives `false` and its error.
fn report(stack: Stack, outcome: LuaResult<()>) -> LuaResult {
    stack.interrupted()?;
    stack.push_boolean(outcome.is_ok());
    stack.replace(1);
    Ok(stack.top() as usize)
}

/// As in Redis, an error table with an `err` field is caught as that field. Any other is followed by what the field holds.
fn pcall(stack: Stack) -> LuaResult {
    let arguments = stack.top() - 1;
    if arguments < 0 {
        return Err(LuaError::argument(1, "value expected"));
    }
    stack.push_nil();
    stack.insert(1);
    let outcome = stack.call(arguments, -1);
    if outcome.is_err() && stack.type_of(-1) == LuaType::Table {
        stack.push_word(Word::Err);
        stack.get(-2)?;
        if matches!(stack.type_of(-1), LuaType::String | LuaType::Number) {
            stack.replace(-2);
        }
    }
    report(stack, outcome)
}

fn xpcall(stack: Stack) -> LuaResult {
    if stack.top() < 2 {
        return Err(LuaError::argument(2, "value expected"));
    }
    stack.set_top(2);
    stack.push_closure(handle_error, 1);
    stack.insert(1);
    let outcome = stack.call_with_handler(0, -1, 1);
    report(stack, outcome)
}

fn handle_error(stack: Stack) -> LuaResult {
    // A stop is raised inside the hook, where no other hook can fire: a handler that looped there would never end.
    if stack.stopped().is_none() && forward(stack).is_err() {
        stack.push_bytes(b"error in error handling");
        return Ok(1);
    }
    stack.set_top(1);
    Ok(1)
}

fn resume(stack: Stack) -> LuaResult {
    if stack.type_of(1) != LuaType::Thread {
        return Err(LuaError::argument(1, "coroutine expected"));
    }
    let results = forward(stack).unwrap_or_else(|_| {
        stack.push_boolean(false);
        stack.insert(-2);
        2
    });
    stack.interrupted()?;
    Ok(results)
}

fn resume_wrapped(stack: Stack) -> LuaResult {
    forward(stack).map_err(|thrown| stack.to_bytes(-1).map_or(thrown, LuaError::message))
}

/// The latest run to set the collector's pause and step multiplier, and its values for them.
#[derive(Default)]
struct Pacing(Cell<Option<(u64, [f64; 2])>>);

/// Gives the earlier value.
fn set_pacing(stack: Stack, which: usize) -> f64 {
    let (pacing, run) = (&stack.attached::<Pacing>().0, stack.run_number());
    let mut values = pacing.get().filter(|(setter, _)| *setter == run).map_or([200.0; 2], |(_, values)| values);
    let earlier = std::mem::replace(&mut values[which], stack.to_number(2).unwrap_or(0.0).trunc());
    pacing.set(Some((run, values)));
    earlier
}

/// The collector is shared by all scripts, so requests to stop it or to change its pace are only answered.
fn collectgarbage(stack: Stack) -> LuaResult {
    let option = if stack.is_none_or_nil(1) { b"collect" } else { stack.check_bytes(1)? };
    let answer = match option {
        b"collect" => stack.collect_garbage().map(|()| 0.0)?,
        b"count" => stack.memory_used() as f64 / 1024.0,
        b"stop" | b"restart" => 0.0,
        b"setpause" => set_pacing(stack, 0),
        b"setstepmul" => set_pacing(stack, 1),
        b"step" => {
            let kilobytes = stack.to_number(2).unwrap_or(0.0).clamp(0.0, 16384.0);
            stack.push_boolean(stack.collect_some(kilobytes as u32 * 1024));
            return Ok(1);
        }
        _ => return Err(LuaError::argument(1, [b"invalid option '", option, b"'"].concat())),
    };
    stack.push_number(answer);
    Ok(1)
}

fn loadstring(stack: Stack) -> LuaResult {
    let source = stack.check_bytes(1)?;
    let name = if stack.is_none_or_nil(2) { source } else { stack.check_bytes(2)? };
    compile(stack, source, name)
}

fn load(stack: Stack) -> LuaResult {
    stack.check_type(1, LuaType::Function)?;
    let name = if stack.is_none_or_nil(2) { b"=(load)" } else { stack.check_bytes(2)? };
    let mut source = Vec::new();
    loop {
        stack.interrupted()?;
        stack.push_copy(1);
        if stack.call(0, 1).is_err() {
            return refusal(stack);
        }
        match stack.to_bytes(-1) {
            Some([]) => break,
            Some(piece) => {
                stack.check_memory(source.len() + piece.len())?;
                source.extend_from_slice(piece);
            }
            None if stack.is_none_or_nil(-1) => break,
            None => {
                stack.push_error(LuaError::message("reader function must return a string"));
                return refusal(stack);
            }
        }
        stack.pop(1);
    }
    compile(stack, &source, name)
}

fn compile(stack: Stack, source: &[u8], name: &[u8]) -> LuaResult {
    if let Err(error) = Limits::check_source(source) {
        stack.push_bytes(error.text().strip_prefix(b"ERR ").unwrap_or_default());
        return refusal(stack);
    }
    // Rewriting takes a token list many times the source's size.
    stack.check_memory(source.len().saturating_mul(32))?;
    let name = CString::new(up_to_zero(name)).unwrap_or_default();
    if dialect::load(stack, source, &name).is_err() {
        return refusal(stack);
    }
    stack.push_copy(upvalue(1));
    stack.set_globals_of(-2);
    Ok(1)
}

/// Gives nil and the error on top.
fn refusal(stack: Stack) -> LuaResult {
    stack.interrupted()?;
    stack.push_nil();
    stack.insert(-2);
    Ok(2)
}
