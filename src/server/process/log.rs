//! Writes `tracing` events as Redis's log lines: `4021:M 02 Jan 2027 10:43:55.756 * message`, in UTC.
//!
//! `trace!` is the level `debug`, `debug!` is `verbose`, `info!` is `notice`, and `warn!` and `error!` are `warning`.
//! An event is always one line, whatever text a user put in it.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use anyhow::Context;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use super::syslog::Syslog;
use crate::config::{Config, LogLevel};
use crate::text::hide_user_data;

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Notice as u8);
static IS_REPLICA: AtomicBool = AtomicBool::new(false);

/// Applies the settings that can change while the server runs.
pub fn configure_log(config: &Config) {
    LEVEL.store(config.loglevel as u8, Relaxed);
    hide_user_data(config.hide_user_data_from_log);
}

/// Chooses the letter after the process id: `S` on a replica, `M` otherwise.
pub fn set_log_role(is_replica: bool) {
    IS_REPLICA.store(is_replica, Relaxed);
}

pub fn start_log(config: &Config) -> anyhow::Result<()> {
    if let Some(path) = &config.logfile {
        open(path).with_context(|| format!("cannot open the log file {path:?}"))?;
    }
    configure_log(config);
    set_log_role(config.replicaof.is_some());
    let syslog = config.syslog_enabled.then(|| Syslog::new(config)).transpose().context("cannot use syslog")?;
    Ok(tracing::subscriber::set_global_default(LogOutput { file: config.logfile.clone(), syslog })?)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn level_and_mark(metadata: &Metadata<'_>) -> (LogLevel, char) {
    match *metadata.level() {
        Level::TRACE => (LogLevel::Debug, '.'),
        Level::DEBUG => (LogLevel::Verbose, '-'),
        Level::INFO => (LogLevel::Notice, '*'),
        _ => (LogLevel::Warning, '#'),
    }
}

struct LogOutput {
    file: Option<PathBuf>,
    syslog: Option<Syslog>,
}

impl Subscriber for LogOutput {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // The level can change, so no answer may be cached.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && level_and_mark(metadata).0 as u8 >= LEVEL.load(Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let role = if IS_REPLICA.load(Relaxed) { 'S' } else { 'M' };
        let time = jiff::Timestamp::now().strftime("%d %b %Y %H:%M:%S%.3f");
        let (level, mark) = level_and_mark(event.metadata());
        let mut line = format!("{}:{role} {time} {mark}", std::process::id());
        let message_start = line.len();
        for character in message.chars() {
            if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
        }
        self.syslog.iter().for_each(|syslog| syslog.send(level, &line[message_start..]));
        line.push('\n');
        // The file is opened for each line, so that it can be rotated. A log that fails must not stop the server.
        let _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
