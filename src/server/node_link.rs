//! A connection to another server of the cluster, made as a replica's would be.

use std::sync::Arc;

use anyhow::{Result, bail};
use moonwake_resp::write_request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::replication::dial;
use crate::cluster::{ShardMember, Transport};
use crate::config::{Address, Config};
use crate::replication::Duplex;

const MAX_REPLY: u64 = 64 << 10;

/// For requests whose answer is `OK`.
pub struct NodeLink(BufReader<Box<dyn Duplex>>);

impl NodeLink {
    pub async fn to(node: &ShardMember, config: Arc<Config>) -> Result<Self> {
        let port = node.ports.by(if config.tls_replication { Transport::Tls } else { Transport::Plain });
        let mut link = Self(BufReader::new(dial(Address { host: node.host.clone(), port }, config.clone()).await?));
        if let Some(password) = &config.masterauth {
            link.call(&[b"AUTH", config.masteruser.as_deref().unwrap_or(b"default"), password]).await?;
        }
        Ok(link)
    }

    pub async fn call(&mut self, words: &[&[u8]]) -> Result<()> {
        let mut request = Vec::new();
        write_request(&mut request, words);
        self.send(&request).await
    }

    pub async fn send(&mut self, request: &[u8]) -> Result<()> {
        self.0.write_all(request).await?;
        self.0.flush().await?;
        let mut line = Vec::new();
        (&mut self.0).take(MAX_REPLY).read_until(b'\n', &mut line).await?;
        match line.trim_ascii_end() {
            b"+OK" => Ok(()),
            [] => bail!("it closed the connection"),
            // This error quotes the request.
            line if line.starts_with(b"-ERR unknown") => bail!("it does not know the command"),
            line => bail!("it replied {}", line.escape_ascii()),
        }
    }
}
