//! Loading a primary's snapshot beside the data that is being served.
//!
//! As it arrives, one thread decodes it and another copies it to the disk. Nothing changes until both have succeeded.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use moonwake_replica::Event;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::follow::{Failure, Link};
use crate::config::Config;
use crate::engine::{Transaction, tracking, unix_millis};
use crate::persistence::{Position, Temporary};
use crate::protocol::Outcome;
use crate::rdb::{self, Reader};
use crate::replication::History;
use crate::scripting::Libraries;
use crate::server::Server;
use crate::server::persistence::Replacement;
use crate::store::{Moment, Store};
use crate::text::parse_integer;

/// Chunks that may wait for either thread: enough for the decoder to go on during an fsync.
const QUEUED_CHUNKS: usize = 256;

pub struct Loaded {
    data: Decoded,
    files: Replacement,
}

struct Decoded {
    store: Store,
    libraries: Libraries,
    stream_db: usize,
}

/// `progress` is told how many bytes have arrived.
pub async fn receive(
    server: &Arc<Server>,
    link: &mut Link,
    progress: impl Fn(u64) -> Result<(), Failure>,
) -> Result<Loaded, Failure> {
    let [(to_decoder, for_decoder), (to_disk, for_disk)] = [(); 2].map(|()| mpsc::channel(QUEUED_CHUNKS));
    let (config, owner) = (server.engine.config(), server.clone());
    let decoder = spawn_blocking(move || decode(Arrivals { chunks: for_decoder, current: Bytes::new() }, &config));
    let copier = spawn_blocking(move || copy_to_disk(for_disk, &owner));
    let mut received = 0;
    progress(received)?;
    loop {
        match link.next().await? {
            Event::SnapshotChunk(chunk) => {
                received += chunk.len() as u64;
                progress(received)?;
                let pass_on = async { to_disk.send(chunk.clone()).await.and(to_decoder.send(chunk).await) };
                // A thread leaves early only to report a fault.
                if link.keep_alive_during(pass_on).await.is_err() {
                    break;
                }
            }
            Event::SnapshotEnd => break,
            _ => {}
        }
    }
    drop((to_decoder, to_disk));
    let finish = async {
        let (file, data) = (copier.await??, decoder.await??);
        anyhow::Ok(Loaded { data, files: server.prepare_replacement(file).await? })
    };
    link.keep_alive_during(finish).await.map_err(|cause| Failure::Data(format!("cannot load its snapshot: {cause:#}")))
}

fn copy_to_disk(mut chunks: mpsc::Receiver<Bytes>, server: &Server) -> io::Result<Temporary> {
    let mut file = server.begin_replacement()?;
    while let Some(chunk) = chunks.blocking_recv() {
        file.write_all(&chunk)?;
    }
    file.sync().map(|()| file)
}

fn decode(mut arrivals: Arrivals, config: &Config) -> anyhow::Result<Decoded> {
    let moment = Moment::loading(unix_millis(), tracking(config));
    let loaded = rdb::read_snapshot(&mut Reader::of_stream(&mut arrivals), config.databases, &moment)?;
    io::copy(&mut arrivals, &mut io::sink())?;
    let stream_db = loaded.aux("repl-stream-db").and_then(parse_integer).map_or(0, |db| db.max(0) as usize);
    if stream_db >= config.databases {
        return Err(rdb::Error::Database(stream_db as u64).into());
    }
    Ok(Decoded { libraries: Libraries::from_sources(&loaded.libraries)?, store: loaded.store, stream_db })
}

impl Loaded {
    /// Swaps the snapshot in, as the state of `history` at `offset`.
    pub fn install(self, server: &Server, tx: &mut Transaction, history: &History, offset: u64) -> Outcome {
        let (Decoded { store, libraries, stream_db }, now) = (self.data, tx.moment().now);
        let state = tx.state_mut()?;
        state.store.replace_data(store, now);
        state.catalogue.libraries = libraries;
        state.effects.stream_db = Some(stream_db);
        self.files.commit(&Position { history: history.to_string().into(), offset, stream_db });
        server.replication.backlog.restart(offset);
        tx.commit();
        Ok(())
    }
}

struct Arrivals {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Arrivals {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.chunks.blocking_recv().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
