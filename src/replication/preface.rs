//! What Redis's protocol has no place for. A moonwake primary sends it to a moonwake replica ahead of its answer to
//! `PSYNC`, as two arrays: the [`PrimaryNotes`], and then its history followed by the loaded scripts, which no disk keeps.

use bytes::Bytes;
use moonwake_resp::write_request;
use serde::{Deserialize, Serialize};

use super::History;
use super::failover::Term;
use crate::config::Address;
use crate::scripting::{Program, ScriptCache};

const NOTES: &[u8] = b"notes";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PrimaryNotes {
    /// The head of the chain keeps no log, so it is no surprise if it comes back with other data.
    pub is_volatile: bool,
    /// The history that the sender gave up in its latest full sync.
    pub replaced: Option<String>,
    /// The server that the sender has handed over to, and that the replica should follow instead.
    pub successor: Option<Address>,
    /// The sender's `lua-key-order`.
    pub key_order: Option<String>,
    /// The term in which a coordinator has made the sender the primary.
    pub term: Option<Term>,
}

impl PrimaryNotes {
    pub fn encode(&self) -> Vec<u8> {
        array(&[NOTES, &serde_json::to_vec(self).unwrap_or_default()])
    }
}

/// A stock primary leaves it empty.
#[derive(Default)]
pub struct Preface {
    pub notes: PrimaryNotes,
    pub history: Option<History>,
    pub scripts: Option<Vec<Program>>,
}

impl Preface {
    /// The second array.
    pub fn encode(history: &History, scripts: &ScriptCache) -> Vec<u8> {
        let history = history.to_string();
        array(&[history.as_bytes()].into_iter().chain(scripts.kept().map(|script| script.source())).collect::<Vec<_>>())
    }

    /// Takes either array.
    pub fn read(&mut self, items: &[Bytes]) {
        match items {
            [name, notes] if name == NOTES => self.notes = serde_json::from_slice(notes).unwrap_or_default(),
            [history, scripts @ ..] => {
                self.history = History::parse(history);
                self.scripts = Some(scripts.iter().filter_map(|source| Program::script(source).ok()).collect());
            }
            [] => {}
        }
    }

    /// Whether the data is meant to outlast a restart. Of a stock primary that is not known.
    pub fn is_lasting(&self) -> bool {
        self.history.is_some() && !self.notes.is_volatile
    }
}

fn array(items: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_request(&mut bytes, items);
    bytes
}
