//! The load generator: one thread, many connections, no allocation per request.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::os;
use super::replies::ReplyCounter;
use super::support::PATIENCE;
use super::template::Operations;

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection sends this many operations, waits for all their replies, and sends again.
    Pipeline(u64),
    /// Operations fall due this many times a second, however slow the replies. Latency counts from the due time.
    Rate(f64),
}

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Sent(u64),
}

pub struct Outcome {
    pub operations: u64,
    pub elapsed: Duration,
    /// Nanoseconds from sending a batch to its last reply.
    latencies: Histogram<u64>,
}

impl Outcome {
    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    pub fn latency_micros(&self, percentile: f64) -> f64 {
        self.latencies.value_at_percentile(percentile) as f64 / 1e3
    }

    pub fn longest_millis(&self) -> f64 {
        self.latency_micros(100.0) / 1e3
    }
}

pub struct Generator {
    poll: Poll,
    connections: Vec<Connection>,
    operations: Operations,
}

/// The progress of one run.
struct Run {
    start: Instant,
    until: Until,
    sent: u64,
    batches_out: usize,
    latencies: Histogram<u64>,
}

impl Run {
    /// How many of `wanted` operations may still be sent at time `now`.
    fn allows(&self, wanted: u64, now: Instant) -> u64 {
        match self.until {
            Until::Elapsed(time) if now < self.start + time => wanted,
            Until::Elapsed(_) => 0,
            Until::Sent(total) => wanted.min(total - self.sent),
        }
    }
}

impl Generator {
    /// Spreads the connections evenly over loopback `ports`.
    pub fn connect(ports: &[u16], connections: usize, operations: Operations) -> Result<Self> {
        let poll = Poll::new()?;
        let open = |(index, port): (usize, &u16)| {
            let mut connection = Connection::open(*port).with_context(|| format!("cannot connect to port {port}"))?;
            poll.registry().register(&mut connection.socket, Token(index), Interest::READABLE | Interest::WRITABLE)?;
            Ok(connection)
        };
        let connections = ports.iter().cycle().take(connections).enumerate().map(open).collect::<Result<_>>()?;
        Ok(Self { poll, connections, operations })
    }

    /// Sends load, and waits for the last reply. The first error reply fails the run.
    pub fn run(&mut self, pace: Pace, until: Until) -> Result<Outcome> {
        let latencies = Histogram::new_with_max(u64::MAX, 3)?;
        let mut run = Run { start: Instant::now(), until, sent: 0, batches_out: 0, latencies };
        let mut events = Events::with_capacity(self.connections.len());
        if let Pace::Pipeline(depth) = pace {
            for connection in &mut self.connections {
                connection.queue(&mut self.operations, depth, Instant::now(), &mut run);
                connection.flush()?;
            }
        }
        loop {
            let next_due = match pace {
                Pace::Rate(rate) => self.send_due(rate, &mut run)?,
                Pace::Pipeline(_) => None,
            };
            if let Some(due) = next_due {
                os::wait_readable(&self.poll, due.saturating_duration_since(Instant::now()));
            } else if run.batches_out == 0 {
                return Ok(Outcome { operations: run.sent, elapsed: run.start.elapsed(), latencies: run.latencies });
            }
            match self.poll.poll(&mut events, Some(if next_due.is_some() { Duration::ZERO } else { PATIENCE })) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(next_due.is_some() || !events.is_empty(), "the server stopped answering");
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if event.is_readable() {
                    connection.receive(&mut run)?;
                }
                if let (Pace::Pipeline(depth), true) = (pace, connection.batches.is_empty()) {
                    connection.queue(&mut self.operations, depth, Instant::now(), &mut run);
                }
                connection.flush()?;
            }
        }
    }

    /// Sends the operations that have fallen due, and says when the next one does.
    fn send_due(&mut self, rate: f64, run: &mut Run) -> Result<Option<Instant>> {
        let now = Instant::now();
        let next = loop {
            let due = run.start + Duration::from_secs_f64(run.sent as f64 / rate);
            if run.allows(1, due) == 0 {
                break None;
            } else if due > now {
                break Some(due);
            }
            let turn = run.sent as usize % self.connections.len();
            self.connections[turn].queue(&mut self.operations, 1, due, run);
        };
        self.connections.iter_mut().try_for_each(Connection::flush)?;
        Ok(next)
    }
}

struct Connection {
    socket: TcpStream,
    output: Vec<u8>,
    written: usize,
    input: Box<[u8]>,
    /// The length of an unfinished line at the start of `input`.
    kept: usize,
    counter: ReplyCounter,
    /// When each unanswered batch was sent, and the replies that it still lacks.
    batches: VecDeque<(Instant, usize)>,
}

impl Connection {
    fn open(port: u16) -> Result<Self> {
        let socket = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpStream::from_std(socket),
            output: Vec::new(),
            written: 0,
            input: vec![0; 64 << 10].into(),
            kept: 0,
            counter: ReplyCounter::default(),
            batches: VecDeque::new(),
        })
    }

    fn queue(&mut self, operations: &mut Operations, wanted: u64, now: Instant, run: &mut Run) {
        let count = run.allows(wanted, now);
        if count > 0 {
            (0..count).for_each(|_| operations.write_next(&mut self.output));
            self.batches.push_back((now, count as usize * operations.commands_each));
            run.sent += count;
            run.batches_out += 1;
        }
    }

    fn flush(&mut self) -> Result<()> {
        while self.written < self.output.len() {
            match self.socket.write(&self.output[self.written..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                result => self.written += result?,
            }
        }
        self.output.clear();
        self.written = 0;
        Ok(())
    }

    fn receive(&mut self, run: &mut Run) -> Result<()> {
        loop {
            let filled = match self.socket.read(&mut self.input[self.kept..]) {
                Ok(0) => bail!("the server hung up"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                result => self.kept + result?,
            };
            let (mut replies, used) = self.counter.count(&self.input[..filled])?;
            self.input.copy_within(used..filled, 0);
            self.kept = filled - used;
            while replies > 0 {
                let (sent_at, lacking) = self.batches.front_mut().context("the server sent a reply too many")?;
                let taken = replies.min(*lacking);
                (replies, *lacking) = (replies - taken, *lacking - taken);
                if *lacking == 0 {
                    run.latencies.saturating_record(sent_at.elapsed().as_nanos() as u64);
                    run.batches_out -= 1;
                    self.batches.pop_front();
                }
            }
            // A short read has emptied the socket, which saves asking again.
            if filled < self.input.len() {
                return Ok(());
            }
        }
    }
}
