//! A server's whole content, read through ordinary commands so that any two servers can be compared.

use std::collections::{BTreeMap, BTreeSet};

use super::{Client, Server, Value};

/// Every key (`db0 name`) with its type, expiry time and value, and every library (`library name`) with its code.
pub fn dataset(client: &mut Client) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for library in client.call("FUNCTION LIST WITHCODE").items() {
        all.insert(format!("library {}", library.field("library_name")), library.field("library_code").text());
    }
    for db in 0..1024 {
        if client.call(format!("SELECT {db}")).is_error() {
            break;
        }
        for key in client.call("KEYS *").items() {
            all.extend(describe(client, key.bytes()).map(|it| (format!("db{db} {}", key.bytes().escape_ascii()), it)));
        }
    }
    client.call("SELECT 0");
    all
}

#[track_caller]
pub fn assert_same_data(left: &Server, right: &Server) {
    let (left, right) = (dataset(&mut left.client()), dataset(&mut right.client()));
    let names: BTreeSet<_> = left.keys().chain(right.keys()).collect();
    let differences: Vec<_> = (names.into_iter().filter(|name| left.get(*name) != right.get(*name)))
        .map(|name| {
            let [left, right] = [&left, &right].map(|side| side.get(name).map_or("(missing)", String::as_str));
            format!("{name}\n   left: {left:.1000}\n  right: {right:.1000}")
        })
        .collect();
    let first = &differences[..differences.len().min(5)];
    assert!(first.is_empty(), "{} differences, among them:\n{}", differences.len(), first.join("\n"));
}

/// `None` for a hash whose last field has expired: `KEYS` lists it until it is read or swept.
fn describe(client: &mut Client, key: &[u8]) -> Option<String> {
    // Asks `before KEY after`.
    let mut ask = |before: &str, after: &[&[u8]]| client.call_with(before, &[&[key], after].concat()).value;
    let kind = ask("TYPE", &[]).text();
    let value = match kind.as_str() {
        "string" => ask("GET", &[]),
        "list" => ask("LRANGE", &[b"0", b"-1"]),
        "zset" => ask("ZRANGE", &[b"0", b"-1", b"WITHSCORES"]),
        "set" => Value::Set(sorted(ask("SMEMBERS", &[]).items().to_vec())),
        "hash" => {
            let pairs = sorted(ask("HGETALL", &[]).pairs());
            if pairs.is_empty() {
                return None;
            }
            let count = pairs.len().to_string();
            let mut fields = vec![b"FIELDS", count.as_bytes()];
            fields.extend(pairs.iter().map(|(field, _)| field.bytes()));
            let expiries = ask("HPEXPIRETIME", &fields);
            Value::Array(vec![Value::Map(pairs), expiries])
        }
        "stream" => describe_stream(&ask("XINFO STREAM", &[b"FULL", b"COUNT", b"0"])),
        "none" => return None,
        _ => Value::Nil,
    };
    Some(format!("{kind} expires={} {value}", ask("PEXPIRETIME", &[])))
}

/// Leaves out the layout and the times of last contact, which differ between equal servers.
fn describe_stream(info: &Value) -> Value {
    let pick = |from: &Value, names: &[&str]| names.iter().map(|name| from.field(name)).collect::<Vec<_>>();
    let mut parts = pick(info, &["entries", "last-generated-id", "max-deleted-entry-id", "entries-added"]);
    for group in info.field("groups").items() {
        parts.extend(pick(group, &["name", "last-delivered-id", "pending"]));
        parts.extend(group.field("consumers").items().iter().map(|consumer| consumer.field("name")));
    }
    Value::Array(parts)
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
