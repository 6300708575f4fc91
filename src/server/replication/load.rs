//! Loading a primary's snapshot beside the data that is being served, on a thread of its own, as it arrives.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use moonwake_replica::Event;
use tokio::sync::mpsc;

use super::follow::{Failure, Link};
use crate::config::Config;
use crate::engine::{Transaction, tracking, unix_millis};
use crate::protocol::Outcome;
use crate::rdb::{self, Reader};
use crate::scripting::Libraries;
use crate::server::Server;
use crate::store::{Moment, Store};
use crate::text::parse_integer;

/// Chunks that may wait for the loading thread.
const QUEUED_CHUNKS: usize = 32;

pub struct Loaded {
    store: Store,
    libraries: Libraries,
    stream_db: usize,
}

/// `progress` is told how many bytes have arrived.
pub async fn receive(
    server: &Server,
    link: &mut Link,
    progress: impl Fn(u64) -> Result<(), Failure>,
) -> Result<Loaded, Failure> {
    let (config, (sender, chunks)) = (server.engine.config(), mpsc::channel(QUEUED_CHUNKS));
    let loader = tokio::task::spawn_blocking(move || decode(Arrivals { chunks, current: Bytes::new() }, &config));
    let mut received = 0;
    progress(received)?;
    loop {
        match link.next().await? {
            Event::SnapshotChunk(chunk) => {
                received += chunk.len() as u64;
                progress(received)?;
                // The loader leaves early only to report a fault.
                if link.keep_alive_during(sender.send(chunk)).await.is_err() {
                    break;
                }
            }
            Event::SnapshotEnd => break,
            _ => {}
        }
    }
    drop(sender);
    let loaded = link.keep_alive_during(loader).await.map_err(io::Error::from)?;
    loaded.map_err(|cause| Failure::Data(format!("cannot load its snapshot: {cause}")))
}

fn decode(mut arrivals: Arrivals, config: &Config) -> anyhow::Result<Loaded> {
    let moment = Moment::loading(unix_millis(), tracking(config));
    let loaded = rdb::read_snapshot(&mut Reader::of_stream(&mut arrivals), config.databases, &moment)?;
    io::copy(&mut arrivals, &mut io::sink())?;
    let stream_db = loaded.aux("repl-stream-db").and_then(parse_integer).map_or(0, |db| db.max(0) as usize);
    if stream_db >= config.databases {
        return Err(rdb::Error::Database(stream_db as u64).into());
    }
    Ok(Loaded { libraries: Libraries::from_sources(&loaded.libraries)?, store: loaded.store, stream_db })
}

impl Loaded {
    /// Swaps the snapshot in, as the state at `offset`.
    pub fn install(self, server: &Server, tx: &mut Transaction, offset: u64) -> Outcome {
        let now = tx.moment().now;
        let state = tx.state_mut()?;
        state.store.replace_data(self.store, now);
        state.catalogue.libraries = self.libraries;
        state.effects.stream_db = Some(self.stream_db);
        server.engine.outbox.set_offset(offset);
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
