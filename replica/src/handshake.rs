//! The requests that open a link, and their one-line replies.
//!
//! They go in three rounds: `PING`, then `AUTH` with every `REPLCONF`, then `PSYNC`. A stock primary refuses a `PSYNC`
//! that arrives while it still owes replies.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Error;
use moonwake_resp::{parse_integer, write_request};

/// A point in a primary's stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The replication id: 40 hex digits.
    pub id: String,
    /// How many stream bytes lie before the point.
    pub offset: u64,
}

#[derive(Clone)]
pub struct Credentials {
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

#[derive(Clone)]
pub struct Options {
    pub credentials: Option<Credentials>,
    /// The port and host that the primary shows for this replica. Sentinel connects to them.
    pub announced_port: Option<u16>,
    pub announced_host: Option<String>,
    /// Announced beside `eof` and `psync2`.
    pub capabilities: Vec<String>,
    /// Where an earlier link stopped. Without it, the primary sends a snapshot.
    pub resume: Option<Position>,
    /// Asks the other side, so far our replica, to become the primary first.
    pub failover: bool,
    /// The longest silence to put up with.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            credentials: None,
            announced_port: None,
            announced_host: None,
            capabilities: Vec::new(),
            resume: None,
            failover: false,
            timeout: Duration::from_secs(60),
        }
    }
}

/// How the primary answered `PSYNC`.
pub(crate) enum Resync {
    Full(Position),
    Partial(Position),
}

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Ping,
    Auth,
    Replconf,
    Psync,
}

pub(crate) struct Handshake {
    options: Options,
    unanswered: VecDeque<Request>,
}

impl Handshake {
    pub fn start(options: Options, output: &mut Vec<u8>) -> Self {
        write_request(output, &[b"PING"]);
        Self { options, unanswered: [Request::Ping].into() }
    }

    pub fn awaits_psync(&self) -> bool {
        self.unanswered.front() == Some(&Request::Psync)
    }

    pub fn on_reply(&mut self, line: &[u8], output: &mut Vec<u8>) -> Result<Option<Resync>, Error> {
        let error = line.strip_prefix(b"-");
        if error.is_none() && !line.starts_with(b"+") {
            return Err(Error::unexpected("a status line", line));
        }
        match (self.unanswered.pop_front(), error) {
            (Some(Request::Ping), Some(error)) if !error.starts_with(b"NOAUTH") && !error.starts_with(b"NOPERM") => {
                return Err(Error::refused("PING", error));
            }
            (Some(Request::Ping), _) => self.introduce(output),
            (Some(Request::Auth), Some(error)) => return Err(Error::refused("AUTH", error)),
            // A primary may not know an option. If it minds who we are, it says so again to `PSYNC`.
            (Some(Request::Auth | Request::Replconf), _) => {}
            (_, Some(error)) => return Err(Error::refused("PSYNC", error)),
            (_, None) => return self.resync(line).map(Some).ok_or_else(|| Error::unexpected("a resync", line)),
        }
        if self.unanswered.is_empty() {
            self.ask_for_stream(output);
        }
        Ok(None)
    }

    fn introduce(&mut self, output: &mut Vec<u8>) {
        let mut send = |request, args: &[&[u8]]| {
            write_request(output, args);
            self.unanswered.push_back(request);
        };
        match &self.options.credentials {
            Some(Credentials { user: Some(user), password }) => send(Request::Auth, &[b"AUTH", user, password]),
            Some(Credentials { user: None, password }) => send(Request::Auth, &[b"AUTH", password]),
            None => {}
        }
        if let Some(port) = self.options.announced_port {
            send(Request::Replconf, &[b"REPLCONF", b"listening-port", port.to_string().as_bytes()]);
        }
        if let Some(host) = &self.options.announced_host {
            send(Request::Replconf, &[b"REPLCONF", b"ip-address", host.as_bytes()]);
        }
        let names: Vec<_> =
            ["eof", "psync2"].into_iter().chain(self.options.capabilities.iter().map(String::as_str)).collect();
        // A primary hangs up on a client that has not logged in and sends more than ten arguments.
        for names in names.chunks(4) {
            let options = names.iter().flat_map(|name| [b"capa", name.as_bytes()]);
            send(Request::Replconf, &[&b"REPLCONF"[..]].into_iter().chain(options).collect::<Vec<_>>());
        }
        // Valkey sends hash-field TTLs only to a replica that claims this version.
        send(Request::Replconf, &[b"REPLCONF", b"version", b"9.0.0"]);
    }

    fn ask_for_stream(&mut self, output: &mut Vec<u8>) {
        // `PSYNC` names the first byte wanted, counting from 1: with 100 bytes applied, it asks for 101.
        let (id, first_byte) = match &self.options.resume {
            Some(Position { id, offset }) => (id.as_str(), (offset + 1).to_string()),
            None => ("?", "-1".to_owned()),
        };
        let args: [&[u8]; 4] = [b"PSYNC", id.as_bytes(), first_byte.as_bytes(), b"FAILOVER"];
        write_request(output, &args[..if self.options.failover { 4 } else { 3 }]);
        self.unanswered.push_back(Request::Psync);
    }

    fn resync(&self, line: &[u8]) -> Option<Resync> {
        let is_id = |id: &str| id.len() == 40 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let words: Vec<&str> = str::from_utf8(line).ok()?.split_ascii_whitespace().collect();
        match words[..] {
            ["+FULLRESYNC", id, offset] if is_id(id) => {
                let offset = parse_integer(offset.as_bytes())?.try_into().ok()?;
                Some(Resync::Full(Position { id: id.to_owned(), offset }))
            }
            ["+CONTINUE"] => self.options.resume.clone().map(Resync::Partial),
            ["+CONTINUE", id] if is_id(id) => {
                Some(Resync::Partial(Position { id: id.to_owned(), offset: self.options.resume.as_ref()?.offset }))
            }
            _ => None,
        }
    }
}
