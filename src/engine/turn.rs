//! One holding of the keyspace lock, which serves a batch of transactions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::MutexGuard;

use super::lock::{ExclusiveGuard, Guard, SharedGuard};
use super::transaction::Access;
use super::{Caller, Conditions, Engine, Exclusive, Frontend, Session, State, Transaction, Worker};

/// Empty only while a reader has taken its worker out, so that it could leave the seat to another.
pub(super) type Seated = Option<Box<Worker>>;

const SEATED: &str = "every seat has a worker between turns";

/// A turn for clients' commands.
pub enum Turn<'a> {
    Exclusive(ExclusiveTurn<'a>),
    Shared(SharedTurn<'a>),
    /// A script has run for too long. Only the commands that need no data can run.
    Bystander(&'a Engine, Bystander<'a>),
}

pub struct Bystander<'a>(MutexGuard<'a, Worker>);

/// Dropping it hands the committed effects to the outbox.
pub struct ExclusiveTurn<'a> {
    engine: &'a Engine,
    guard: ExclusiveGuard<'a, State, Seated>,
}

pub struct SharedTurn<'a> {
    worker: Seated,
    hold: Hold<'a>,
}

struct Hold<'a> {
    engine: &'a Engine,
    view: StateView<'a>,
}

enum StateView<'a> {
    Live(SharedGuard<'a, State, Seated>),
    /// A slow reader has left its seat to a spare worker, and reads on from this copy.
    Detached(Box<State>),
}

/// Shared access to the state.
pub(super) trait SharedAccess {
    fn state(&self) -> &State;
    /// Carries on against a snapshot, so that replication and other readers need not wait.
    fn detach(&mut self);
}

impl SharedAccess for Hold<'_> {
    fn state(&self) -> &State {
        match &self.view {
            StateView::Live(guard) => guard.state(),
            StateView::Detached(copy) => copy,
        }
    }

    fn detach(&mut self) {
        if let StateView::Live(guard) = &mut self.view
            && let Some(spare) = self.engine.spare_workers.lock().pop()
        {
            *guard.seat() = spare;
            self.view = StateView::Detached(Box::new(guard.state().copy_for_reading()));
        }
    }
}

impl Engine {
    /// Waits for exclusive access, for however long a script keeps it.
    pub async fn exclusive(&self) -> ExclusiveTurn<'_> {
        ExclusiveTurn::new(self, self.lock.exclusive().await)
    }

    /// `reader` is the caller's seat, if the next command can run beside other readers.
    #[inline]
    pub async fn turn(&self, reader: Option<usize>) -> Turn<'_> {
        match (!self.status.is_busy()).then(|| self.lock.try_acquire(reader)).flatten() {
            Some(guard) => Turn::new(self, guard),
            None => Box::pin(self.wait_for_turn(reader)).await,
        }
    }

    async fn wait_for_turn(&self, reader: Option<usize>) -> Turn<'_> {
        tokio::select! {
            biased;
            () = self.status.until_busy() => self.stand_by().await,
            guard = self.lock.acquire(reader) => Turn::new(self, guard),
        }
    }

    /// A turn without the keyspace, whoever has that.
    pub async fn stand_by(&self) -> Turn<'_> {
        let mut worker = self.bystander.lock().await;
        self.start_turn(&mut worker, None);
        Turn::Bystander(self, Bystander(worker))
    }

    /// Takes what an exclusive turn leaves behind.
    #[inline]
    fn collect(&self, state: &mut State) {
        let offset = self.outbox.append(&mut state.effects.encoded);
        self.editions.collect(state, offset);
    }

    #[inline]
    fn start_turn(&self, worker: &mut Worker, state: Option<&State>) {
        if state.is_none_or(|state| !Arc::ptr_eq(&state.config, &worker.config)) {
            worker.configure(self.config());
        }
        self.stats_of(worker).is_used.store(true, Relaxed);
        worker.clock.restart();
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
    fn new(engine: &'a Engine, guard: Guard<'a, State, Seated>) -> Self {
        match guard {
            Guard::Exclusive(guard) => Self::Exclusive(ExclusiveTurn::new(engine, guard)),
            Guard::Shared(mut guard) => {
                let mut worker = guard.seat().take().expect(SEATED);
                engine.start_turn(&mut worker, Some(guard.state()));
                Self::Shared(SharedTurn { worker: Some(worker), hold: Hold { engine, view: StateView::Live(guard) } })
            }
        }
    }

    /// Runs commands for `session`. Without a frontend, the server's own commands are refused.
    #[inline]
    pub fn transaction<'t>(
        &'t mut self,
        session: &'t mut Session,
        frontend: Option<&'t mut dyn Frontend>,
    ) -> Transaction<'t> {
        match self {
            Self::Exclusive(turn) => turn.transaction(session, frontend),
            Self::Shared(SharedTurn { worker, hold }) => {
                Transaction::new(hold.engine, Access::Shared(hold), worker.as_mut().expect(SEATED), session, frontend)
            }
            Self::Bystander(engine, worker) => Transaction::new(engine, Access::None, &mut worker.0, session, frontend),
        }
    }

    /// Hands what has been committed to the outbox, as the end of the turn does.
    #[inline]
    pub fn publish(&mut self) {
        if let Self::Exclusive(turn) = self {
            turn.engine.collect(turn.state_mut());
        }
    }

    /// `None` while a script is busy.
    #[inline]
    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Exclusive(turn) => Some(turn.guard.state()),
            Self::Shared(turn) => Some(turn.hold.state()),
            Self::Bystander(..) => None,
        }
    }
}

