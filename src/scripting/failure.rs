//! Turns whatever a script raised into the error that its client sees.

use std::cell::Cell;

use super::ScriptFlags;
use super::luajit::{LuaResult, LuaType, Stack, Stop, Word};
use super::to_lua::COUNTED;
use super::to_reply::error_text;
use crate::protocol::Error;

/// A run that ended in an error reply.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// The script's writes must be undone.
    pub undo: bool,
    /// It is a command's error, which the statistics have seen already.
    pub counted: bool,
    /// It was raised, or the server ended the run. Otherwise the script returned it.
    pub is_crash: bool,
    /// The lines that were running, innermost first.
    pub traceback: Vec<u32>,
}

const LONGEST_TRACEBACK: usize = 16;

/// `@chunk:line` of the last error that nothing caught, and its traceback.
#[derive(Default)]
struct Location(Cell<Option<Vec<u8>>>, Cell<Vec<u32>>);

/// The handler for errors that reach the top. It runs where the error happened.
pub(super) fn note_location(stack: Stack) -> LuaResult {
    let Location(location, traceback) = stack.attached();
    location.set(stack.location());
    traceback.set(stack.user_lines().take(LONGEST_TRACEBACK).collect());
    Ok(1)
}

pub(super) fn take_location(stack: Stack) -> Option<Vec<u8>> {
    stack.attached::<Location>().0.take()
}

/// Whether the value on top, which a script returned, is an error reply.
#[inline]
pub(super) fn is_error_reply(stack: Stack) -> bool {
    if stack.type_of(-1) != LuaType::Table || !stack.may_have_fields(-1) {
        return false;
    }
    stack.push_word(Word::Err);
    stack.raw_get(-2);
    let is_error = stack.type_of(-1) == LuaType::String;
    stack.pop(1);
    is_error
}

/// The text for the error value on top, or for the stop that takes its place.
pub(super) fn describe(stack: Stack) -> Vec<u8> {
    if let Some(stop) = stack.stopped() {
        return Vec::from(match stop {
            Stop::Killed => "ERR Script killed by user with SCRIPT KILL...",
            Stop::MemoryLimit => "ERR Script killed for using more memory than 'lua-memory-limit' allows.",
            Stop::Deadline => "ERR FUNCTION LOAD timeout",
        });
    }
    let plain = |text: &[u8]| [b"ERR ", error_text(text)].concat();
    match stack.type_of(-1) {
        LuaType::Table => {
            stack.get_field(-1, "err");
            let text = stack.to_bytes(-1).map_or_else(|| plain(b"unknown error"), |text| error_text(text).to_vec());
            stack.pop(1);
            text
        }
        LuaType::String | LuaType::Number => plain(stack.to_bytes(-1).unwrap_or_default()),
        LuaType::Nil => plain(b"nil"),
        LuaType::Boolean => plain(stack.truthy(-1).to_string().as_bytes()),
        other => plain(format!("{}: {:#x}", other.name(), stack.address(-1)).as_bytes()),
    }
}

impl Failure {
    /// The server will not take what the script did.
    pub fn refusal(error: Error) -> Self {
        Self { error, undo: true, counted: false, is_crash: false, traceback: Vec::new() }
    }

    /// For the error value on top, which the program raised or returned.
    #[cold]
    pub(super) fn new(stack: Stack, name: &str, flags: ScriptFlags) -> Self {
        let mut text = describe(stack);
        let (location, mut traceback) = (take_location(stack), Vec::new());
        if let Some(location) = &location {
            text.extend([b" script: ", name.as_bytes(), b", on ", location, b"."].concat());
            traceback = stack.attached::<Location>().1.take();
        }
        let stopped = stack.stopped().is_some();
        let is_crash = stopped || location.is_some() || !is_error_reply(stack);
        let counted = !stopped
            && stack.type_of(-1) == LuaType::Table
            && stack.get_field(-1, COUNTED) != LuaType::Nil
            && stack.truthy(-1);
        Self {
            error: Error::new(text),
            undo: stopped || flags.contains(ScriptFlags::ATOMIC),
            counted,
            is_crash,
            traceback,
        }
    }
}
