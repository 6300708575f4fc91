//! Turns a script's or library's source into Lua functions, or into Redis's refusal.

use std::collections::BTreeMap;

use super::failure;
use super::luajit::{LuaResult, Pinned, Stack, Stop};
use super::registration::{self, Registered};
use super::sandbox::{Sandbox, TableAccess};
use crate::protocol::Error;

pub(super) struct Compiler {
    pub sandbox: Sandbox,
    /// Notes where an error that nothing catches was raised.
    pub error_handler: Pinned,
}

impl Compiler {
    pub fn new(stack: Stack) -> Self {
        let sandbox = Sandbox::new(stack);
        stack.push_function(failure::note_location);
        Self { sandbox, error_handler: stack.pin() }
    }

    pub fn script(&self, stack: Stack, body: &[u8]) -> Result<(TableAccess, Vec<Pinned>), Error> {
        let access =
            compiled(stack, "ERR Error compiling script (new function): ", self.sandbox.compile_script(stack, body))?;
        Ok((access, vec![stack.pin()]))
    }

    /// LuaJIT traces only the loops of a function that takes `...`, as every chunk does. Compiling a script again as a
    /// plain function lets it trace the rest. That fails if the script uses `...`.
    pub fn script_as_function(&self, stack: Stack, body: &[u8]) -> Result<Option<Pinned>, Error> {
        // The body is known to be a whole chunk, so it cannot close the function early.
        let source = [b"return function() ", body, b"\nend"].concat();
        match self.sandbox.compile_script(stack, &source).and_then(|_| stack.call(0, 1)) {
            Ok(()) => Ok(Some(stack.pin())),
            Err(_) if stack.stopped() == Some(Stop::Killed) => Err(Error::new(failure::describe(stack))),
            Err(_) => Ok(None),
        }
    }

    /// Leaves the location of an error for [`failure::take_location`].
    pub fn library(&self, stack: Stack, body: &[u8]) -> Result<(TableAccess, BTreeMap<String, Registered>), Error> {
        stack.push_pinned(&self.error_handler);
        let handler = stack.top();
        let access = compiled(stack, "ERR Error compiling function: ", self.sandbox.compile_library(stack, body))?;
        let (outcome, registered) = registration::collect(stack, || stack.call_with_handler(0, 0, handler));
        if outcome.is_err() || stack.stopped().is_some() {
            let error = Error::quoting("ERR Error registering functions: ", &failure::describe(stack), "");
            registered.into_values().for_each(|function| stack.unpin(function.callback));
            return Err(error);
        }
        if registered.is_empty() {
            return Err(Error::fixed("ERR No functions registered"));
        }
        self.sandbox.open_library(stack, -1, access);
        Ok((access, registered))
    }
}

fn compiled<T>(stack: Stack, prefix: &str, outcome: LuaResult<T>) -> Result<T, Error> {
    outcome.map_err(|_| {
        let text = failure::describe(stack);
        if stack.stopped() == Some(Stop::Killed) {
            return Error::new(text);
        }
        Error::quoting(prefix, text.strip_prefix(b"ERR ").unwrap_or(&text), "")
    })
}
