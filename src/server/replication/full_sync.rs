//! Taking the snapshots of full syncs, as few as will do.
//!
//! Replicas that wait together get one, and a later replica joins while the backlog still reaches back to it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::oneshot;

use super::replica::{Attachment, Replica};
use super::{State, TICK, attach};
use crate::engine::{Session, Transaction};
use crate::protocol::{Error, Outcome};
use crate::rdb::{self, Dialect, Image};
use crate::replication::{Reader, ReplicationId, Spool};
use crate::server::Server;

pub struct Snapshot {
    pub id: ReplicationId,
    pub offset: u64,
    pub preface: Vec<u8>,
    /// The RDB file, which may still be growing.
    pub spool: Spool,
    format: Format,
}

#[derive(Clone, Copy, PartialEq)]
struct Format {
    dialect: Dialect,
    libraries_only: bool,
}

impl Format {
    fn of(replica: &Replica) -> Self {
        Self { dialect: replica.introduction.dialect(), libraries_only: replica.introduction.libraries_only }
    }
}

/// A snapshot, and the stream from that point.
pub type Share = (Arc<Snapshot>, Reader);
pub type Ticket = oneshot::Receiver<io::Result<Share>>;

#[derive(Default)]
pub struct Queue {
    waiting: Vec<(Format, oneshot::Sender<io::Result<Share>>)>,
    /// Those that are still being sent.
    open: Vec<Weak<Snapshot>>,
}

pub fn join(attachment: &Attachment, tx: &mut Transaction) -> Result<Ticket, Error> {
    let Attachment { server, replica } = attachment;
    let ((sender, ticket), format) = (oneshot::channel(), Format::of(replica));
    let mut state = server.replication.state.lock();
    // Without the stream and its offsets, as for a backup, an earlier snapshot would be stale.
    let follows = replica.acknowledges && !replica.introduction.snapshot_only;
    let mut open =
        state.full_syncs.open.iter().filter_map(Weak::upgrade).filter(|open| follows && open.format == format);
    match open.find_map(|open| server.replication.backlog.reader(open.offset).map(|reader| (open, reader))) {
        Some(share) => drop(sender.send(Ok(share))),
        None => {
            state.full_syncs.waiting.push((format, sender));
            if !follows || is_complete(&mut state, server, Instant::now()) {
                take_snapshots(server, &mut state, tx)?;
            } else if state.full_syncs.waiting.len() == 1 {
                tokio::spawn(gather(server.clone()));
            }
        }
    }
    Ok(ticket)
}

/// Whether there is no more reason to wait for other replicas.
fn is_complete(state: &mut State, server: &Server, since: Instant) -> bool {
    let (config, waiting) = (server.engine.config(), &mut state.full_syncs.waiting);
    waiting.retain(|(_, sender)| !sender.is_closed());
    waiting.is_empty()
        || since.elapsed() >= config.repl_diskless_sync_delay
        || (1..=waiting.len()).contains(&config.repl_diskless_sync_max_replicas)
}

async fn gather(server: Arc<Server>) -> Outcome {
    let since = Instant::now();
    while !is_complete(&mut server.replication.state.lock(), &server, since) {
        tokio::time::sleep(TICK).await;
    }
    let (mut turn, mut session) = (server.engine.exclusive().await, Session::default());
    take_snapshots(&server, &mut server.replication.state.lock(), &mut turn.transaction(&mut session, None))
}

fn take_snapshots(server: &Server, state: &mut State, tx: &mut Transaction) -> Outcome {
    state.full_syncs.open.retain(|open| open.strong_count() > 0);
    let (offset, is_primary) = (tx.publish_effects(), state.upstream.is_none());
    let data = tx.state_mut()?;
    let mut taken: Vec<Arc<Snapshot>> = Vec::new();
    for (format, sender) in std::mem::take(&mut state.full_syncs.waiting) {
        let snapshot = taken.iter().find(|snapshot| snapshot.format == format).cloned().map(Ok).unwrap_or_else(|| {
            let (id, stream_db) = (state.history.id(), data.effects.stream_db.unwrap_or(0));
            let aux = [
                ("repl-stream-db", stream_db.to_string()),
                ("repl-id", id.to_string()),
                ("repl-offset", offset.to_string()),
            ];
            let image = Image {
                databases: if format.libraries_only { Vec::new() } else { data.store.snapshot() },
                libraries: data.catalogue.libraries.sources().map(<[u8]>::to_vec).collect(),
                aux: aux.map(|(name, value)| (name.into(), value.into())).into(),
            };
            let spool = encode(server, image, format.dialect)?;
            taken.push(Arc::new(Snapshot {
                id,
                offset,
                preface: attach::preface(state, &data.catalogue),
                spool,
                format,
            }));
            Ok(taken[taken.len() - 1].clone())
        });
        let reader =
            server.replication.backlog.reader(offset).ok_or_else(|| io::Error::other("the stream was replaced"));
        let _ = sender.send(snapshot.and_then(|snapshot| Ok((snapshot, reader?))));
    }
    // A replica passes its primary's bytes on unchanged, so its own replicas go by `repl-stream-db`.
    if is_primary && !taken.is_empty() {
        data.effects.stream_db = None;
    }
    state.full_syncs.open.extend(taken.iter().map(Arc::downgrade));
    Ok(())
}

fn encode(server: &Server, image: Image, dialect: Dialect) -> io::Result<Spool> {
    let (spool, mut writer) = Spool::create_in(&server.engine.config().dir)?;
    std::thread::Builder::new().name("full-sync".into()).spawn(move || {
        let outcome = rdb::write_snapshot(&mut writer, image, dialect);
        writer.finish(outcome.map_err(|error| format!("cannot write the snapshot: {error}")));
    })?;
    server.replication.stats.snapshots.fetch_add(1, Relaxed);
    Ok(spool)
}
