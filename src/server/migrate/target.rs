//! The conversation with the server that keys move to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use moonwake_resp::write_request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::engine::unix_millis;
use crate::protocol::{Error, Outcome};
use crate::rdb::{Dialect, payload};
use crate::server::net::Socket;
use crate::server::tls::Tls;
use crate::store::Record;
use crate::text::NumberText;

/// Requests are sent about this many bytes at a time.
const BATCH_BYTES: usize = 1 << 20;
/// Each reply is one line.
const MAX_REPLY: u64 = 64 * 1024;

pub struct MigrateTarget {
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<Tls>>,
    pub login: Vec<Vec<u8>>,
    pub db: i64,
    /// For each step, not for the whole.
    pub patience: Duration,
    pub dialect: Dialect,
}

/// A key as it was at some moment. One without a record is deleted on the target.
pub struct KeyCopy {
    pub key: Box<[u8]>,
    pub record: Option<Record>,
}

impl KeyCopy {
    fn write(&self, out: &mut Vec<u8>, dialect: Dialect, replaces: bool) {
        let Some(record) = &self.record else { return write_request(out, &[b"DEL", &self.key]) };
        let ttl = record.deadline().map_or(0, |deadline| deadline.saturating_sub(unix_millis()).max(1));
        let (ttl, value) = (NumberText::integer(ttl), payload::dump_value(record, dialect));
        write_request(out, &[b"RESTORE", &self.key[..], &ttl, &value, b"REPLACE"][..4 + usize::from(replaces)]);
    }
}

pub struct TargetLink<'t> {
    target: &'t MigrateTarget,
    socket: BufReader<Box<dyn Socket>>,
}

impl MigrateTarget {
    async fn step<T>(&self, doing: &str, work: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
        let done = tokio::time::timeout(self.patience, work).await.ok().and_then(Result::ok);
        done.ok_or_else(|| Error::new(format!("IOERR error or timeout {doing}")))
    }

    async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(&self.host, socket).await?),
            None => Box::new(socket),
        })
    }

    /// No key is sent before the login and the database are accepted.
    pub async fn connect(&self) -> Result<TargetLink<'_>, Error> {
        let socket = self.step("connecting to the client", self.dial()).await?;
        let (mut link, mut requests) = (TargetLink { target: self, socket: BufReader::new(socket) }, Vec::new());
        if !self.login.is_empty() {
            let words = [&b"AUTH"[..]].into_iter().chain(self.login.iter().map(Vec::as_slice));
            write_request(&mut requests, &words.collect::<Vec<_>>());
        }
        write_request(&mut requests, &[b"SELECT", &NumberText::integer(self.db)]);
        link.write(&requests).await?;
        for _ in 0..1 + usize::from(!self.login.is_empty()) {
            link.read().await??;
        }
        Ok(link)
    }
}

impl TargetLink<'_> {
    async fn write(&mut self, mut bytes: &[u8]) -> Outcome {
        while !bytes.is_empty() {
            self.target.step("writing to target instance", self.socket.write_buf(&mut bytes)).await?;
        }
        self.target.step("writing to target instance", self.socket.flush()).await
    }

    /// The inner error is the target's.
    async fn read(&mut self) -> Result<Outcome, Error> {
        let mut line = Vec::new();
        let reading = async {
            (&mut self.socket).take(MAX_REPLY).read_until(b'\n', &mut line).await?;
            match line.strip_suffix(b"\r\n") {
                Some(b"+OK" | [b':', ..]) => Ok(Ok(())),
                Some([b'-', text @ ..]) => {
                    Ok(Err(Error::quoting("ERR Target instance replied with error: ", text, "")))
                }
                _ => Err(io::ErrorKind::InvalidData.into()),
            }
        };
        self.target.step("reading to target instance", reading).await
    }

    /// Returns the parcels that the target has taken, and the first error.
    pub async fn send(&mut self, parcels: Vec<KeyCopy>, replaces: bool) -> (Vec<KeyCopy>, Outcome) {
        let (mut taken, mut refusal, mut waiting, dialect) =
            (Vec::new(), Ok(()), parcels.into_iter(), self.target.dialect);
        let exchange = async {
            while waiting.len() > 0 {
                // A value may be huge, and this thread serves clients.
                let mut rest = std::mem::take(&mut waiting);
                let encoding = tokio::task::spawn_blocking(move || {
                    let (mut requests, mut batch) = (Vec::new(), Vec::new());
                    while requests.len() < BATCH_BYTES
                        && let Some(parcel) = rest.next()
                    {
                        parcel.write(&mut requests, dialect, replaces);
                        batch.push(parcel);
                    }
                    (requests, batch, rest)
                });
                let (requests, batch, rest) = encoding.await.or(Err(Error::fixed("ERR A value cannot be encoded")))?;
                waiting = rest;
                self.write(&requests).await?;
                for parcel in batch {
                    match self.read().await? {
                        Ok(()) => taken.push(parcel),
                        Err(error) => refusal = std::mem::replace(&mut refusal, Ok(())).and(Err(error)),
                    }
                }
            }
            Ok(())
        };
        let broken: Outcome = exchange.await;
        (taken, broken.and(refusal))
    }
}
