//! The server as a Unix process: its working directory, log, pid file, limits and supervisor.

mod daemon;
mod log;
mod syslog;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use crate::config::{Config, Supervised};
pub use log::{configure_log, set_log_role, start_log};

/// Descriptors kept back from clients, for listeners, data files and the link to a primary.
const RESERVED_FILES: u64 = 32;

/// Removes the pid file when dropped.
pub struct Process {
    parent: Option<daemon::Parent>,
    systemd: Option<SocketAddr>,
    pidfile: Option<PathBuf>,
}

impl Process {
    /// Enters `dir`, starts the log and forks if `daemonize` asks. Call it before any thread starts.
    ///
    /// Lowers `maxclients` if the open-file limit cannot be raised to fit it.
    pub fn start(config: &mut Config) -> anyhow::Result<Self> {
        env::set_current_dir(&config.dir).with_context(|| format!("cannot use the directory {:?}", config.dir))?;
        start_log(config)?;
        let systemd = systemd_socket(config.supervised);
        let parent = (config.daemonize && systemd.is_none()).then(daemon::fork).transpose().context("cannot fork")?;
        let room = raise_file_limit(config.maxclients);
        if room < config.maxclients {
            warn!("maxclients is lowered from {} to {room} to fit the open-file limit (ulimit -n)", config.maxclients);
            config.maxclients = room;
        }
        Ok(Self { parent, systemd, pidfile: None })
    }

    /// Writes the pid file, and lets go of whoever waits for the start. Until now, errors reach their terminal.
    pub fn announce_ready(&mut self, config: &Config) {
        if let Some(path) = &config.pidfile {
            match fs::write(path, format!("{}\n", std::process::id())) {
                Ok(()) => self.pidfile = Some(path.clone()),
                Err(error) => warn!("Cannot write the pid file {path:?}: {error}"),
            }
        }
        self.tell_systemd("STATUS=Ready to accept connections\nREADY=1\n");
        if let Some(Err(error)) = self.parent.take().map(daemon::Parent::release) {
            warn!("Cannot detach from the terminal: {error}");
        }
    }

    pub fn announce_stopping(&self) {
        self.tell_systemd("STOPPING=1\n");
    }

    fn tell_systemd(&self, message: &str) {
        let Some(address) = &self.systemd else { return };
        if let Err(error) = UnixDatagram::unbound().and_then(|socket| socket.send_to_addr(message.as_bytes(), address))
        {
            warn!("Cannot notify systemd: {error}");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(path) = &self.pidfile {
            let _ = fs::remove_file(path);
        }
    }
}

fn systemd_socket(supervised: Supervised) -> Option<SocketAddr> {
    let path = env::var_os("NOTIFY_SOCKET").filter(|_| supervised != Supervised::No);
    if path.is_none() && supervised == Supervised::Systemd {
        warn!("supervised is systemd, but NOTIFY_SOCKET is not set");
    }
    let path = path?;
    path.as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddr::from_pathname(&path), SocketAddr::from_abstract_name)
        .ok()
}

/// Raises the open-file limit as far as `clients` need and the system allows, and says how many of them fit.
pub fn raise_file_limit(clients: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut limit = current.unwrap_or(u64::MAX);
    let wanted = (clients as u64 + RESERVED_FILES).min(maximum.unwrap_or(u64::MAX));
    if wanted > limit && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
        limit = wanted;
    }
    limit.saturating_sub(RESERVED_FILES).clamp(1, clients as u64) as usize
}
