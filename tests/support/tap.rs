//! A listener on the replication stream.

use std::io::{BufRead, Read};

use super::{Client, Server};

/// Poses as a replica, through SYNC.
pub struct Tap {
    /// The RDB file that came first.
    pub snapshot: Vec<u8>,
    link: Client,
    control: Client,
}

const MARK: &str = "PUBLISH tap mark";

impl Tap {
    #[track_caller]
    pub fn attach(server: &Server) -> Self {
        let mut link = server.client();
        link.send_raw("SYNC\r\n");
        let mut header = String::new();
        // Blank lines keep the link alive while the snapshot is made.
        while header.trim().is_empty() {
            assert_ne!(link.stream.read_line(&mut header).unwrap(), 0, "the server hung up on SYNC");
        }
        let Some(Ok(length)) = header.trim().strip_prefix('$').map(str::parse) else { panic!("SYNC gave {header:?}") };
        let mut snapshot = vec![0; length];
        link.stream.read_exact(&mut snapshot).unwrap();
        Self { snapshot, link, control: server.client() }
    }

    /// The next command but for heartbeats, as `SET key value` with its name in capitals.
    #[track_caller]
    pub fn next_command(&mut self) -> String {
        loop {
            let mut words = self.link.read().texts();
            words[0].make_ascii_uppercase();
            if !matches!(words[0].as_str(), "PING" | "REPLCONF") {
                return words.join(" ");
            }
        }
    }

    /// All that a primary has streamed since the last look. A published message marks the end.
    #[track_caller]
    pub fn commands(&mut self) -> Vec<String> {
        self.control.call(MARK).succeeds();
        let mut commands: Vec<_> = std::iter::repeat_with(|| self.next_command()).take_while(|c| c != MARK).collect();
        // A SELECT at the very end was sent for the mark.
        commands.pop_if(|last| last.starts_with("SELECT "));
        commands
    }

    /// The same without the SELECTs.
    #[track_caller]
    pub fn writes(&mut self) -> Vec<String> {
        let mut commands = self.commands();
        commands.retain(|command| !command.starts_with("SELECT "));
        commands
    }
}
