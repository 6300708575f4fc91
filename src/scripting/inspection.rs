//! What can be learnt about a library without a server.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::{GlobalUse, LibraryHeader, Limits, ScriptFlags, Vm, failure, shebang};
use crate::protocol::Error;

const MEMORY_LIMIT: usize = 1 << 30;

#[derive(Debug, Default)]
pub struct Inspection {
    /// Why a server would refuse the library, and on which line.
    pub refusal: Option<(u32, Error)>,
    /// In name order.
    pub functions: Vec<InspectedFunction>,
}

/// The globals that a file names.
pub struct Globals {
    /// In line order.
    all: Vec<GlobalUse>,
    /// Reads of globals that do not exist, and all assignments to globals. Each fails when it is reached.
    pub bad: Vec<GlobalUse>,
}

impl Globals {
    /// Whether `name` on this line stands for the global, and not for a local of that name.
    pub fn is_read(&self, name: &str, line: u32) -> bool {
        let from = &self.all[self.all.partition_point(|found| found.line < line)..];
        from.iter().take_while(|found| found.line == line).any(|found| found.name == name && !found.assigned)
    }
}

/// Each global that a function can read, with its fields if it is a table.
pub type Environment = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug)]
pub struct InspectedFunction {
    pub name: String,
    pub flags: ScriptFlags,
    /// Where it is registered.
    pub line: u32,
    /// Where its callback is defined.
    pub callback_lines: RangeInclusive<u32>,
}

/// The line in the first `user_function:LINE` of `text`.
fn line_in(text: &[u8]) -> Option<u32> {
    let text = String::from_utf8_lossy(text);
    text.split_once("user_function:")?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Loads `source` as a server would.
pub fn inspect_library(source: &[u8]) -> Inspection {
    let mut inspection = Inspection::default();
    if let Err(error) = LibraryHeader::parse(source) {
        inspection.refusal = Some((1, error));
        return inspection;
    }
    let body = shebang::body(source);
    let limits = Limits { memory: MEMORY_LIMIT, load_time: Some(Limits::LOAD_TIME) };
    Vm::new().limited(limits, |compiler, stack| match compiler.library(stack, body) {
        Ok((_, registered)) => {
            for (name, function) in registered {
                let line = function.location.and_then(|location| line_in(&location)).unwrap_or(1);
                let callback_lines = compiler.sandbox.lines_of(stack, &function.callback);
                inspection.functions.push(InspectedFunction { name, flags: function.flags, line, callback_lines });
            }
        }
        Err(error) => {
            let line = line_in(error.text()).or_else(|| line_in(&failure::take_location(stack)?));
            inspection.refusal = Some((line.unwrap_or(1), error));
        }
    });
    inspection
}

/// Compiles a library or a module without running it. A syntax error comes with its line.
pub fn inspect_globals(source: &[u8]) -> Result<Globals, (u32, Error)> {
    Vm::new().limited(Limits::NONE, |compiler, stack| {
        let sandbox = &compiler.sandbox;
        let all = sandbox.compile_library(stack, shebang::body(source)).and_then(|_| sandbox.global_uses(stack));
        let all = all.map_err(|_| {
            let text = failure::describe(stack);
            (line_in(&text).unwrap_or(1), Error::quoting("ERR Error compiling function: ", &text, ""))
        })?;
        let is_bad = |found: &&GlobalUse| found.assigned || !sandbox.defines(stack, found.name.as_bytes());
        Ok(Globals { bad: all.iter().filter(is_bad).cloned().collect(), all })
    })
}

/// Asks the sandbox itself.
pub fn environment() -> Environment {
    const LIST: &[u8] = b"local lines = {}
        for name, value in pairs(_G) do
            for field in pairs(type(value) == 'table' and value ~= _G and value or {}) do name = name .. ' ' .. field end
            lines[#lines + 1] = name
        end
        return table.concat(lines, ',')";
    let listed = Vm::new().limited(Limits::NONE, |compiler, stack| {
        let access = compiler.sandbox.compile_library(stack, LIST).expect("it is Lua");
        compiler.sandbox.open_library(stack, -2, access);
        stack.call(0, 1).expect("it only reads");
        String::from_utf8_lossy(stack.bytes(-1).unwrap_or_default()).into_owned()
    });
    let global = |line: &str| {
        let mut names = line.split(' ').map(String::from);
        let name = names.next().unwrap_or_default();
        let while_loading = matches!(&*name, "redis" | "server").then(|| "register_function".into());
        (name, names.chain(while_loading).collect())
    };
    listed.split(',').map(global).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_and_bad_globals_come_with_their_lines() {
        let source = b"#!lua name=a\r\nredis.register_function{function_name = 'f', flags = {'atomic'}, callback =\r\n\
              function() total = #KEYS\r\n return math.floor(_G.x) end}";
        let found = inspect_library(source);
        assert!(found.refusal.is_none());
        assert_eq!(
            (&*found.functions[0].name, found.functions[0].flags, found.functions[0].line),
            ("f", ScriptFlags::ATOMIC, 2)
        );
        assert_eq!(found.functions[0].callback_lines, 3..=4);
        let bad = inspect_globals(source).unwrap().bad;
        let globals: Vec<_> = bad.iter().map(|found| (&*found.name, found.line, found.assigned)).collect();
        assert_eq!(globals, [("KEYS", 3, false), ("total", 3, true)]);
    }

    #[test]
    fn a_refusal_names_its_line() {
        for (source, line, text) in [
            ("return 1", 1, "Missing library metadata"),
            ("#!lua name=a\n\nlocal = 1", 3, "Error compiling function"),
            ("#!lua name=a\n\n\nredis.register_function{flags = {'fast'}}", 4, "unknown flag given"),
        ] {
            let (found_line, error) = inspect_library(source.as_bytes()).refusal.unwrap();
            assert!(found_line == line && error.to_string().contains(text), "{found_line}: {error}");
        }
    }
}
