//! The keyspace lock.
//!
//! Each worker has a seat of its own. While the lock is parallel, as on a replica, any seat gives shared access and all
//! of them together give exclusive access, so readers never write to a common cache line. Otherwise the first seat
//! alone gives exclusive access, and more workers cost nothing.
//!
//! The seats are asynchronous and fair: waiting never blocks a thread, and readers cannot starve a writer.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use tokio::sync::{Mutex, MutexGuard};

pub struct Lock<S, W> {
    state: UnsafeCell<S>,
    seats: Box<[CachePadded<Mutex<W>>]>,
    /// Changes only while every seat is held.
    parallel: AtomicBool,
}

// SAFETY: the seats order all access to the state, as a read-write lock would.
unsafe impl<S: Send + Sync, W: Send> Sync for Lock<S, W> {}

pub enum Guard<'a, S, W> {
    Exclusive(ExclusiveGuard<'a, S, W>),
    Shared(SharedGuard<'a, S, W>),
}

pub struct ExclusiveGuard<'a, S, W> {
    lock: &'a Lock<S, W>,
    first_seat: MutexGuard<'a, W>,
    _other_seats: Vec<MutexGuard<'a, W>>,
}

pub struct SharedGuard<'a, S, W> {
    lock: &'a Lock<S, W>,
    seat: MutexGuard<'a, W>,
}

impl<S, W> Lock<S, W> {
    pub fn new(state: S, workers: impl Iterator<Item = W>) -> Self {
        let seats = workers.map(|worker| Mutex::new(worker).into()).collect();
        Self { state: state.into(), seats, parallel: false.into() }
    }

    #[inline]
    pub fn is_parallel(&self) -> bool {
        self.parallel.load(Ordering::Relaxed)
    }

    pub fn seat_count(&self) -> usize {
        self.seats.len()
    }

    /// Shared access from `reader`'s seat if there is one and the lock is parallel; otherwise exclusive access.
    #[inline]
    pub fn try_acquire(&self, reader: Option<usize>) -> Option<Guard<'_, S, W>> {
        let index = reader.filter(|_| self.is_parallel()).unwrap_or(0);
        let seat = self.seats[index].try_lock().ok()?;
        match self.is_parallel() {
            true if reader.is_some() => Some(Guard::Shared(SharedGuard { lock: self, seat })),
            false if index == 0 => {
                Some(Guard::Exclusive(ExclusiveGuard { lock: self, first_seat: seat, _other_seats: Vec::new() }))
            }
            _ => None,
        }
    }

    pub async fn acquire(&self, reader: Option<usize>) -> Guard<'_, S, W> {
        if let Some(index) = reader.filter(|_| self.is_parallel()) {
            let seat = self.seats[index].lock().await;
            if self.is_parallel() {
                return Guard::Shared(SharedGuard { lock: self, seat });
            }
        }
        Guard::Exclusive(self.exclusive().await)
    }

    pub async fn exclusive(&self) -> ExclusiveGuard<'_, S, W> {
        let first_seat = self.seats[0].lock().await;
        let others = if self.is_parallel() { self.other_seats().await } else { Vec::new() };
        ExclusiveGuard { lock: self, first_seat, _other_seats: others }
    }

    pub async fn set_parallel(&self, parallel: bool) {
        let _first = self.seats[0].lock().await;
        let _others = self.other_seats().await;
        self.parallel.store(parallel, Ordering::Relaxed);
    }

    /// The seats that nobody holds, each for as long as its guard lasts. They give no access to the state.
    pub fn idle_seats(&self) -> impl Iterator<Item = MutexGuard<'_, W>> {
        self.seats.iter().filter_map(|seat| seat.try_lock().ok())
    }

    async fn other_seats(&self) -> Vec<MutexGuard<'_, W>> {
        let mut others = Vec::with_capacity(self.seats.len() - 1);
        for seat in &self.seats[1..] {
            others.push(seat.lock().await);
        }
        others
    }
}

impl<S, W> SharedGuard<'_, S, W> {
    #[inline]
    pub fn seat(&mut self) -> &mut W {
        &mut self.seat
    }

    #[inline]
    pub fn state(&self) -> &S {
        // SAFETY: it saw the lock parallel while holding a seat, which keeps it parallel and so keeps exclusive guards
        // out.
        unsafe { &*self.lock.state.get() }
    }
}

impl<S, W> ExclusiveGuard<'_, S, W> {
    #[inline]
    pub fn state(&self) -> &S {
        // SAFETY: as in `parts`.
        unsafe { &*self.lock.state.get() }
    }

    #[inline]
    pub fn parts(&mut self) -> (&mut S, &mut W) {
        // SAFETY: it holds the first seat, and the others too if readers may be using them.
        (unsafe { &mut *self.lock.state.get() }, &mut self.first_seat)
    }
}
