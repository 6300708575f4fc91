//! A connection to another server of the cluster. It is an ordinary client's, made and logged in as a replica's would be.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use moonwake_resp::write_request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::ShardServer;
use crate::cluster::{ShardMember, Transport};
use crate::config::{Address, Config};
use crate::protocol::Args;
use crate::replication::Duplex;
use crate::server::replication::dial;
use crate::text::parse_integer;

const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// For each step, not for the whole.
const PATIENCE: Duration = Duration::from_secs(15);
/// So many requests may await their replies.
const WINDOW: usize = 64;
const MAX_REPLY: u64 = 1 << 20;

pub struct ShardLink {
    shard: String,
    socket: BufReader<Box<dyn Duplex>>,
    request: Vec<u8>,
    unanswered: usize,
}

/// The other shard's error reply.
#[derive(Debug, thiserror::Error)]
#[error("the shard {shard} answers: {text}")]
pub struct ShardRefusal {
    shard: String,
    pub text: String,
}

async fn within<T>(patience: Duration, work: impl Future<Output = std::io::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(patience, work).await.map_err(|_| anyhow!("it does not answer"))??)
}

impl ShardLink {
    pub(super) async fn to(node: &ShardServer, shard: &str) -> anyhow::Result<Self> {
        let (config, view) = (node.server.engine.config(), node.sharding.coordinator.view());
        let primary = view.shards.get(shard).and_then(|shard| shard.last_primary());
        let primary = primary.with_context(|| format!("the shard {shard} has no primary"))?;
        Self::to_member(shard, primary, config).await
    }

    pub async fn to_member(shard: &str, member: &ShardMember, config: Arc<Config>) -> anyhow::Result<Self> {
        let port = member.ports.by(if config.tls_replication { Transport::Tls } else { Transport::Plain });
        let address = Address { host: member.host.clone(), port };
        let socket = within(CONNECT_PATIENCE, dial(address.clone(), config.clone())).await;
        let socket = socket.with_context(|| format!("cannot reach the shard {shard} at {address}"))?;
        let mut link = Self { shard: shard.into(), socket: BufReader::new(socket), request: Vec::new(), unanswered: 0 };
        if let Some(password) = &config.masterauth {
            link.call(&[b"AUTH", config.masteruser.as_deref().unwrap_or(b"default"), password]).await?;
        }
        Ok(link)
    }

    /// Sends a request without waiting for its reply, whose error a later call gives.
    pub async fn send(&mut self, args: Args<'_>) -> anyhow::Result<()> {
        if self.unanswered == WINDOW {
            self.receive().await?;
        }
        self.request.clear();
        write_request(&mut self.request, args);
        self.write().await
    }

    async fn write(&mut self) -> anyhow::Result<()> {
        let Self { socket, request, .. } = self;
        let writing = within(PATIENCE, async { socket.write_all(request).await.and(socket.flush().await) });
        writing.await.with_context(|| format!("cannot write to the shard {}", self.shard))?;
        self.unanswered += 1;
        Ok(())
    }

    /// Waits for every reply.
    pub async fn drain(&mut self) -> anyhow::Result<()> {
        while self.unanswered > 0 {
            self.receive().await?;
        }
        Ok(())
    }

    /// The request is sent only once all before it have succeeded.
    pub async fn call(&mut self, args: Args<'_>) -> anyhow::Result<Vec<u8>> {
        self.drain().await?;
        self.send(args).await?;
        self.receive().await
    }

    /// The same for a request that is encoded already.
    pub async fn call_encoded(&mut self, request: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.drain().await?;
        self.request = request.into();
        self.write().await?;
        self.request = Vec::new();
        self.receive().await
    }

    /// A status, a number or a string.
    async fn receive(&mut self) -> anyhow::Result<Vec<u8>> {
        let (mut line, mut bulk, socket) = (Vec::new(), Vec::new(), &mut self.socket);
        let reading = within(PATIENCE, async {
            socket.take(MAX_REPLY).read_until(b'\n', &mut line).await?;
            if let Some(len) = line.strip_prefix(b"$").and_then(|len| parse_integer(len.trim_ascii())) {
                bulk.resize(len.clamp(0, MAX_REPLY as i64) as usize + 2, 0);
                socket.read_exact(&mut bulk).await?;
            }
            Ok(())
        });
        reading.await.with_context(|| format!("cannot read from the shard {}", self.shard))?;
        self.unanswered -= 1;
        match (line.strip_suffix(b"\r\n"), bulk.strip_suffix(b"\r\n")) {
            (_, Some(text)) | (Some([b'+' | b':', text @ ..]), _) => Ok(text.into()),
            (Some([b'-', text @ ..]), _) => {
                let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
                Err(ShardRefusal { shard: self.shard.clone(), text }.into())
            }
            _ => bail!("the shard {} has closed the connection", self.shard),
        }
    }
}
