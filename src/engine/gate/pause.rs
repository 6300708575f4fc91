//! Holding clients' commands back. A held command stays in its connection's input, and is tried again afterwards.

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::commands::Flags;
use crate::engine::{Conditions, Engine, ExclusiveTurn};

/// Each has a pause of its own, which the others cannot end.
#[derive(Clone, Copy)]
pub enum PauseCause {
    Client,
    Failover,
    Migration,
    Shutdown,
}

#[derive(Clone, Copy)]
pub struct Pause {
    /// Holds every command, not only those that may write.
    pub all: bool,
    pub until: Option<Instant>,
}

pub type Pauses = watch::Sender<[Option<Pause>; PauseCause::Shutdown as usize + 1]>;

impl Engine {
    /// Never shortens or weakens the same cause's earlier pause. To be sure that no write follows, hold a turn.
    pub fn pause(&self, cause: PauseCause, new: Pause) {
        self.change_pauses(|pauses| {
            let old = pauses[cause as usize].unwrap_or(new);
            let until = old.until.zip(new.until).map(|(old, new)| old.max(new));
            pauses[cause as usize] = Some(Pause { all: old.all || new.all, until });
        });
    }

    pub fn unpause(&self, cause: PauseCause) {
        self.change_pauses(|pauses| pauses[cause as usize] = None);
    }

    fn change_pauses(&self, change: impl FnOnce(&mut [Option<Pause>])) {
        self.pauses.send_modify(|pauses| {
            change(pauses);
            self.status.set(Conditions::WRITES_PAUSED, pauses.iter().any(Option::is_some));
        });
    }

    /// Whether a command with these flags has to wait.
    pub(super) fn holds_back(&self, flags: Flags) -> bool {
        holds_back(&*self.pauses.borrow(), flags)
    }

    pub fn until_released(&self, flags: Flags) -> impl Future<Output = ()> + use<> {
        let mut pauses = self.pauses.subscribe();
        async move { drop(pauses.wait_for(|pauses| !holds_back(pauses, flags)).await) }
    }

    /// A turn in which the server may write of its own accord. Whoever has paused writes counts on there being none.
    pub async fn exclusive_unless_paused(&self) -> ExclusiveTurn<'_> {
        loop {
            let turn = self.exclusive().await;
            if !self.status.has(Conditions::WRITES_PAUSED) {
                return turn;
            }
            drop(turn);
            self.until_released(Flags::WRITE).await;
        }
    }

    /// Runs for ever.
    pub async fn end_pauses_on_time(&self) {
        let mut changes = self.pauses.subscribe();
        loop {
            let next = changes.borrow_and_update().iter().flatten().filter_map(|pause| pause.until).min();
            let Some(next) = next else {
                let _ = changes.changed().await;
                continue;
            };
            if timeout_at(next, changes.changed()).await.is_err() {
                let is_over = |pause: &mut Pause| pause.until.is_some_and(|until| until <= next);
                self.change_pauses(|pauses| pauses.iter_mut().for_each(|pause| _ = pause.take_if(is_over)));
            }
        }
    }
}

fn holds_back(pauses: &[Option<Pause>], flags: Flags) -> bool {
    pauses.iter().flatten().any(|pause| pause.all || flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE))
}
