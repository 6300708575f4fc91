//! What can be learnt about a library without a server.

use std::ops::RangeInclusive;

use super::{Flags, GlobalUse, Header, Limits, Vm, failure, shebang};
use crate::protocol::Error;

const MEMORY_LIMIT: usize = 1 << 30;

#[derive(Debug, Default)]
pub struct Inspection {
    /// Why a server would refuse the library, and on which line.
    pub refusal: Option<(u32, Error)>,
    /// In name order.
    pub functions: Vec<InspectedFunction>,
    /// Reads of globals that do not exist, and all assignments to globals. Each fails when it is reached.
    pub bad_globals: Vec<GlobalUse>,
}

#[derive(Debug)]
pub struct InspectedFunction {
    pub name: String,
    pub flags: Flags,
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
    if let Err(error) = Header::parse(source) {
        inspection.refusal = Some((1, error));
        return inspection;
    }
    let body = shebang::body(source);
    let limits = Limits { memory: MEMORY_LIMIT, load_time: Some(Limits::LOAD_TIME) };
    let mut vm = Vm::new();
    vm.limited(Limits::NONE, |compiler, stack| {
        let sandbox = &compiler.sandbox;
        inspection.bad_globals =
            sandbox.compile_library(stack, body).and_then(|_| sandbox.global_uses(stack)).unwrap_or_default();
        inspection.bad_globals.retain(|found| found.assigned || !sandbox.defines(stack, found.name.as_bytes()));
    });
    vm.limited(limits, |compiler, stack| match compiler.library(stack, body) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_and_bad_globals_come_with_their_lines() {
        let found = inspect_library(
            b"#!lua name=a\r\nredis.register_function{function_name = 'f', flags = {'atomic'}, callback =\r\n\
              function() total = #KEYS\r\n return math.floor(_G.x) end}",
        );
        assert!(found.refusal.is_none());
        assert_eq!(
            (&*found.functions[0].name, found.functions[0].flags, found.functions[0].line),
            ("f", Flags::ATOMIC, 2)
        );
        assert_eq!(found.functions[0].callback_lines, 3..=4);
        let globals: Vec<_> =
            found.bad_globals.iter().map(|found| (&*found.name, found.line, found.assigned)).collect();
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
