//! Waiting for a point in the stream: until replicas have it, or until this server has.

use tracing::{info, warn};

use super::role::DEMOTED;
use super::{Replica, Replication, Token, Verdict, until};
use crate::effects::Targets;
use crate::engine::{Conditions, Transaction};
use crate::protocol::{Error, Outcome};

impl Replication {
    pub fn count_replicas(&self, counts: impl Fn(&Replica) -> bool) -> usize {
        self.standing.lock().primary.replicas().iter().filter(|replica| counts(replica)).count()
    }

    pub(super) async fn ask_for_acks(&self, offset: u64) {
        self.standing.lock().primary.ask_for_acks(&self.engine.outbox, offset);
        self.persistence.commit.settle().await;
    }

    /// Asks the replicas to acknowledge `offset`, and waits until that is enough. It fails on a demotion.
    pub async fn until_acknowledged(&self, offset: u64, is_enough: impl Fn() -> bool) -> Outcome {
        if !is_enough() {
            self.ask_for_acks(offset).await;
        }
        let is_demoted = || self.engine.status.has(Conditions::REPLICA);
        until(&self.acks, || if is_demoted() { Some(Err(DEMOTED)) } else { is_enough().then_some(Ok(())) }).await
    }

    /// Gives the replicas up to `shutdown-timeout` to get every write. Stop the writes first.
    pub async fn drain(&self) {
        let offset = self.standing.lock().primary.last_write(self.engine.outbox.offset());
        let is_behind = |it: &Replica| it.profile.acknowledges && it.is_online() && !it.has_applied(offset);
        let all_have_it = || self.count_replicas(is_behind) == 0;
        if all_have_it() || self.engine.status.has(Conditions::REPLICA) {
            return;
        }
        info!("Waiting for replicas to catch up");
        let caught_up = self.until_acknowledged(offset, all_have_it);
        if tokio::time::timeout(self.engine.config().shutdown_timeout, caught_up).await.is_err() {
            warn!("A replica is still behind after shutdown-timeout");
        }
    }

    /// Covers everything that this server has applied.
    pub fn token(&self, tx: &mut Transaction) -> Result<Token, Error> {
        tx.publish_effects();
        let unpublished = tx.state()?.effects.encoded.for_target(Targets::REPLICAS).map(<[u8]>::len).sum::<usize>();
        let standing = &mut *self.standing.lock();
        let published = self.engine.outbox.offset();
        if unpublished == 0 || standing.upstream.is_some() {
            // A failover that loses only heartbeats loses nothing.
            return Ok(standing.history.token(standing.primary.last_write(published)));
        }
        // Inside `MULTI`, after a write. Transactions are applied whole, so any offset within this one covers it.
        let offset = published + unpublished as u64;
        standing.primary.promise(offset);
        Ok(standing.history.token(offset))
    }

    pub fn judge(&self, token: Token) -> Verdict {
        self.standing.lock().history.judge(token, self.engine.outbox.offset())
    }

    /// Waits until the token is applied, or known to be lost.
    pub async fn until_decided(&self, token: Token) {
        until(&self.progress, || (self.judge(token) != Verdict::NotYet).then_some(())).await;
    }
}
