//! Checks the hand-over between threads with loom. A lost wake-up shows as a deadlock.

#[path = "../src/server/net/inbox.rs"]
mod inbox;

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;

use inbox::{Doorbell, Inbox};
use loom::future::block_on;
use loom::sync::atomic::{AtomicBool, AtomicUsize};
use loom::sync::{Arc, MutexGuard};
use loom::thread;

/// Loom's, with the interface of the server's.
struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// `LOOM_MAX_PREEMPTIONS` sets a deeper search.
fn check(scenario: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.check(scenario);
}

/// As the server's tasks do it.
fn receive<T>(inbox: &Inbox<T>) -> Vec<T> {
    let mut items = Vec::new();
    match inbox.is_empty() {
        true => block_on(poll_fn(|cx| inbox.poll_take(cx, &mut items))),
        false => inbox.take(&mut items),
    }
    items
}

#[test]
fn every_job_comes_back_to_its_worker_once_and_in_order() {
    check(|| {
        let (executor, workers) = (Arc::new(Inbox::default()), Arc::new([Inbox::default(), Inbox::default()]));
        let threads = [0, 1].map(|worker| {
            let (executor, workers) = (executor.clone(), workers.clone());
            thread::spawn(move || {
                let jobs = 0..=worker;
                jobs.clone().for_each(|job| executor.add([(worker, job)]));
                let mut returned = Vec::new();
                while returned.len() <= worker {
                    returned.extend(receive(&workers[worker]));
                }
                assert_eq!(returned, Vec::from_iter(jobs));
            })
        });
        let mut served = 0;
        while served < 3 {
            for (worker, job) in receive(&executor) {
                workers[worker].add([job]);
                served += 1;
            }
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(executor.is_empty() && !executor.is_idle());
    });
}

#[test]
fn a_connection_is_announced_once_at_a_time_and_misses_nothing() {
    check(|| {
        let shared = Arc::new((Inbox::default(), Doorbell::default(), AtomicUsize::new(0)));
        for _ in 0..2 {
            let shared = shared.clone();
            thread::spawn(move || {
                let (inbox, doorbell, mail) = &*shared;
                mail.fetch_add(1, Relaxed);
                if doorbell.ring() {
                    inbox.add([()]);
                }
            });
        }
        let ((inbox, doorbell, mail), mut seen) = (&*shared, 0);
        while seen < 2 {
            assert_eq!(receive(inbox).len(), 1);
            doorbell.answer();
            seen = mail.load(Relaxed);
        }
    });
}
