//! A reader that watches one server, through all its restarts, for half a transaction.

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::support::{Client, Value};

/// A server may be starting, and one that is starved of the processor may find the audit slow, or end it to shut down.
const EXPECTED_ERRORS: [&str; 3] = ["LOADING", "BUSY", "Script killed"];

pub struct Auditor {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Findings>>,
}

#[derive(Default)]
struct Findings {
    balanced: u64,
    unbalanced: u64,
}

impl Auditor {
    pub fn watch(port: u16) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let mut findings = Findings::default();
            while audit(port, &stopped, &mut findings).is_err() && !stopped.load(Relaxed) {
                thread::sleep(Duration::from_millis(2));
            }
            findings
        });
        Self { stop, thread: Some(thread) }
    }

    pub fn assert_saw_only_whole_transfers(mut self) {
        self.stop.store(true, Relaxed);
        let Findings { balanced, unbalanced } = self.thread.take().unwrap().join().unwrap();
        assert!(unbalanced == 0, "a reader saw half a transfer {unbalanced} times");
        assert!(balanced > 0, "a reader never got an answer");
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

fn audit(port: u16, stop: &AtomicBool, findings: &mut Findings) -> io::Result<()> {
    let mut client = Client::over(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
    loop {
        let asked = Instant::now();
        match client.try_call("FCALL_RO audit 0")?.value {
            Value::Int(0) => findings.balanced += 1,
            Value::Error(error) if EXPECTED_ERRORS.iter().any(|part| error.contains(part)) => {}
            Value::Int(_) => findings.unbalanced += 1,
            other => panic!("the audit gave {other}"),
        }
        if stop.load(Relaxed) {
            return Ok(());
        }
        // Leaves most of the processor to the servers, however slow the machine.
        thread::sleep((asked.elapsed() * 4).clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}
