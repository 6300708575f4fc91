//! Runs jobs in order of arrival, many under one holding of the lock.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;

use smallvec::SmallVec;

use super::job::{Progress, WINDOW};
use super::{Job, News, Peer, receive, threads};
use crate::engine::{Frontend, Signals, State, Transaction, Turn, prefetch};
use crate::protocol::{Args, Outcome, Reply};
use crate::server::Server;

/// A turn ends after this long, so that replies leave and other tasks get the lock.
const TURN_NANOS: u64 = 1_000_000;
/// A replica's applier waits for every reader's turn, so those are shorter.
const SHARED_TURN_NANOS: u64 = 200_000;
/// Or after this much output, which is then sent while it is still in the processor's cache.
const TURN_OUTPUT: usize = 192 * 1024;

pub struct Executor {
    server: Arc<Server>,
    thread: usize,
    queue: VecDeque<Box<Job>>,
    /// So many jobs at the front of the queue have had their keys prefetched.
    prefetched: usize,
    #[expect(clippy::vec_box, reason = "a job travels as a pointer")]
    finished: Vec<Box<Job>>,
}

/// Attends one job. A long script takes the executor away from it.
pub struct Attendant<'a> {
    pub peer: &'a mut Peer,
    pub executor: &'a mut Option<Executor>,
}

impl Frontend for Attendant<'_> {
    fn run(&mut self, index: usize, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
        self.peer.server.handlers[index](self.peer, tx, args, reply)
    }

    fn primary_address(&self) -> Option<String> {
        self.peer.server.replication.primary_address(crate::server::cluster::transport(self.peer))
    }

    fn change_libraries(&mut self, tx: &mut Transaction, change: crate::engine::LibraryChange) {
        crate::server::libraries::change(self.peer, tx, change);
    }

    /// The other jobs go on in a new task, which waits for the lock or answers `BUSY`.
    fn script_runs_long(&mut self) {
        if let Some(executor) = self.executor.take() {
            tokio::spawn(executor.run());
            threads::leave_runtime_to_another();
        }
    }
}

impl Executor {
    pub fn new(server: &Arc<Server>, thread: usize) -> Self {
        Self { server: server.clone(), thread, queue: VecDeque::new(), prefetched: 0, finished: Vec::new() }
    }

    /// Boxed, since it can start itself.
    pub fn run(self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let (server, thread, mut arrivals) = (self.server.clone(), self.thread, Vec::new());
            let (engine, mut this) = (&server.engine, Some(self));
            while let Some(executor) = &mut this {
                executor.send_back();
                receive(&server.net.lanes[thread].executor, &mut arrivals, !executor.queue.is_empty()).await;
                executor.queue.extend(arrivals.drain(..));
                let Some(first) = executor.queue.front() else { continue };
                if first.home.thread != thread {
                    threads::favour_batches(true);
                }
                let turn = engine.turn((engine.reads_may_share() && first.can_share(engine)).then_some(thread)).await;

                let mut in_hand = None;
                let outcome = catch_unwind(AssertUnwindSafe(|| serve(&server, turn, &mut this, &mut in_hand)));
                if let Some(job) = in_hand {
                    // A bug costs one connection.
                    if outcome.is_err() {
                        job.session.client.signal(Signals::KILL);
                    }
                    server.net.lanes[job.home.thread].io_worker.add([News::Returned(job)]);
                }
            }
        })
    }

    /// Each I/O worker is woken once for all its jobs.
    fn send_back(&mut self) {
        while let Some(thread) = self.finished.first().map(|job| job.home.thread) {
            let theirs = self.finished.extract_if(.., |job| job.home.thread == thread);
            self.server.net.lanes[thread].io_worker.add(theirs.map(News::Returned));
        }
    }

    #[inline]
    fn next_job(&mut self, state: Option<&State>) -> Option<Box<Job>> {
        if let (0, Some(state)) = (self.prefetched, state) {
            self.prefetch_lone_requests(state);
        }
        self.prefetched = self.prefetched.saturating_sub(1);
        self.queue.pop_front()
    }

    /// A pipeline prefetches for itself. Lone requests have only each other to overlap their cache misses with.
    fn prefetch_lone_requests(&mut self, state: &State) {
        self.prefetched = self.queue.len().min(WINDOW);
        let jobs = self.queue.range(..self.prefetched);
        jobs.clone().for_each(|job| job.prefetch());
        jobs.clone().for_each(|job| job.prefetch_buffers());
        let (mut args, mut calls) = (SmallVec::<[_; 8 * WINDOW]>::new(), SmallVec::<[_; WINDOW]>::new());
        for job in jobs {
            if let [request] = job.input.requests()
                && let Some(entry) = request.entry(&self.server.engine.table)
            {
                let start = args.len();
                args.extend(job.input.args(request.args.clone()));
                calls.push((job.session.db, entry, start..args.len()));
            }
        }
        prefetch(&state.store, calls.iter().map(|(db, entry, range)| (*db, *entry, &args[range.clone()])));
    }
}

/// Runs jobs for the length of a turn. If the executor is taken away meanwhile, the job in hand is left there.
fn serve(server: &Server, mut turn: Turn, this: &mut Option<Executor>, in_hand: &mut Option<Box<Job>>) {
    let (longest, mut output) = (if let Turn::Shared(_) = turn { SHARED_TURN_NANOS } else { TURN_NANOS }, 0);
    while let Some(job) = this.as_mut().and_then(|executor| executor.next_job(turn.state())) {
        let progress = in_hand.insert(job).run(server, &mut turn, this, longest / 2, TURN_OUTPUT);
        let Some(executor) = this else { return };
        let Some(job) = in_hand.take() else { return };
        let Progress::Ran { turn_nanos } = progress else { return executor.queue.push_front(job) };
        output += job.replies.bytes.len();
        executor.finished.push(job);
        if turn_nanos >= longest || output >= TURN_OUTPUT {
            return;
        }
    }
}
