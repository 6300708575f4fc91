//! The `redis` table, and `server`, its twin from Valkey.

use std::mem::MaybeUninit;

use sha1::{Digest, Sha1};

use super::luajit::{LuaError, LuaResult, LuaType, Stack, Word};
use super::to_lua::{LuaReply, push_command_error, push_error_table, wrap};
use super::to_reply::error_text;
use super::{Host, ProgramKind, Propagation, lookahead, registration};
use crate::protocol::{Args, Discard, Error, Protocol, REDIS_VERSION, Reply};
use crate::scripting::catalogue::program::sha1_digits;
use crate::text::NumberText;

const VALKEY_VERSION: &str = "9.1.0";

const FEW_ARGUMENTS: usize = 6;
/// The most that are read without allocating.
const MANY_ARGUMENTS: usize = 20;

/// Pushes the table that a library sees while it loads.
pub(super) fn push_for_loading(stack: Stack) {
    push_common(stack);
    stack.set_function(-1, "register_function", registration::register_function);
    add_valkeys_names(stack);
}

/// Pushes the table that a running script or function sees.
pub(super) fn push_for_running(stack: Stack, kind: ProgramKind) {
    push_common(stack);
    stack.set_function(-1, "call", |stack| if call(stack)? { Ok(1) } else { Err(LuaError::thrown()) });
    stack.set_function(-1, "pcall", |stack| call(stack).map(|_| 1));
    stack.set_function(-1, "error_reply", error_reply);
    stack.set_function(-1, "status_reply", status_reply);
    stack.set_function(-1, "sha1hex", sha1hex);
    stack.set_function(-1, "setresp", setresp);
    stack.set_function(-1, "set_repl", set_repl);
    stack.set_function(-1, "acl_check_cmd", acl_check_cmd);
    set_numbers(stack, &[("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)]);
    if kind == ProgramKind::Script {
        stack.set_function(-1, "replicate_commands", |stack| {
            stack.push_boolean(true);
            Ok(1)
        });
        // What these do in Redis outside a debugging session.
        stack.set_function(-1, "debug", |_| Ok(0));
        stack.set_function(-1, "breakpoint", |stack| {
            stack.push_boolean(false);
            Ok(1)
        });
    }
}

/// Changes the table on top, which is one of those, so that it tells the host more.
pub(super) fn report_to_host(stack: Stack) {
    fn located(stack: Stack) -> Stack {
        stack.with_host(|host| host.next_is_at(&|| stack.user_lines().next().unwrap_or(0)));
        stack
    }
    stack.set_function(-1, "call", |stack| if call(located(stack))? { Ok(1) } else { Err(LuaError::thrown()) });
    stack.set_function(-1, "pcall", |stack| call(located(stack)).map(|_| 1));
    stack.set_function(-1, "log", |stack| {
        log_with(located(stack), |_, message| stack.with_host(|host| host.log(message)).unwrap_or(()))
    });
}

fn push_common(stack: Stack) {
    stack.push_table(0, 0);
    stack.set_function(-1, "log", log);
    set_version(stack, "REDIS_VERSION", REDIS_VERSION);
    set_numbers(stack, &[("LOG_DEBUG", 0), ("LOG_VERBOSE", 1), ("LOG_NOTICE", 2), ("LOG_WARNING", 3)]);
}

/// To the table on top. Scripts tell Redis by its lack of these, so they go only where Redis would raise an error.
pub(super) fn add_valkeys_names(stack: Stack) {
    set_version(stack, "VALKEY_VERSION", VALKEY_VERSION);
    stack.push_bytes(b"valkey");
    stack.set_field(-2, "SERVER_NAME");
}

fn set_version(stack: Stack, name: &str, version: &str) {
    stack.push_bytes(version.as_bytes());
    stack.set_field(-2, name);
    let number = version.split('.').flat_map(str::parse).fold(0, |number, part: u32| number << 8 | part);
    set_numbers(stack, &[(&format!("{name}_NUM"), number)]);
}

fn set_numbers(stack: Stack, numbers: &[(&str, u32)]) {
    for (name, number) in numbers {
        stack.push_number((*number).into());
        stack.set_field(-2, name);
    }
}

/// Raises `{err = text}`, as Redis's own functions do.
#[cold]
pub(super) fn failure(stack: Stack, text: impl AsRef<[u8]>) -> LuaError {
    stack.set_top(0);
    push_error_table(stack, text.as_ref());
    LuaError::thrown()
}

/// Gives `run` the host, and the function's arguments as a command.
#[inline(always)]
fn with_command<T>(stack: Stack, run: impl FnOnce(&mut dyn Host, Args) -> T) -> Result<T, &'static str> {
    // Only the room that is chosen is ever filled.
    let (mut few, mut many, mut more);
    let (args, numbers): (&mut [&[u8]], &mut [MaybeUninit<NumberText>]) = match stack.top() as usize {
        0 => return Err("ERR Please specify at least one argument for this redis lib call"),
        count @ ..=FEW_ARGUMENTS => {
            few = ([&b""[..]; FEW_ARGUMENTS], [const { MaybeUninit::uninit() }; FEW_ARGUMENTS]);
            (&mut few.0[..count], &mut few.1)
        }
        count @ ..=MANY_ARGUMENTS => {
            many = ([&b""[..]; MANY_ARGUMENTS], [const { MaybeUninit::uninit() }; MANY_ARGUMENTS]);
            (&mut many.0[..count], &mut many.1)
        }
        count => {
            more = (vec![&b""[..]; count], Box::new_uninit_slice(count));
            (&mut more.0, &mut more.1)
        }
    };
    let strings = stack.string_arguments(args);
    for ((arg, text), position) in args[strings..].iter_mut().zip(numbers).zip(strings as i32 + 1..) {
        match stack.number(position) {
            Some(number) if number.is_nan() && number.is_sign_negative() => *arg = b"-nan",
            // Adding 0 drops the sign of a zero.
            Some(number) => *arg = text.write(NumberText::float(number + 0.0)),
            None if stack.type_of(position) == LuaType::String => {}
            None => return Err("ERR Lua redis lib command arguments must be strings or integers"),
        }
    }
    stack.with_host(|host| run(host, args)).ok_or("ERR commands cannot be called here")
}

/// Pushes a command's reply, if it is wanted, and gives `true`. Or pushes its error and gives `false`.
#[inline]
fn call(stack: Stack) -> LuaResult<bool> {
    // Most writes are statements, and `{ok = 'OK'}` costs as much to build as a SET does to run.
    let (mut built, mut discarded);
    let reply: &mut dyn Reply = if stack.results_are_unused() {
        discarded = Discard;
        &mut discarded
    } else {
        built = LuaReply::new(stack);
        &mut built
    };
    let called = with_command(stack, |host, args| {
        // Lua holds a string once however often it is passed, but a command and its effects hold every copy.
        if args.len() > FEW_ARGUMENTS {
            stack.check_memory(args.iter().map(|arg| arg.len()).sum())?;
        }
        lookahead::consider(stack, host, args);
        match host.call(args, reply) {
            Ok(held) => return stack.set_memory_held_elsewhere(held).map(|()| true),
            Err(error) => push_command_error(stack, &error),
        }
        Ok(false)
    });
    match called {
        Ok(outcome) => return outcome,
        Err(text) => push_error_table(stack, text.as_bytes()),
    }
    Ok(false)
}

fn acl_check_cmd(stack: Stack) -> LuaResult {
    let verdict =
        with_command(stack, |host, args| host.is_allowed(args)).unwrap_or_else(|text| Err(Error::fixed(text)));
    stack.push_boolean(verdict.map_err(|error| failure(stack, error.text()))?);
    Ok(1)
}

/// The one string argument of a reply builder. Anything else makes the builder return an error.
fn reply_text<'a>(stack: Stack<'a>) -> Option<&'a [u8]> {
    let text = stack.bytes(1).filter(|_| stack.top() == 1);
    if text.is_none() {
        push_error_table(stack, b"ERR wrong number or type of arguments");
    }
    text
}

