//! The members of a shard. There is no gossip: a primary puts the list in its stream whenever that changes.

use moonwake_resp::{Limits, Parser, write_request};
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::config::{Address, Config};

const ANNOUNCEMENT: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$7\r\nmembers\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Tls,
}

impl Transport {
    /// That of a client which has connected to this port.
    pub fn of_port(port: Option<u16>, config: &Config) -> Self {
        if port == Some(config.tls_port) { Self::Tls } else { Self::Plain }
    }
}

/// Where clients reach a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports {
    /// The TLS port, if there is no other.
    pub port: u16,
    #[serde(default)]
    pub tls_port: Option<u16>,
}

impl Ports {
    pub fn of(config: &Config) -> Self {
        let first = |ports: &[u16]| ports.iter().copied().find(|port| *port != 0);
        let (announced, announced_tls) = (config.cluster_announce_port, config.cluster_announce_tls_port);
        match config.port {
            0 => {
                let tls_port = first(&[announced_tls, announced, config.tls_port]);
                Self { port: tls_port.unwrap_or(0), tls_port }
            }
            own => {
                Self { port: first(&[announced]).unwrap_or(own), tls_port: first(&[announced_tls, config.tls_port]) }
            }
        }
    }

    /// With `replica-announce-port` in place of the one that replication uses.
    pub fn for_replication(config: &Config) -> Self {
        let ports = Self::of(config);
        match config.replica_announce_port {
            0 => ports,
            port if config.tls_replication && config.tls_port != 0 => Self { tls_port: Some(port), ..ports },
            port => Self { port, ..ports },
        }
    }

    pub fn by(self, transport: Transport) -> u16 {
        self.tls_port.filter(|_| transport == Transport::Tls).unwrap_or(self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardMember {
    pub id: String,
    pub host: String,
    #[serde(flatten)]
    pub ports: Ports,
    /// By `replica-announced no`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    /// What it is known to have applied. Left out of announcements, which would otherwise never settle.
    #[serde(skip)]
    pub offset: u64,
}

impl ShardMember {
    /// A server that has not said who it is gets an id from its address.
    pub fn at(address: &Address, offset: u64) -> Self {
        let (id, ports) =
            (hex::encode(Sha1::digest(address.to_string())), Ports { port: address.port, tls_port: None });
        Self { id, host: address.host.clone(), ports, is_hidden: false, offset }
    }

    /// `reached_at` is the address that somebody reached this server by.
    pub fn myself(config: &Config, id: &str, reached_at: Option<String>, offset: u64) -> Self {
        let host = config.cluster_announce_ip.clone().or(reached_at).unwrap_or("127.0.0.1".into());
        Self { id: id.into(), host, ports: Ports::of(config), is_hidden: false, offset }
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.ports.port)
    }

    pub fn addresses<'a>(members: impl IntoIterator<Item = &'a Self>, separator: &str) -> String {
        members.into_iter().map(Self::address).collect::<Vec<_>>().join(separator)
    }

    pub fn is_at(&self, other: &Self) -> bool {
        self.host == other.host && self.ports.port == other.ports.port
    }

    /// The message that tells replicas of these members.
    pub fn announce(members: &[Self]) -> Vec<u8> {
        let mut message = Vec::new();
        write_request(&mut message, &[b"REPLCONF", b"members", &serde_json::to_vec(members).unwrap_or_default()]);
        message
    }

    pub fn announced_by(message: &[u8]) -> Option<Vec<Self>> {
        let (mut message, mut args) = (message.starts_with(ANNOUNCEMENT).then(|| message.to_vec())?, Vec::new());
        Parser::default().parse(&mut message, 0, Limits::NONE, &mut args).ok()?;
        serde_json::from_slice(&message[args.pop()?]).ok()
    }
}
