//! Applying the stream of a link that is up.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use moonwake_replica::{Batch, Event};
use tokio::time::{sleep, timeout};

use super::{Break, LONGEST_PAUSE, Link, LinkStage, Task};
use crate::cluster::ShardMember;
use crate::commands::Flags;
use crate::engine::{Conditions, ExclusiveTurn, Session, Transaction, replay};
use crate::replication::{Replication, TICK};

/// After this long without applying, the link counts as down.
const STALL: Duration = Duration::from_millis(500);

impl Task {
    pub(super) async fn apply_stream(
        &self,
        link: &mut Link,
        mut session: Session,
        is_moonwake: bool,
    ) -> Result<Infallible, Break> {
        let Replication { engine, persistence, stock_replicas, .. } = &*self.replication;
        let (mut config, mut durable) = (engine.config_changes(), persistence.commit.durable.subscribe());
        let mut stock_replicas = stock_replicas.subscribe();
        durable.mark_changed();
        stock_replicas.mark_changed();
        let (start, start_offset) = (engine.outbox.position(), engine.outbox.offset());
        let confirms = self.update(|upstream| upstream.is_coordinated)?;
        loop {
            self.until_logged(link).await?;
            let event = tokio::select! {
                biased;
                Ok(()) = durable.changed() => {
                    // A later offset from before this link was another history's.
                    let synced = persistence.commit.synced().filter(|log| log.position > start || log.offset <= start_offset);
                    link.follower().set_durable(synced.map(|log| log.offset));
                    continue;
                }
                Ok(()) = config.changed() => {
                    link.follower().set_timeout(config.borrow_and_update().repl_timeout);
                    continue;
                }
                Ok(()) = stock_replicas.changed(), if is_moonwake => {
                    link.follower().report("feeds", &stock_replicas.borrow_and_update().bits().to_string());
                    continue;
                }
                event = link.next() => event?,
            };
            let Event::Batch(batch) = event else { continue };
            let heard = link.follower().last_heard();
            if let Err(cause) = engine.outbox.check_room(batch.raw().len()) {
                let has_room = async {
                    while engine.outbox.check_room(batch.raw().len()).is_err()
                        || persistence.commit.faults.of_log().is_some()
                    {
                        sleep(LONGEST_PAUSE).await;
                        persistence.commit.faults.until_log_has_none().await;
                    }
                };
                self.held_up(link, &cause.to_string(), has_room).await?;
            }
            let outcome = self.apply(&mut self.turn(link).await?.transaction(&mut session, None), &batch, heard);
            persistence.commit.flush();
            outcome?;
            if confirms {
                link.follower().acknowledge_promptly();
            }
        }
    }

    /// Waits until the log has all that was applied, which an ACK promises, and can take more.
    async fn until_logged(&self, link: &mut Link) -> Result<(), Break> {
        let persistence = &self.replication.persistence;
        let is_logged = link.keep_alive_during(persistence.commit.until_logged()).await;
        let Some(cause) = is_logged.err().or_else(|| persistence.commit.faults.of_log()) else { return Ok(()) };
        let recovery = async {
            while persistence.commit.until_logged().await.is_err() {
                sleep(TICK).await;
            }
            persistence.commit.faults.until_log_has_none().await;
        };
        self.held_up(link, &cause.to_string(), recovery).await
    }

    /// A turn in which the data may change.
    pub(super) async fn turn(&self, link: &mut Link) -> Result<ExclusiveTurn<'_>, Break> {
        let engine = &self.replication.engine;
        loop {
            let turn = self.held_up(link, "a script holds the data", engine.exclusive()).await?;
            if self.dropped.is_cancelled() {
                return Err(Break::Replaced);
            }
            if !engine.status.has(Conditions::WRITES_PAUSED) {
                return Ok(turn);
            }
            drop(turn);
            self.held_up(link, "writes are paused", engine.until_released(Flags::WRITE)).await?;
        }
    }

    /// Waits for `work`, which keeps the stream from being applied, and shows the link as down if that takes long.
    async fn held_up<T>(&self, link: &mut Link, cause: &str, work: impl Future<Output = T>) -> Result<T, Break> {
        let mut work = pin!(work);
        if let Some(done) = work.as_mut().now_or_never() {
            return Ok(done);
        }
        if let Ok(done) = link.keep_alive_during(timeout(STALL, &mut work)).await {
            return Ok(done);
        }
        let stalled = self.update(|upstream| (upstream.stage == LinkStage::Up).then(|| upstream.address.clone()))?;
        if let Some(address) = &stalled {
            self.note_break(address, &format!("its stream cannot be applied for now: {cause}"), LinkStage::Stalled)?;
        }
        let done = link.keep_alive_during(work).await;
        self.update(|upstream| stalled.map(|_| self.note_up(upstream)))?;
        Ok(done)
    }

    fn apply(&self, tx: &mut Transaction, batch: &Batch, heard: Instant) -> Result<(), Break> {
        tx.session.db = tx.state()?.effects.stream_db.unwrap_or(0);
        let outcome = replay(tx, batch, true);
        let standing = &mut *self.standing()?;
        standing.primary.note_obstacles(&mut tx.state_mut()?.catalogue.obstacles, batch.end_offset());
        let upstream = standing.upstream.as_mut().ok_or(Break::Replaced)?;
        upstream.last_heard = heard;
        let announced =
            || batch.transactions().rev().find_map(|transaction| ShardMember::announced_by(transaction.raw()));
        if let Some(members) = tx.config().cluster_enabled.then(announced).flatten() {
            upstream.members = members;
        }
        if let Err(error) = outcome {
            upstream.can_resume = false;
            standing.apply_errors += 1;
            return Err(Break::Data(format!("cannot apply its stream, so a full sync is needed: {error}")));
        }
        let last_write = batch.transactions().rfind(|transaction| transaction.commands().len() > 0);
        let quiet_from = last_write.map_or(batch.start_offset(), |write| write.end_offset());
        standing.primary.note_quiet(quiet_from..batch.end_offset());
        Ok(())
    }
}
