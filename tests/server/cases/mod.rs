//! Replays what Redis 8.8 answered for scripts, functions and transactions.
//!
//! A case is one line of JSON: `name`, `commands`, `expect` (a reply for each command) and `also` (Valkey 9.1's reply by
//! command index, accepted too).
//! - A command is its arguments, or `{"args": [...]}` with `any` (any reply but an error), `unordered` (a list of
//!   records in any order) or `after_ms` (a pause first).
//! - An argument is text, `{"hex"}`, `{"reply": index}` or `{"silent_port"}`, a primary that never answers.
//! - A reply is text or `{"hex"}`, an integer, a list, `{"status"}`, `{"nil": "bulk" | "array"}` or
//!   `{"error": code, "has": part}`. RESP3 adds null, booleans, `{"double"}`, `{"big"}`, `{"verbatim"}`, `{"map"}` and
//!   `{"set"}`.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::support::Server;

#[test]
fn scripts_behave_as_in_redis() {
    replay(include_str!("scripting.jsonl"));
}

#[test]
fn common_recipes_behave_as_in_redis() {
    replay(include_str!("recipes.jsonl"));
}

fn replay(cases: &str) {
    let server = Server::start();
    let cases = cases.lines().map(|line| serde_json::from_str(line).unwrap());
    let failures: Vec<_> = cases.flat_map(|case| mismatches(&server, &case)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Sends every command whatever the replies, so that a case's own cleaning up always happens.
fn mismatches(server: &Server, case: &Json) -> Vec<String> {
    let mut client = server.client();
    ["FLUSHALL", "FUNCTION FLUSH", "SCRIPT FLUSH"].into_iter().for_each(|reset| client.call(reset).is("OK"));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut replies, mut mismatches) = (Vec::new(), Vec::new());
    for (index, command) in list(&case["commands"]).iter().enumerate() {
        thread::sleep(Duration::from_millis(command["after_ms"].as_u64().unwrap_or(0)));
        let argument = |arg: &Json| match arg["reply"].as_u64() {
            Some(earlier) => bytes_of(&replies[earlier as usize]),
            None if arg["silent_port"] == true => silent.local_addr().unwrap().port().to_string().into_bytes(),
            None => bytes_of(arg),
        };
        let args: Vec<_> = list(command.get("args").unwrap_or(command)).iter().map(argument).collect();
        let reply = read(&mut &client.call(args).raw[..]);
        let accepts = |wanted: &Json| matches(wanted, &reply, command["unordered"] == true);
        if !accepts(&case["expect"][index]) && !case["also"].get(index.to_string()).is_some_and(accepts) {
            mismatches
                .push(format!("{}, command {index}: wanted {}, got {reply}", case["name"], case["expect"][index]));
        }
        replies.push(reply);
    }
    mismatches
}

fn list(value: &Json) -> &[Json] {
    value.as_array().unwrap()
}

fn bytes_of(text: &Json) -> Vec<u8> {
    text.as_str().map_or_else(|| hex::decode(text["hex"].as_str().unwrap()).unwrap(), Vec::from)
}

/// Reads one reply into the cases' notation, which keeps distinctions that the harness drops.
fn read(input: &mut &[u8]) -> Json {
    let end = input.iter().position(|byte| *byte == b'\r').unwrap();
    let (kind, line) = (input[0], String::from_utf8_lossy(&input[1..end]).into_owned());
    *input = &input[end + 2..];
    let count = || 0..line.parse().unwrap_or(0_usize);
    match kind {
        b'$' | b'*' if line == "-1" => json!({"nil": if kind == b'$' { "bulk" } else { "array" }}),
        b'+' => json!({"status": line}),
        b',' => json!({"double": line}),
        b'(' => json!({"big": line}),
        b'-' => json!({"error": line}),
        b':' => json!(line.parse::<i64>().unwrap()),
        b'#' => json!(line == "t"),
        b'_' => Json::Null,
        b'*' => count().map(|_| read(input)).collect(),
        b'~' => json!({"set": count().map(|_| read(input)).collect::<Json>()}),
        b'%' => json!({"map": count().map(|_| json!([read(input), read(input)])).collect::<Json>()}),
        _ => {
            let bytes = &input[..count().end];
            let text = str::from_utf8(bytes).map_or_else(|_| json!({"hex": hex::encode(bytes)}), Json::from);
            *input = &input[bytes.len() + 2..];
            if kind == b'=' { json!({"verbatim": text}) } else { text }
        }
    }
}

fn matches(wanted: &Json, got: &Json, unordered: bool) -> bool {
    let in_any_order = |wanted: &[Json], got: &[Json]| {
        wanted.len() == got.len() && wanted.iter().all(|item| got.iter().any(|other| matches(item, other, unordered)))
    };
    if let Some(error) = got["error"].as_str() {
        return wanted["error"] == error.split(' ').next().unwrap()
            && error.contains(wanted["has"].as_str().unwrap_or(""));
    }
    if let Some(kind) = ["map", "set"].into_iter().find(|kind| wanted.get(kind).is_some() && got.get(kind).is_some()) {
        return in_any_order(list(&wanted[kind]), list(&got[kind]));
    }
    match (wanted.as_array(), got.as_array()) {
        (Some(wanted), Some(got)) if unordered && got.iter().all(|item| item.is_array() || item["map"].is_array()) => {
            in_any_order(wanted, got)
        }
        (Some(wanted), Some(got)) => {
            wanted.len() == got.len() && wanted.iter().zip(got).all(|(wanted, got)| matches(wanted, got, unordered))
        }
        _ => wanted["any"] == true || wanted == got,
    }
}