fn error_reply(stack: Stack) -> LuaResult {
    if let Some(text) = reply_text(stack) {
        let text = error_text(text.strip_prefix(b"-").unwrap_or(text));
        let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
        push_error_table(stack, &[code, text].concat());
    }
    Ok(1)
}

fn status_reply(stack: Stack) -> LuaResult {
    if reply_text(stack).is_some() {
        wrap(stack, Word::Ok);
    }
    Ok(1)
}

fn sha1hex(stack: Stack) -> LuaResult {
    if stack.top() != 1 {
        return Err(failure(stack, "ERR wrong number of arguments"));
    }
    let mut hasher = Sha1::new();
    for piece in stack.to_bytes(1).unwrap_or_default().chunks(1 << 20) {
        stack.interrupted()?;
        hasher.update(piece);
    }
    stack.push_bytes(&sha1_digits(hasher));
    Ok(1)
}

fn sole_integer(stack: Stack, function: &str) -> LuaResult<i64> {
    if stack.top() != 1 {
        return Err(failure(stack, format!("ERR redis.{function}() requires one argument.")));
    }
    Ok(stack.to_number(1).unwrap_or(0.0) as i64)
}

fn setresp(stack: Stack) -> LuaResult {
    stack.set_protocol(match sole_integer(stack, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(failure(stack, "ERR RESP version must be 2 or 3.")),
    });
    Ok(0)
}

fn set_repl(stack: Stack) -> LuaResult {
    let targets @ 0..=3 = sole_integer(stack, "set_repl")? else {
        return Err(failure(
            stack,
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        ));
    };
    stack.with_host(|host| host.set_propagation(Propagation { disk: targets & 1 != 0, replicas: targets & 2 != 0 }));
    Ok(0)
}

fn log(stack: Stack) -> LuaResult {
    log_with(stack, |level, message| match level {
        0 => tracing::trace!("{}", message()),
        1 => tracing::debug!("{}", message()),
        2 => tracing::info!("{}", message()),
        _ => tracing::warn!("{}", message()),
    })
}

fn log_with(stack: Stack, write: impl FnOnce(i64, &dyn Fn() -> String)) -> LuaResult {
    if stack.top() < 2 {
        return Err(failure(stack, "ERR redis.log() requires two arguments or more."));
    }
    let level = stack.to_number(1).ok_or_else(|| failure(stack, "ERR First argument must be a number (log level)."))?;
    let parts = || (2..=stack.top()).filter_map(|position| stack.to_bytes(position));
    stack.check_memory(parts().map(<[u8]>::len).sum())?;
    let message = || String::from_utf8_lossy(&parts().collect::<Vec<_>>().join(&b' ')).into_owned();
    match level as i64 {
        level @ 0..=3 => write(level, &message),
        _ => return Err(failure(stack, "ERR Invalid log level.")),
    }
    Ok(0)
}
