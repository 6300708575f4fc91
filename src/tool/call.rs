//! `moonwake call`

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use redis::Value;
use serde_json::json;

use super::connection::{DEFAULT_URL, Target, Tls};
use super::output::{printable, say_json};

/// Call a function and print its reply
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake call rl_allow user:1 , 2 60
  moonwake call --url redis://127.0.0.1:6380 rl_peek user:1
  moonwake call inventory.deduct stock:tea , 3")]
pub struct Call {
    /// The function, as NAME or LIBRARY.NAME
    name: String,
    /// The keys, then a comma with a space on each side, then the arguments
    #[arg(value_name = "KEY... , ARG", allow_negative_numbers = true)]
    words: Vec<OsString>,
    /// The server
    #[arg(long, env = "MOONWAKE_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// Print the reply as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: Tls,
}

impl Call {
    pub fn run(self) -> Result<ExitCode> {
        let mut words: Vec<_> = self.words.iter().map(|word| word.as_encoded_bytes()).collect();
        let keys = words.iter().position(|word| word == b",").unwrap_or(words.len());
        if keys < words.len() {
            words.remove(keys);
        }
        let mut server = Target::parse(&self.url, &self.tls)?.connect()?;
        // A function may take as long as it likes.
        server.link.set_read_timeout(None)?;
        let request = redis::cmd("FCALL").arg(&self.name).arg(keys).arg(words).get_packed_command();
        let reply = redis::ConnectionLike::req_packed_command(&mut server.link, &request);
        match reply.map_err(|error| server.target.explain(&error))? {
            Value::ServerError(error) => return Err(self.explain(&server.target, error)),
            reply if self.json => say_json(&to_json(&reply))?,
            reply => {
                let (mut lines, mut out) = (Vec::new(), std::io::stdout());
                to_lines(&reply, &mut lines);
                for line in lines {
                    // A pipe gets strings byte for byte.
                    let line = if out.is_terminal() { printable(&line).into_bytes() } else { line };
                    out.write_all(&[&line, &b"\n"[..]].concat())?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn explain(&self, target: &Target, error: redis::ServerError) -> anyhow::Error {
        match (error.code(), error.details()) {
            ("ERR", Some("Function not found")) => {
                anyhow!("{target} has no function {}: load its library with `moonwake functions deploy`", self.name)
            }
            ("READONLY", _) => anyhow!("{target} is a replica, and runs only no-writes functions: call its primary"),
            _ => target.explain(&error.into()),
        }
    }
}

/// As redis-cli prints replies.
fn to_lines(value: &Value, lines: &mut Vec<Vec<u8>>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                let (first, label) = (lines.len(), format!("{}) ", index + 1));
                to_lines(item, lines);
                for (at, line) in lines[first..].iter_mut().enumerate() {
                    line.splice(..0, label.bytes().map(|byte| if at == 0 { byte } else { b' ' }));
                }
            }
        }
        Value::Array(_) => lines.push("(empty array)".into()),
        Value::Nil => lines.push("(nil)".into()),
        Value::Int(number) => lines.push(number.to_string().into()),
        Value::BulkString(bytes) => lines.push(bytes.clone()),
        Value::ServerError(_) => lines.push(format!("(error) {}", status_text(value)).into()),
        _ => lines.push(status_text(value).into()),
    }
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Nil => json!(null),
        Value::Int(number) => json!(number),
        Value::BulkString(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| json!({"hex": hex::encode(bytes)}), |s| json!(s))
        }
        Value::ServerError(_) => json!({"error": status_text(value)}),
        _ => json!(status_text(value)),
    }
}

fn status_text(value: &Value) -> String {
    match value {
        Value::Okay => "OK".into(),
        Value::SimpleString(text) => text.clone(),
        Value::ServerError(error) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
        other => format!("{other:?}"),
    }
}
