//! A server on a host of its own, and what can go wrong with both.

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::network::Host;
use crate::support::{Builder, Client, Reply, Server};

const CONNECT_TIME: Duration = Duration::from_millis(300);
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A connection that gives up quickly, as its server may be dead, frozen or cut off.
pub fn connect(address: SocketAddr) -> io::Result<Client> {
    let client = Client::over(TcpStream::connect_timeout(&address, CONNECT_TIME)?);
    client.stream.get_ref().set_read_timeout(Some(ANSWER_TIME))?;
    Ok(client)
}

pub struct Node {
    pub host: Host,
    pub server: Server,
    state: Liveness,
    /// The output of all its runs.
    log: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Liveness {
    Running,
    Frozen,
    Down,
}

impl Node {
    /// Does not start it.
    pub fn new(host: Host, server: Builder, logs: &Path) -> Self {
        let server = server.launcher(&host.launcher()).args(&format!("--bind {} --protected-mode no", host.ip()));
        let server = server.prepare();
        Self { host, log: logs.join(format!("{host}-{}.log", server.port())), server, state: Liveness::Down }
    }

    pub fn address(&self) -> SocketAddr {
        (self.host.ip(), self.server.port()).into()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn is_running(&self) -> bool {
        self.state == Liveness::Running
    }

    /// `None` unless it answers at once, and with no error.
    pub fn ask(&self, request: &str) -> Option<Reply> {
        connect(self.address()).ok()?.try_call(request).ok().filter(|reply| !reply.is_error())
    }

    /// A field of `INFO replication`.
    pub fn info(&self, field: &str) -> Option<String> {
        self.is_running().then(|| self.ask("INFO replication"))??.info_field(field)
    }

    /// Starts it or thaws it, without waiting.
    pub fn revive(&mut self) {
        match std::mem::replace(&mut self.state, Liveness::Running) {
            Liveness::Running => {}
            Liveness::Frozen => self.server.resume(),
            Liveness::Down => self.server.spawn(),
        }
    }

    pub fn freeze(&mut self) {
        if self.is_running() {
            self.server.pause();
            self.state = Liveness::Frozen;
        }
    }

    pub fn terminate(&mut self) {
        if self.is_running() {
            self.server.terminate();
            self.kill();
        }
    }

    pub fn kill(&mut self) {
        self.server.kill();
        if std::mem::replace(&mut self.state, Liveness::Down) != Liveness::Down {
            let mut log = File::options().create(true).append(true).open(&self.log).unwrap();
            writeln!(log, "{}--- ended ---", self.server.log()).unwrap();
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.server.dir()).unwrap();
        std::fs::create_dir(self.server.dir()).unwrap();
    }

    /// Restarts the machine, which keeps this share of what the log had not synced. Returns the bytes lost.
    pub fn cut_power(&mut self, share_kept: f64) -> usize {
        self.kill();
        self.host.reboot();
        let number =
            |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix("moonwake-")?.strip_suffix(".wal")?.parse().ok();
        let files = std::fs::read_dir(self.server.dir()).unwrap().map(|entry| entry.unwrap().path());
        let Some((_, newest)) = files.filter_map(|path| Some::<(u64, _)>((number(&path)?, path))).max() else {
            return 0;
        };
        let segment = std::fs::read(&newest).unwrap();
        let lost = ((segment.len() - synced_length(&segment)) as f64 * (1.0 - share_kept)) as usize;
        std::fs::write(newest, &segment[..segment.len() - lost]).unwrap();
        lost
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

/// How much of a segment its frames claim to be synced; at least the first frame. `docs/durability.md` has the layout.
fn synced_length(segment: &[u8]) -> usize {
    let (mut at, mut synced) = (20, None);
    while let Some(header) = segment.get(at..at + 32) {
        let payload = (u64::from_le_bytes(header[..8].try_into().unwrap()) >> 8) as usize;
        let unsynced = u32::from_le_bytes(header[24..28].try_into().unwrap()) as usize;
        synced = synced.or(Some(at + 32 + payload)).max(at.checked_sub(unsynced));
        at += 32 + payload;
    }
    synced.unwrap_or(at).min(segment.len())
}
