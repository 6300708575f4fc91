//! The engine under test, with the project's libraries in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use redis::{FromRedisValue, Value};

use super::coverage::Coverage;
use crate::engine::Offline;
use crate::protocol::{Args, Error, Protocol};
use crate::scripting::Libraries;
use crate::tool::functions::Project;
use crate::tool::functions::errors::{Frame, errors_in};
use crate::tool::functions::modules::Sources;

/// Where the clock stands as each test starts: 2030-01-01, midnight UTC.
const START_MICROS: u64 = 1_893_456_000_000_000;
const TIMER_INTERVAL: Duration = Duration::from_millis(20);

pub struct Bench {
    pub engine: Offline,
    /// By the library's name.
    sources: BTreeMap<String, Sources>,
    pub coverage: Option<Coverage>,
    /// The function whose call has failed last, and its error.
    latest_error: Option<(String, Vec<u8>)>,
    pub timer: Arc<Timer>,
}

/// Ends a test that takes too long.
pub struct Timer {
    pub limit: Duration,
    started: Mutex<Instant>,
    has_rung: AtomicBool,
}

impl Timer {
    pub fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed)
    }

    fn restart(&self) {
        let mut started = self.started.lock();
        *started = Instant::now();
        self.has_rung.store(false, Ordering::Relaxed);
    }
}

impl Bench {
    pub fn new(project: &Project, coverage: Option<Coverage>, time_limit: Duration) -> Result<Self> {
        let libraries = Libraries::from_sources(project.libraries.values().map(|library| &library.code));
        let libraries = libraries.map_err(|error| anyhow!("{error}"))?;
        let mut engine = Offline::new(crate::server::commands(), libraries, coverage.is_some());
        let timer = Arc::new(Timer { limit: time_limit, started: Instant::now().into(), has_rung: false.into() });
        let (watched, alarm) = (Arc::downgrade(&timer), engine.alarm());
        std::thread::spawn(move || {
            while let Some(timer) = watched.upgrade() {
                let started = timer.started.lock();
                if started.elapsed() > timer.limit {
                    timer.has_rung.store(true, Ordering::Relaxed);
                    alarm.running().into_iter().for_each(|run| alarm.kill(run));
                }
                drop(started);
                std::thread::sleep(TIMER_INTERVAL);
            }
        });
        Ok(Self { engine, sources: project.sources.clone(), coverage, latest_error: None, timer })
    }

    /// Comes before each test.
    pub fn reset(&mut self) {
        self.timer.restart();
        self.engine.reset(START_MICROS);
        self.latest_error = None;
    }

    pub fn call(&mut self, args: Args, protocol: Protocol) -> Result<Value, Error> {
        let reply = self.engine.call(args, protocol);
        let function = args.get(1).filter(|_| args[0].to_ascii_lowercase().starts_with(b"fcall"));
        let lines = self.engine.take_line_counts();
        let sources = function.and_then(|name| self.sources.get(self.engine.library_of(name)?));
        if let Some((coverage, sources)) = self.coverage.as_mut().zip(sources) {
            for ((file, line), runs) in lines.into_iter().filter_map(|(line, runs)| Some((sources.place(line)?, runs)))
            {
                coverage.add(file, line, runs);
            }
        }
        let reply = reply.inspect_err(|error| {
            self.latest_error = function.map(|name| (String::from_utf8_lossy(name).into(), error.text().into()));
        })?;
        redis::parse_redis_value(&reply).map_err(|error| Error::new(format!("ERR {error}")))
    }

    /// The function's part of the traceback, if a test has ended with a function's error, or for lack of time.
    pub fn traceback(&mut self, raised: Option<&[u8]>) -> Option<Vec<Frame>> {
        let (function, error) =
            self.latest_error.take().filter(|(_, error)| raised == Some(error) || self.timer.has_rung())?;
        let kept = self.call(&[b"FUNCTION", b"ERRORS", function.as_bytes()], Protocol::Resp2).ok()?;
        let kept =
            errors_in(Vec::from_redis_value(kept).ok()?).ok()?.into_iter().find(|it| error.starts_with(&it.message))?;
        Some(self.sources.get(self.engine.library_of(function.as_bytes())?)?.traceback(&function, &kept.lines))
    }
}
