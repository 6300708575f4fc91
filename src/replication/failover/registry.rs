//! The shard's keys in etcd: reading them, swapping the record, and keeping this server's report there.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::machine::{FullRecord, FullReport, Reading, RecordSwap};
use super::{DriverEvent, Failover};
use crate::cluster::coordinator::{decode, encode};
use crate::cluster::etcd::{self, Condition, Etcd, EtcdWrite, Lease, LogPosition};
use crate::replication::Replication;

/// A report outlives its server by so long. No decision about safety or speed rests on it.
const REPORT_LIFE: Duration = Duration::from_secs(6);
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const LEAST_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    #[serde(flatten)]
    record: FullRecord,
    written_in: Option<EtcdMark>,
}

/// Tells an etcd from one that was restored from its backup.
///
/// A Raft entry makes at most one revision, so the surplus of entries over revisions never falls. A restore keeps the
/// revision and starts the log anew, which makes it fall.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct EtcdMark {
    cluster: u64,
    surplus: i64,
}

impl EtcdMark {
    /// It errs high if the revision was read first, and low if the position was.
    fn of(position: LogPosition, revision: i64) -> Self {
        Self { cluster: position.cluster, surplus: position.index - revision }
    }
}

struct Registry {
    etcd: Etcd,
    prefix: String,
    record_key: String,
    /// From the latest reading.
    value: Option<Vec<u8>>,
    position: Option<LogPosition>,
    revision: i64,
    /// The value that etcd had when its revision was seen to have gone back.
    rolled_back: Option<Vec<u8>>,
}

impl Failover {
    fn etcd(&self) -> Etcd {
        self.coordinator.etcd.with_timeout((self.timeout / 2).max(LEAST_TIMEOUT))
    }
}

/// Answers each order with a reading.
pub async fn serve(replication: Arc<Replication>, mut orders: mpsc::Receiver<Option<Box<RecordSwap>>>) {
    let (failover, shard) = (replication.coordinated(), &replication.engine.config().shard);
    let (prefix, record_key) = (failover.coordinator.shard_prefix(shard), failover.coordinator.record_key(shard));
    let mut registry = Registry {
        etcd: failover.etcd(),
        prefix,
        record_key,
        value: None,
        position: None,
        revision: 0,
        rolled_back: None,
    };
    while let Some(swap) = orders.recv().await {
        failover.send(DriverEvent::Read(registry.swap(swap).await.map_err(|error| error.to_string()))).await;
    }
}

impl Registry {
    async fn read(&mut self) -> anyhow::Result<Reading> {
        let (listing, position) = self.etcd.list_with_position(&self.prefix).await?;
        let (records, others): (Vec<_>, _) = listing.entries.into_iter().partition(|it| it.key == self.record_key);
        (self.value, self.position) = (records.into_iter().next().map(|entry| entry.value), position);
        if listing.revision < std::mem::replace(&mut self.revision, listing.revision) {
            self.rolled_back.clone_from(&self.value);
        }
        let stored: Option<StoredRecord> = self.value.as_deref().map(decode).transpose()?;
        let marks =
            stored.as_ref().and_then(|it| it.written_in).zip(position.map(|it| EtcdMark::of(it, listing.revision)));
        let is_restored = marks.is_some_and(|(then, now)| now.cluster != then.cluster || now.surplus < then.surplus)
            || self.value.is_some() && self.value == self.rolled_back;
        let reports = others.iter().filter(|entry| entry.key[self.prefix.len()..].starts_with("nodes/"));
        let reports = reports.map(|entry| decode(&entry.value)).collect::<Result<_, _>>()?;
        Ok(Reading { record: stored.map(|stored| stored.record), is_restored, reports })
    }

    async fn swap(&mut self, swap: Option<Box<RecordSwap>>) -> anyhow::Result<Reading> {
        let reading = self.read().await?;
        let Some(swap) = swap.filter(|it| (&it.old, it.is_restored) == (&reading.record, reading.is_restored)) else {
            return Ok(reading);
        };
        let revision = self.etcd.list(&self.record_key).await?.revision;
        let written_in = self.position.map(|position| EtcdMark::of(position, revision));
        let (key, new) = (&self.record_key, encode(&StoredRecord { record: swap.new, written_in }));
        self.etcd.transact(&[Condition::unchanged(key, self.value.as_deref())], &[EtcdWrite::Put(key, &new)]).await?;
        self.read().await
    }
}

/// Writes the report whenever it is marked as changed, and takes it out when the server stops.
pub async fn keep_report(replication: Arc<Replication>, mut reports: watch::Receiver<Option<FullReport>>) {
    let (failover, config) = (replication.coordinated(), replication.engine.config());
    let key = failover.coordinator.node_key(&config.shard, &replication.surroundings.node_id);
    let (etcd, mut lease) = (failover.etcd(), None);
    let keep = async {
        loop {
            let is_changed = tokio::time::timeout(RENEWAL_PERIOD, reports.changed()).await.is_ok();
            let Some(report) = reports.borrow_and_update().as_ref().map(encode) else { continue };
            if refresh(&etcd, &mut lease, &key, &report, is_changed).await.is_err() {
                reports.mark_changed();
                sleep(RETRY_PAUSE).await;
            }
        }
    };
    failover.stopping.run_until_cancelled(keep).await;
    if let Some(lease) = lease {
        let _ = etcd.revoke(lease).await;
    }
    failover.stopped.cancel();
}

async fn refresh(
    etcd: &Etcd,
    lease: &mut Option<Lease>,
    key: &str,
    report: &[u8],
    is_changed: bool,
) -> etcd::Result<()> {
    let lease = match *lease {
        Some(living) if etcd.renew(living).await? => {
            if is_changed {
                living
            } else {
                return Ok(());
            }
        }
        _ => *lease.insert(etcd.grant(REPORT_LIFE).await?),
    };
    etcd.transact(&[], &[EtcdWrite::PutLeased(key, report, lease)]).await.map(drop)
}

/// Tells the driver whenever the shard's keys may have changed.
pub async fn relay_changes(replication: Arc<Replication>) {
    let (failover, config) = (replication.coordinated(), replication.engine.config());
    let (mut views, mut seen) = (failover.coordinator.views(), None);
    loop {
        let view = views.borrow_and_update().clone();
        let own = Some((view.shards.get(&config.shard).cloned(), view.reloads, view.etcd_error.is_some()));
        if std::mem::replace(&mut seen, own) != seen {
            failover.send(DriverEvent::EtcdChanged).await;
        }
        // The sender is in `failover`.
        let _ = views.changed().await;
    }
}
