//! What `FCALL_DRYRUN` and `FCALL_TRACE` report.

use anyhow::Result;
use redis::Value;
use serde_json::json;

use crate::protocol::preview;
use crate::tool::connection::MapReply;
use crate::tool::functions::Sources;
use crate::tool::functions::errors::Frame;
use crate::tool::output::{BAD, FAINT, NOTICE, STRONG, count, duration, printable, say};
use crate::tool::reply::{on_one_line, print_reply, to_json};

/// A longer command or reply is cut, but not in JSON.
const LONGEST_LINE: usize = 200;

type Words = Vec<Vec<u8>>;

pub struct DryRun {
    reply: Value,
    pub error: Option<Vec<u8>>,
    traceback: Vec<Frame>,
    writes: Vec<Words>,
    writes_left_out: usize,
    trace: Option<ShownTrace>,
}

struct ShownTrace {
    steps: Vec<ShownStep>,
    steps_left_out: usize,
    lua_nanos: f64,
    command_nanos: f64,
}

struct ShownStep {
    frame: Frame,
    action: ShownAction,
}

enum ShownAction {
    Command { words: Words, reply: Value, nanos: f64 },
    Log(Vec<u8>),
}

impl ShownStep {
    fn read(mut step: MapReply, frame_at: impl Fn(u32) -> Frame) -> Result<Self> {
        let action = match step.take("log") {
            Ok(message) => ShownAction::Log(message),
            Err(_) => ShownAction::Command {
                words: step.take("command")?,
                reply: step.take_value("reply")?,
                nanos: step.take("nsec")?,
            },
        };
        Ok(Self { frame: frame_at(step.take("line")?), action })
    }

    fn to_json(&self) -> serde_json::Value {
        let Frame { file, line, .. } = &self.frame;
        match &self.action {
            ShownAction::Command { words, reply, nanos } => {
                json!({"file": file, "line": line, "command": words_to_json(words), "reply": to_json(reply), "usec": nanos / 1000.0})
            }
            ShownAction::Log(message) => json!({"file": file, "line": line, "log": String::from_utf8_lossy(message)}),
        }
    }
}

fn words_to_json(words: &Words) -> serde_json::Value {
    words.iter().map(|word| to_json(&Value::BulkString(word.clone()))).collect()
}

fn cut(line: String) -> String {
    if line.len() > LONGEST_LINE { format!("{}...", &line[..line.floor_char_boundary(LONGEST_LINE)]) } else { line }
}

impl DryRun {
    /// Without `sources`, lines are those of the code on the server.
    pub fn read(mut report: MapReply, is_traced: bool, function: &str, sources: Option<&Sources>) -> Result<Self> {
        let frame_at = |line| {
            sources.and_then(|it| it.frame(line)).unwrap_or_else(|| Frame::new("user_function".as_ref(), line, b""))
        };
        let mut read_trace = || -> Result<ShownTrace> {
            let steps = report
                .take::<Vec<MapReply>>("steps")?
                .into_iter()
                .map(|step| ShownStep::read(step, frame_at))
                .collect::<Result<_>>()?;
            let (lua_nanos, command_nanos) = (report.take("lua_nsec")?, report.take("commands_nsec")?);
            Ok(ShownTrace { steps, steps_left_out: report.take("steps_left_out")?, lua_nanos, command_nanos })
        };
        let trace = is_traced.then(&mut read_trace).transpose()?;
        let lines: Vec<u32> = report.take("traceback")?;
        Ok(Self {
            reply: report.take_value("reply")?,
            error: report.take("error")?,
            traceback: sources
                .map_or_else(|| lines.iter().copied().map(frame_at).collect(), |it| it.traceback(function, &lines)),
            writes: report.take("writes")?,
            writes_left_out: report.take("writes_left_out")?,
            trace,
        })
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut report = json!({
            "reply": to_json(&self.reply),
            "error": self.error.as_deref().map(String::from_utf8_lossy),
            "traceback": self.traceback,
            "writes": self.writes.iter().map(words_to_json).collect::<Vec<_>>(),
            "writes_left_out": self.writes_left_out,
        });
        if let Some(trace) = &self.trace {
            report["steps"] = trace.steps.iter().map(ShownStep::to_json).collect();
            report["steps_left_out"] = trace.steps_left_out.into();
            report["lua_usec"] = (trace.lua_nanos / 1000.0).into();
            report["commands_usec"] = (trace.command_nanos / 1000.0).into();
        }
        report
    }

    pub fn show(&self) -> Result<()> {
        self.trace.iter().for_each(ShownTrace::show);
        match &self.error {
            Some(error) => say!("{BAD}(error){BAD:#} {}", printable(error)),
            None => print_reply(&self.reply)?,
        }
        self.traceback.iter().for_each(|frame| say!("  {frame}"));
        say!("\n{STRONG}Dry run{STRONG:#}: it would write{}", if self.writes.is_empty() { " nothing." } else { "" });
        self.writes.iter().for_each(|words| say!("  {}", cut(preview::command(words))));
        if self.writes_left_out > 0 {
            say!("  and {} more", self.writes_left_out);
        }
        Ok(())
    }
}

impl ShownTrace {
    fn show(&self) {
        let width = self.steps.iter().map(|step| step.frame.place().chars().count()).max().unwrap_or(0);
        for ShownStep { frame, action } in &self.steps {
            let (time, text) = match action {
                ShownAction::Command { words, reply, nanos } => {
                    let style = if matches!(reply, Value::ServerError(_)) { BAD } else { anstyle::Style::new() };
                    let (command, reply) = (cut(preview::command(words)), cut(on_one_line(reply)));
                    (duration(*nanos), format!("{command} {FAINT}->{FAINT:#} {style}{reply}{style:#}"))
                }
                ShownAction::Log(message) => (String::new(), format!("{NOTICE}log:{NOTICE:#} {}", printable(message))),
            };
            say!("{:<width$}  {FAINT}{time:>8}{FAINT:#}  {text}", frame.place());
        }
        if self.steps_left_out > 0 {
            say!("and {}", count(self.steps_left_out, "more step", "more steps"));
        }
        say!("{FAINT}Lua took {}, and commands {}.{FAINT:#}\n", duration(self.lua_nanos), duration(self.command_nanos));
    }
}
