//! A copy of the log for the system's logger.

use std::io;
use std::os::unix::net::UnixDatagram;

use crate::config::{Config, LogLevel, SyslogFacility};

const SOCKET: &str = "/dev/log";

pub struct Syslog {
    socket: UnixDatagram,
    facility: u8,
    tag: String,
}

impl Syslog {
    pub fn new(config: &Config) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        // A logger that has stalled loses lines, and holds up no client.
        socket.set_nonblocking(true)?;
        let facility = match config.syslog_facility {
            SyslogFacility::User => 1,
            local => 16 + local as u8,
        };
        let tag = config.syslog_ident.as_deref().unwrap_or_default().escape_ascii().to_string();
        Ok(Self { socket, facility, tag })
    }

    /// The logger adds the time and the host.
    pub fn send(&self, level: LogLevel, message: &str) {
        let severity = 7 - level as u8;
        let line = format!("<{}>{}[{}]:{message}", self.facility * 8 + severity, self.tag, std::process::id());
        let _ = self.socket.send_to(line.as_bytes(), SOCKET);
    }
}
