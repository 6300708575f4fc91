//! Loading a primary's snapshot beside the data that is being served.
//!
//! As it arrives, one thread decodes it and another copies it to the disk. Nothing changes until both have succeeded.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use moonwake_replica::Event;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Break, Link};
use crate::config::{Config, KeyOrder};
use crate::engine::{Exclusive, tracking, unix_millis};
use crate::persistence::Replacement;
use crate::persistence::files::{Bookmark, Temporary};
use crate::rdb::{self, Reader};
use crate::replication::{History, Replication};
use crate::scripting::Libraries;
use crate::store::{Moment, Store};
use crate::text::parse_integer;

/// Chunks that may wait for either thread: enough for the decoder to go on during an fsync.
const QUEUED_CHUNKS: usize = 256;

pub struct Received {
    data: Decoded,
    files: Replacement,
}

struct Decoded {
    store: Store,
    libraries: Libraries,
    stream_db: usize,
    stock_key_order: Option<KeyOrder>,
}

/// `progress` is told how many bytes have arrived.
pub async fn receive(
    replication: &Replication,
    link: &mut Link,
    progress: impl Fn(u64) -> Result<(), Break>,
) -> Result<Received, Break> {
    let [(to_decoder, for_decoder), (to_disk, for_disk)] = [(); 2].map(|()| mpsc::channel(QUEUED_CHUNKS));
    let (config, disk) = (replication.engine.config(), replication.persistence.disk.clone());
    let decoder = spawn_blocking(move || decode(Arrivals { chunks: for_decoder, current: Bytes::new() }, &config));
    let copier = spawn_blocking(move || copy_to_disk(for_disk, Temporary::create(&disk)?));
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
        anyhow::Ok(Received { data, files: replication.persistence.jobs.prepare_replacement(file).await? })
    };
    link.keep_alive_during(finish).await.map_err(|cause| Break::Data(format!("cannot load its snapshot: {cause:#}")))
}

fn copy_to_disk(mut chunks: mpsc::Receiver<Bytes>, mut file: Temporary) -> io::Result<Temporary> {
    while let Some(chunk) = chunks.blocking_recv() {
        file.write_all(&chunk)?;
    }
    file.sync().map(|()| file)
}

fn decode(mut arrivals: Arrivals, config: &Config) -> anyhow::Result<Decoded> {
    let moment = Moment::loading(unix_millis(), tracking(config));
    let loaded = rdb::read_snapshot(&mut Reader::of_stream(&mut arrivals), config, &moment)?;
    io::copy(&mut arrivals, &mut io::sink())?;
    let stream_db = loaded.aux("repl-stream-db").and_then(parse_integer).map_or(0, |db| db.max(0) as usize);
    if stream_db >= config.databases {
        return Err(rdb::Error::Database(stream_db as u64).into());
    }
    let stock_key_order = loaded.aux(rdb::VERSION_FIELD).is_none().then(|| key_order_of(loaded.aux("valkey-ver")));
    let libraries = Libraries::from_sources(&loaded.libraries)?;
    Ok(Decoded { libraries, store: loaded.store, stream_db, stock_key_order })
}

/// Valkey has had its own order since 8.1.
fn key_order_of(valkey_version: Option<&[u8]>) -> KeyOrder {
    let numbers = valkey_version.unwrap_or_default().split(|byte| *byte == b'.').map_while(parse_integer);
    if numbers.ge([8, 1]) { KeyOrder::Valkey } else { KeyOrder::Redis }
}

impl Received {
    /// The order of Lua's keys on the server that wrote the snapshot, if that is Redis or Valkey.
    pub fn stock_key_order(&self) -> Option<KeyOrder> {
        self.data.stock_key_order
    }

    /// Swaps the snapshot in, as the state of `history` at `offset`. The job ends when the files have followed.
    pub fn install(
        self,
        replication: &Replication,
        tx: &mut Exclusive,
        history: &History,
        offset: u64,
    ) -> JoinHandle<()> {
        let (Decoded { store, libraries, stream_db, .. }, now) = (self.data, tx.moment().now);
        let state = &mut *tx.state;
        state.store.replace_data(store, now);
        state.catalogue.libraries = libraries;
        state.effects.stream_db = Some(stream_db);
        let job = self.files.commit(&Bookmark { history: history.to_string().into(), offset, stream_db });
        replication.backlog.restart(offset);
        tx.commit();
        job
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
