//! One holding of the keyspace lock, which serves a batch of transactions.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::clock::TurnClock;
use super::lock::Guard;
use super::{Access, Conditions, Engine, Host, Session, State, Transaction, Worker};

/// A turn takes the worker out of its seat, and puts it back at the end.
pub(super) type Seated = Option<Box<Worker>>;

/// Dropping it hands the committed effects to the outbox.
pub struct Turn<'a> {
    worker: Seated,
    hold: Hold<'a>,
}

struct Hold<'a> {
    engine: &'a Engine,
    seat: Seat<'a>,
}

enum Seat<'a> {
    Held(Guard<'a, State, Seated>),
    /// A slow reader has left its seat to a spare worker, and reads on from this copy.
    Detached(Box<State>),
    /// A script has run for too long. Only the commands that need no data can run.
    Bystander(MutexGuard<'a, Seated>),
}

/// Shared access to the state.
pub trait Reader {
    fn state(&self) -> Option<&State>;
    /// Carries on against a snapshot, so that replication and other readers need not wait.
    fn detach(&mut self);
}

impl Reader for Hold<'_> {
    fn state(&self) -> Option<&State> {
        match &self.seat {
            Seat::Held(guard) => Some(guard.state()),
            Seat::Detached(copy) => Some(copy),
            Seat::Bystander(_) => None,
        }
    }

    fn detach(&mut self) {
        if let Seat::Held(guard) = &mut self.seat
            && let Some(spare) = self.engine.spare_workers.lock().pop()
        {
            *guard.seat() = spare;
            self.seat = Seat::Detached(Box::new(guard.state().copy_for_reading()));
        }
    }
}

impl Engine {
    /// Waits for exclusive access, for however long a script keeps it.
    pub async fn exclusive(&self) -> Turn<'_> {
        Turn::new(self, Seat::Held(self.lock.acquire(None).await))
    }

    /// A turn for a client's commands. `reader` is its worker, if the next command can run beside other readers.
    #[inline]
    pub async fn turn(&self, reader: Option<usize>) -> Turn<'_> {
        match (!self.status.is_busy()).then(|| self.lock.try_acquire(reader)).flatten() {
            Some(guard) => Turn::new(self, Seat::Held(guard)),
            None => Turn::new(self, Box::pin(self.wait_for_seat(reader)).await),
        }
    }

    async fn wait_for_seat(&self, reader: Option<usize>) -> Seat<'_> {
        tokio::select! {
            biased;
            () = self.status.until_busy() => Seat::Bystander(self.bystander.lock().await),
            guard = self.lock.acquire(reader) => Seat::Held(guard),
        }
    }

    /// Whether readers run side by side just now. The lock itself stays parallel for a moment after a promotion.
    #[inline]
    pub fn reads_may_share(&self) -> bool {
        self.lock.is_parallel() && self.status.has(Conditions::REPLICA)
    }

    /// Lets readers run side by side exactly while this is a read-only replica.
    pub async fn follow_role(&self) {
        let parallel = self.status.has(Conditions::REPLICA) && self.config.borrow().replica_read_only;
        if parallel != self.lock.is_parallel() {
            self.lock.set_parallel(parallel).await;
        }
    }
}

impl<'a> Turn<'a> {
    #[inline]
    fn new(engine: &'a Engine, mut seat: Seat<'a>) -> Self {
        Self { worker: seat.place().and_then(Option::take), hold: Hold { engine, seat } }
    }

    /// Runs commands for `session`. Without a host, the server's own commands are refused.
    #[inline]
    pub fn transaction<'t>(&'t mut self, session: &'t mut Session, host: Option<&'t mut dyn Host>) -> Transaction<'t> {
        let engine = self.hold.engine;
        let worker = self.worker.as_mut().expect("every seat has a worker between turns");
        let mut access = self.hold.access();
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
    #[inline]
    pub fn state_mut(&mut self) -> Option<&mut State> {
        self.hold.seat.state_mut()
    }
}

impl Hold<'_> {
    #[inline]
    fn access(&mut self) -> Access<'_> {
        if self.seat.state_mut().is_some() {
            self.seat.state_mut().map_or(Access::None, Access::Exclusive)
        } else if let Seat::Bystander(_) = self.seat {
            Access::None
        } else {
            Access::Shared(self)
        }
    }
}

impl Seat<'_> {
    #[inline]
    fn state_mut(&mut self) -> Option<&mut State> {
        if let Self::Held(guard) = self { guard.state_mut() } else { None }
    }

    /// Where the worker belongs between turns.
    #[inline]
    fn place(&mut self) -> Option<&mut Seated> {
        match self {
            Self::Held(guard) => Some(guard.seat()),
            Self::Bystander(guard) => Some(guard),
            Self::Detached(_) => None,
        }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        let Hold { engine, seat } = &mut self.hold;
        if let Some(state) = seat.state_mut() {
            engine.outbox.collect(state);
        }
        if let Some(worker) = &self.worker {
            engine.stats[worker.index].absorb(&worker.notes);
        }
        match seat.place() {
            Some(place) => *place = self.worker.take(),
            None => engine.spare_workers.lock().push(self.worker.take()),
        }
    }
}
