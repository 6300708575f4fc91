//! Taking the snapshots of full syncs, as few as will do.
//!
//! Replicas that wait together get one, and a later replica joins while the backlog still reaches back to it.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::oneshot;

use super::spool::Spool;
use crate::engine::Exclusive;
use crate::rdb::{self, Dialect, Image};
use crate::replication::backlog::BacklogReader;
use crate::replication::preface::Preface;
use crate::replication::primary::{LinkId, Phase};
use crate::replication::{Profile, Replication, ReplicationId, Standing};

pub struct SharedSnapshot {
    pub id: ReplicationId,
    pub offset: u64,
    pub preface: Vec<u8>,
    /// The RDB file, which may still be growing.
    pub spool: Spool,
    variant: Variant,
}

#[derive(Clone, Copy, PartialEq)]
struct Variant {
    dialect: Dialect,
    libraries_only: bool,
}

/// A snapshot, and the stream from that point.
pub type Share = (Arc<SharedSnapshot>, BacklogReader);
pub type Voucher = oneshot::Receiver<io::Result<Share>>;

#[derive(Default)]
pub struct Snapshots {
    wanted: Vec<(Variant, oneshot::Sender<io::Result<Share>>)>,
    /// Those that are still being sent.
    open: Vec<Weak<SharedSnapshot>>,
}

impl Replication {
    pub(super) fn join_full_sync(
        &self,
        standing: &mut Standing,
        tx: &mut Exclusive,
        profile: &Profile,
        link: LinkId,
    ) -> Voucher {
        let (Standing { primary, snapshots, .. }, (sender, voucher)) = (&mut *standing, oneshot::channel());
        let variant = Variant { dialect: profile.dialect(), libraries_only: profile.introduction.libraries_only };
        // Without the stream and its offsets, as for a backup, an earlier snapshot would be stale.
        let follows = profile.acknowledges && !profile.introduction.snapshot_only;
        let suits = |open: &Arc<SharedSnapshot>| {
            follows && open.variant == variant && primary.may_start_at(profile, open.offset)
        };
        let mut open = snapshots.open.iter().filter_map(Weak::upgrade).filter(suits);
        if let Some(share) = open.find_map(|open| self.backlog.reader(open.offset).map(|reader| (open, reader))) {
            drop(sender.send(Ok(share)));
            return voucher;
        }
        snapshots.wanted.retain(|(_, sender)| !sender.is_closed());
        snapshots.wanted.push((variant, sender));
        primary.enter(link, Phase::Gathering, Instant::now());
        if primary.end_gathering(tx.config(), Instant::now()) || !follows {
            self.take_snapshots(standing, tx);
        }
        voucher
    }

    pub(in crate::replication) async fn serve_gathered(self: Arc<Self>) {
        let mut turn = self.engine.exclusive().await;
        self.take_snapshots(&mut self.standing.lock(), &mut turn.begin());
    }

    fn take_snapshots(&self, standing: &mut Standing, tx: &mut Exclusive) {
        let (Standing { history, snapshots, primary, .. }, offset) = (standing, tx.publish_effects());
        let data = &mut *tx.state;
        let mut taken: Vec<Arc<SharedSnapshot>> = Vec::new();
        for (variant, sender) in snapshots.wanted.drain(..).filter(|(_, sender)| !sender.is_closed()) {
            let snapshot = taken.iter().find(|it| it.variant == variant).cloned().map(Ok).unwrap_or_else(|| {
                let (id, stream_db) = (history.id(), data.effects.stream_db.unwrap_or(0));
                let aux = [
                    ("repl-stream-db", stream_db.to_string()),
                    ("repl-id", id.to_string()),
                    ("repl-offset", offset.to_string()),
                ];
                let image = Image {
                    databases: if variant.libraries_only { Default::default() } else { data.store.snapshot() },
                    libraries: data.catalogue.libraries.sources().map(<[u8]>::to_vec).collect(),
                    aux: aux.map(|(name, value)| (name.into(), value.into())).into(),
                };
                let (spool, preface) =
                    (self.encode(image, variant.dialect)?, Preface::encode(history, &data.catalogue.scripts()));
                taken.push(Arc::new(SharedSnapshot { id, offset, preface, spool, variant }));
                Ok(taken[taken.len() - 1].clone())
            });
            let reader = self.backlog.reader(offset).ok_or_else(super::outflow::replaced);
            let _ = sender.send(snapshot.and_then(|snapshot| Ok((snapshot, reader?))));
        }
        // A replica passes its primary's bytes on unchanged, so its own replicas go by `repl-stream-db`.
        if primary.leads && !taken.is_empty() {
            data.effects.stream_db = None;
        }
        primary.resyncs.snapshots += taken.len() as u64;
        snapshots.open.retain(|open| open.strong_count() > 0);
        snapshots.open.extend(taken.iter().map(Arc::downgrade));
    }

    fn encode(&self, image: Image, dialect: Dialect) -> io::Result<Spool> {
        let (spool, mut writer) = Spool::create_in(&self.engine.config().dir)?;
        std::thread::Builder::new().name("full-sync".into()).spawn(move || {
            let outcome = rdb::write_snapshot(&mut writer, image, dialect);
            writer.finish(outcome.map_err(|error| format!("cannot write the snapshot: {error}")));
        })?;
        Ok(spool)
    }
}
