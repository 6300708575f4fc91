//! One holding of the keyspace lock, which serves a batch of transactions.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::clock::TurnClock;
use super::lock::{Borrowed, Guard};
use super::{Access, Conditions, Engine, Host, Session, State, Transaction, Worker};

/// Dropping it hands the committed effects to the outbox.
pub struct Turn<'a> {
    engine: &'a Engine,
    seat: Seat<'a>,
}

enum Seat<'a> {
    Held(Guard<'a, State, Worker>),
    /// A script has held the lock for too long. Only the commands that need no data can run.
    Bystander(MutexGuard<'a, Worker>),
}

impl Engine {
    /// Waits for exclusive access, for however long a script keeps it.
    pub async fn exclusive(&self) -> Turn<'_> {
        Turn { engine: self, seat: Seat::Held(self.lock.acquire(None).await) }
    }

    /// A turn for a client's commands. `reader` is its worker, if the next command can run beside other readers.
    #[inline]
    pub async fn turn(&self, reader: Option<usize>) -> Turn<'_> {
        let seat = match self.lock.try_acquire(reader) {
            Some(guard) => Seat::Held(guard),
            None => Box::pin(self.wait_for_seat(reader)).await,
        };
        Turn { engine: self, seat }
    }

    async fn wait_for_seat(&self, reader: Option<usize>) -> Seat<'_> {
        tokio::select! {
            biased;
            guard = self.lock.acquire(reader) => Seat::Held(guard),
            () = self.status.until_busy() => Seat::Bystander(self.bystander.lock().await),
        }
    }

    /// Whether asking for a reader's turn is worth it. The lock stays parallel for a moment after a promotion.
    #[inline]
    pub fn reads_may_share(&self) -> bool {
        self.lock.is_parallel() && self.status.has(Conditions::REPLICA)
    }

    /// Readers run side by side on a read-only replica that has several workers.
    pub fn reads_in_parallel(&self) -> bool {
        let config = self.config.borrow();
        self.status.has(Conditions::REPLICA) && config.replica_read_only && self.lock.seats() > 1
    }

    /// Brings the lock into line with [`Engine::reads_in_parallel`].
    pub async fn follow_role(&self) {
        let parallel = self.reads_in_parallel();
        if parallel != self.lock.is_parallel() {
            self.lock.set_parallel(parallel).await;
        }
    }
}

impl Turn<'_> {
    /// Runs commands for `session`. Without a host, the server's own commands are refused.
    #[inline]
    pub fn transaction<'t>(&'t mut self, session: &'t mut Session, host: Option<&'t mut dyn Host>) -> Transaction<'t> {
        let engine = self.engine;
        let (mut access, worker) = self.parts();
        if let Access::Exclusive(state) = &mut access {
            engine.leftovers.clear_away(state);
        }
        match access.state() {
            Some(state) if Arc::ptr_eq(&state.config, &worker.config) => {}
            _ => worker.config = engine.config(),
        }
        Transaction::new(engine, access, worker, session, host, TurnClock::start(&engine.timer))
    }

    /// `None` unless the turn is exclusive.
    pub fn state_mut(&mut self) -> Option<&mut State> {
        match self.parts().0 {
            Access::Exclusive(state) => Some(state),
            _ => None,
        }
    }

    #[inline]
    fn parts(&mut self) -> (Access<'_>, &mut Worker) {
        match &mut self.seat {
            Seat::Bystander(worker) => (Access::None, worker),
            Seat::Held(guard) => match guard.parts() {
                (Borrowed::Exclusive(state), worker) => (Access::Exclusive(state), worker),
                (Borrowed::Shared(state), worker) => (Access::Shared(state), worker),
            },
        }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        let engine = self.engine;
        let (access, worker) = self.parts();
        engine.stats[worker.index].absorb(&worker.notes);
        if let Access::Exclusive(state) = access {
            engine.outbox.collect(state);
        }
    }
}
