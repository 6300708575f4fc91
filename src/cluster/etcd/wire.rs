//! The gateway's JSON: bytes in base64, 64-bit numbers as strings, and every default left out.

use std::fmt::Display;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{EtcdEntry, Listing};

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn prefix_range(prefix: &str) -> Value {
    let mut end = prefix.as_bytes().to_vec();
    // No text holds the byte 0xff, so this cannot overflow.
    end.last_mut().into_iter().for_each(|last| *last += 1);
    json!({"key": encode(prefix), "range_end": encode(end)})
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)
}

fn number<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}

/// The fields that are used, of every kind of response.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Response {
    pub header: ResponseHeader,
    kvs: Vec<KeyValue>,
    pub succeeded: bool,
    pub token: String,
    #[serde(rename = "ID", deserialize_with = "number")]
    pub lease: i64,
    #[serde(rename = "TTL", deserialize_with = "number")]
    pub time_to_live: i64,
    #[serde(rename = "raftIndex", deserialize_with = "number")]
    pub raft_index: i64,
    pub events: Vec<WatchEvent>,
    pub canceled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResponseHeader {
    #[serde(deserialize_with = "number")]
    pub cluster_id: u64,
    #[serde(deserialize_with = "number")]
    pub revision: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    key: Vec<u8>,
    #[serde(deserialize_with = "bytes")]
    value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    mod_revision: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WatchEvent {
    #[serde(rename = "type")]
    kind: String,
    pub kv: KeyValue,
}

impl WatchEvent {
    pub fn is_deletion(&self) -> bool {
        self.kind == "DELETE"
    }
}

impl From<KeyValue> for EtcdEntry {
    fn from(KeyValue { key, value, mod_revision }: KeyValue) -> Self {
        Self { key: String::from_utf8_lossy(&key).into_owned(), value, revision: mod_revision }
    }
}

/// What etcd says went wrong, with gRPC's status code.
pub struct EtcdFailure {
    pub code: i64,
    pub message: String,
}

impl Response {
    /// One message, of a stream or not. `None` if it is not etcd's.
    pub fn parse(body: &[u8]) -> Option<Result<Self, EtcdFailure>> {
        let mut body: Value = serde_json::from_slice(body).ok()?;
        let failure = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
        if let Some(code) = failure.get("grpc_code").or(failure.get("code")).and_then(Value::as_i64) {
            let message = failure.get("message").or(failure.get("error"))?.as_str()?;
            let message = message.trim_start_matches("etcdserver: ").replace(char::is_control, " ");
            return Some(Err(EtcdFailure { code, message }));
        }
        let result = body.get_mut("result").map(Value::take).unwrap_or(body);
        result.get("header")?;
        serde_json::from_value(result).ok().map(Ok)
    }

    pub fn listing(self) -> Listing {
        Listing { entries: self.kvs.into_iter().map(EtcdEntry::from).collect(), revision: self.header.revision }
    }
}
