//! What `numbers.lua` and `random.lua` need from Rust.

use std::sync::LazyLock;
use std::time::Instant;

use super::arguments::int;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};

/// Into the table on top of the stack.
pub(super) fn register(stack: Stack) {
    stack.set_function(-1, "scale_random", scale_random);
    stack.set_function(-1, "min", |stack| extreme(stack, f64::lt));
    stack.set_function(-1, "max", |stack| extreme(stack, f64::gt));
    stack.set_function(-1, "clock", clock);
    stack.set_function(-1, "run_number", |stack| one(stack, stack.run_number() as f64));
    stack.set_function(-1, "check_number", |stack| one(stack, stack.check_number(1)?));
    stack.set_function(-1, "to_int", |stack| one(stack, int(stack, 1)?.into()));
}

fn one(stack: Stack, number: f64) -> LuaResult {
    stack.push_number(number);
    Ok(1)
}

fn extreme(stack: Stack, beats: impl Fn(&f64, &f64) -> bool) -> LuaResult {
    let best = (2..=stack.top()).try_fold(stack.check_number(1)?, |best, position| {
        stack.interrupted()?;
        stack.check_number(position).map(|number| if beats(&number, &best) { number } else { best })
    });
    one(stack, best?)
}

/// Takes a fraction, then the bounds that `math.random` was given.
fn scale_random(stack: Stack) -> LuaResult {
    let fraction = stack.check_number(1)?;
    stack.remove(1);
    let (lowest, highest) = match stack.top() {
        1 => (1, int(stack, 1)?),
        2 => (int(stack, 1)?, int(stack, 2)?),
        _ => return Err(LuaError::message("wrong number of arguments")),
    };
    if lowest > highest {
        return Err(LuaError::argument(stack.top(), "interval is empty"));
    }
    // The width overflows in Redis too.
    one(stack, (fraction * f64::from(highest.wrapping_sub(lowest).wrapping_add(1))).floor() + f64::from(lowest))
}

/// Elapsed time, as the processor time of a server with several threads would run too fast.
fn clock(stack: Stack) -> LuaResult {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    one(stack, (START.elapsed().as_micros() + 1) as f64 / 1e6)
}
