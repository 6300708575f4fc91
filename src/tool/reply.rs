//! Replies, for people and as JSON.

use std::io::{IsTerminal, Write};

use redis::Value;
use serde_json::json;

use super::output::printable;
use crate::protocol::preview;

pub fn print_reply(reply: &Value) -> std::io::Result<()> {
    let (mut lines, mut out) = (Vec::new(), std::io::stdout());
    to_lines(reply, &mut lines);
    lines.into_iter().try_for_each(|line| {
        // A pipe gets strings byte for byte.
        let line = if out.is_terminal() { printable(&line).into_bytes() } else { line };
        out.write_all(&[&line, &b"\n"[..]].concat())
    })
}

/// As [`preview::reply`] shows one that is still in RESP.
pub fn on_one_line(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(on_one_line).collect::<Vec<_>>().join(", ")),
        Value::Nil => "nil".into(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => preview::quoted(bytes),
        Value::ServerError(_) => format!("(error) {}", printable(&status_text(value))),
        _ => printable(&status_text(value)),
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

pub fn to_json(value: &Value) -> serde_json::Value {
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

pub fn status_text(value: &Value) -> String {
    match value {
        Value::Okay => "OK".into(),
        Value::SimpleString(text) => text.clone(),
        Value::ServerError(error) => {
            format!("{} {}", error.code(), error.details().unwrap_or_default()).trim_end().into()
        }
        other => format!("{other:?}"),
    }
}