impl<'a> ExclusiveTurn<'a> {
    #[inline]
    fn new(engine: &'a Engine, guard: ExclusiveGuard<'a, State, Seated>) -> Self {
        let mut turn = Self { engine, guard };
        let (state, worker) = turn.parts();
        engine.leftovers.clear_away(state);
        engine.start_turn(worker, Some(state));
        state.committed_changes = state.store.change_count();
        turn
    }

    #[inline]
    fn parts(&mut self) -> (&mut State, &mut Worker) {
        let (state, seat) = self.guard.parts();
        (state, seat.as_mut().expect(SEATED))
    }

    #[inline]
    pub fn state_mut(&mut self) -> &mut State {
        self.parts().0
    }

    /// Starts a transaction of the server's own.
    pub fn begin(&mut self) -> Exclusive<'_> {
        let (engine, (state, worker)) = (self.engine, self.parts());
        worker.freeze(Caller::Client);
        worker.moment.touches = true;
        Exclusive { engine, state, worker, caller: Caller::Client }
    }

    /// As [`Turn::transaction`].
    #[inline]
    pub fn transaction<'t>(
        &'t mut self,
        session: &'t mut Session,
        frontend: Option<&'t mut dyn Frontend>,
    ) -> Transaction<'t> {
        let (engine, (state, worker)) = (self.engine, self.parts());
        Transaction::new(engine, Access::Exclusive(state), worker, session, frontend)
    }
}

impl Drop for ExclusiveTurn<'_> {
    #[inline]
    fn drop(&mut self) {
        let (engine, (state, worker)) = (self.engine, self.parts());
        // A bug that strikes before any write costs one connection. After one, only a restart from the log is safe.
        if std::thread::panicking() && state.is_half_written() {
            std::process::abort();
        }
        engine.collect(state);
        let stats = engine.stats_of(worker);
        stats.absorb(&worker.notes);
        stats.exclusive_nanos.add(worker.clock.read());
    }
}

impl Drop for SharedTurn<'_> {
    #[inline]
    fn drop(&mut self) {
        let Hold { engine, view } = &mut self.hold;
        if let Some(worker) = &mut self.worker {
            let stats = engine.stats_of(worker);
            stats.absorb(&worker.notes);
            stats.shared_nanos.add(worker.clock.read());
        }
        match view {
            StateView::Live(guard) => *guard.seat() = self.worker.take(),
            StateView::Detached(_) => engine.spare_workers.lock().push(self.worker.take()),
        }
    }
}
