//! What a running script needs from the server.

use std::sync::Arc;

use super::Alarm;
use crate::protocol::{Args, Error, Reply};

/// Where a script's later writes are sent, as chosen by `redis.set_repl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Propagation {
    pub disk: bool,
    pub replicas: bool,
}

pub trait Host {
    /// Runs a command, and gives the bytes outside Lua that count against the script's memory limit so far.
    ///
    /// `args` is never empty.
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Result<usize, Error>;

    /// Starts loading what these calls of one command would need. They are cut to three words, and may never be made.
    fn prefetch(&mut self, calls: &[[&[u8]; 3]]);

    /// Whether the caller's user may run the command. An error if there is no such command.
    fn is_allowed(&mut self, args: Args) -> Result<bool, Error>;

    fn set_propagation(&mut self, propagation: Propagation);

    /// Called once in a run, on its thread, after [`Alarm::report_long`].
    fn running_long(&mut self, alarm: &Arc<Alarm>, run: u64);

    /// After [`super::Vm::report_to_host`]: comes before each command and each `redis.log`.
    fn next_is_at(&mut self, _line: &dyn Fn() -> u32) {}

    /// After the same: takes the place of the server's log.
    fn log(&mut self, _message: &dyn Fn() -> String) {}
}

/// The host while a program compiles. No command can be called then, but that too can take long.
pub(super) struct CompileHost<'a>(pub &'a mut dyn FnMut(&Arc<Alarm>, u64));

impl Host for CompileHost<'_> {
    fn call(&mut self, _: Args, _: &mut dyn Reply) -> Result<usize, Error> {
        Err(NO_COMMANDS)
    }

    fn prefetch(&mut self, _: &[[&[u8]; 3]]) {}

    fn is_allowed(&mut self, _: Args) -> Result<bool, Error> {
        Err(NO_COMMANDS)
    }

    fn set_propagation(&mut self, _: Propagation) {}

    fn running_long(&mut self, alarm: &Arc<Alarm>, run: u64) {
        self.0(alarm, run);
    }
}

const NO_COMMANDS: Error = Error::fixed("ERR commands cannot be called here");
