//! The record of each command that a run calls.

use std::time::{Duration, Instant};

use super::error_reply;
use super::writes::{Words, abridged};
use crate::protocol::{Args, Error, OpenArray, Protocol, Reply, RespReply};

/// Later steps are only counted.
const MOST_STEPS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
const LONGEST_REPLY: usize = 16 << 10;

pub enum TraceStep {
    Command {
        line: u32,
        words: Words,
        reply: Vec<u8>,
        time: Duration,
    },
    /// What `redis.log` was given.
    Log {
        line: u32,
        message: String,
    },
}

#[derive(Default)]
pub struct Trace {
    pub steps: Vec<TraceStep>,
    pub steps_left_out: usize,
    pub command_time: Duration,
    /// Spent on making this record.
    overhead: Duration,
    /// That of the client, which is to get the replies.
    protocol: Protocol,
    line: u32,
    bytes: usize,
}

impl Trace {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    /// What is left of a run's time.
    pub fn lua_time(&self, whole: Duration) -> Duration {
        whole.saturating_sub(self.command_time + self.overhead)
    }

    pub fn move_to(&mut self, line: &dyn Fn() -> u32) {
        let started = Instant::now();
        self.line = line();
        self.overhead += started.elapsed();
    }

    pub fn log(&mut self, message: &str) {
        let (line, message) = (self.line, message[..message.floor_char_boundary(LONGEST_REPLY)].to_owned());
        self.add(message.len(), TraceStep::Log { line, message });
    }

    /// Runs a command, whose reply both the script and the trace get.
    pub fn record<T>(
        &mut self,
        args: Args,
        reply: &mut dyn Reply,
        run: impl FnOnce(&mut dyn Reply) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut both = Both { script: reply, copy: RespReply::new(self.protocol), open: Vec::new() };
        both.copy.limit = LONGEST_REPLY;
        let started = Instant::now();
        let outcome = run(&mut both);
        let time = started.elapsed();
        let reply = match &outcome {
            Err(error) => error_reply(error),
            Ok(_) if both.copy.bytes.len() >= LONGEST_REPLY => b"+(too long to show)\r\n".into(),
            Ok(_) => both.copy.bytes,
        };
        let words = abridged(args);
        self.add(
            reply.len() + words.iter().map(Vec::len).sum::<usize>(),
            TraceStep::Command { line: self.line, words, reply, time },
        );
        self.command_time += time;
        self.overhead += started.elapsed() - time;
        outcome
    }

    fn add(&mut self, bytes: usize, step: TraceStep) {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.steps.len() < MOST_STEPS && self.bytes <= MOST_BYTES {
            self.steps.push(step)
        } else {
            self.steps_left_out += 1
        }
    }
}

/// Passes a reply on to the script, and keeps a copy.
struct Both<'r> {
    script: &'r mut dyn Reply,
    copy: RespReply,
    /// The copy's arrays of unknown length, innermost last.
    open: Vec<OpenArray>,
}

macro_rules! to_both {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method(&mut self, $($name: $type),*) {
            self.script.$method($($name),*);
            if self.copy.bytes.len() < LONGEST_REPLY {
                self.copy.$method($($name),*);
            }
        }
    )*};
}

impl Reply for Both<'_> {
    to_both! {
        status(text: &[u8]); error(error: &Error); integer(value: i64); bulk(bytes: &[u8]); null(); null_array();
        double(value: f64); boolean(value: bool); big_number(digits: &[u8]); verbatim(format: [u8; 3], text: &[u8]);
        array(len: usize); map(pairs: usize); set(len: usize); push(len: usize);
    }

    fn protocol(&self) -> Protocol {
        self.script.protocol()
    }

    fn set_protocol(&mut self, protocol: Protocol) {
        self.script.set_protocol(protocol);
    }

    fn open_array(&mut self) -> OpenArray {
        self.open.push(self.copy.open_array());
        self.script.open_array()
    }

    fn close_array(&mut self, array: OpenArray, len: usize) {
        self.open.pop().into_iter().for_each(|open| self.copy.close_array(open, len));
        self.script.close_array(array, len);
    }
}
