//! Reaching a server. A [`Target`] prints as its address alone, so no message can carry a password.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use redis::{ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, RedisError, TlsCertificates};

pub const DEFAULT_URL: &str = "redis://127.0.0.1:6379";
const CONNECT_TIME: Duration = Duration::from_secs(3);
pub const REPLY_TIME: Duration = Duration::from_secs(30);

/// Certificates for `rediss://` URLs.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "TLS")]
pub struct TlsFiles {
    /// Trust this authority in place of the system's
    #[arg(long, env = "MOONWAKE_CACERT", value_name = "PEM")]
    cacert: Option<PathBuf>,
    /// Present this client certificate
    #[arg(long, env = "MOONWAKE_CERT", value_name = "PEM", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, env = "MOONWAKE_KEY", value_name = "PEM", requires = "cert")]
    key: Option<PathBuf>,
}

impl TlsFiles {
    /// Each file that is set, with its option's name.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let all = [("cacert", &self.cacert), ("cert", &self.cert), ("key", &self.key)];
        all.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?)))
    }

    fn certificates(&self) -> Result<TlsCertificates> {
        let read = |path: &Option<PathBuf>| {
            let pem = path.as_ref().map(|path| std::fs::read(path).with_context(|| path.display().to_string()));
            anyhow::Ok(pem.transpose()?.map(|pem| crate::text::without_byte_order_mark(&pem).to_vec()))
        };
        let client = read(&self.cert)?.zip(read(&self.key)?);
        let client_tls = client.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        Ok(TlsCertificates { client_tls, root_cert: read(&self.cacert)? })
    }
}

/// `text` without the `user:password@` of a URL in it, however badly that is formed.
pub fn without_credentials(text: &str) -> String {
    let Some((before, address)) = text.rsplit_once('@') else { return text.to_owned() };
    before.split_once("://").map_or(address.to_owned(), |(scheme, _)| format!("{scheme}://{address}"))
}

/// A server's address, and the credentials for it.
#[derive(Clone)]
pub struct Target {
    info: ConnectionInfo,
    tls: TlsFiles,
}

impl Target {
    pub fn parse(url: &str, tls: &TlsFiles) -> Result<Self> {
        let parsed = url.parse::<ConnectionInfo>().ok().filter(|info| !matches!(info.addr(), ConnectionAddr::Unix(_)));
        let Some(info) = parsed else {
            let shown = without_credentials(url);
            bail!(
                "{shown} is not a server URL: write redis://[user:password@]host[:port], and percent-encode symbols in a password"
            );
        };
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut settings = info.redis_settings().clone().set_protocol(redis::ProtocolVersion::RESP2);
        if settings.password().is_none()
            && let Some(password) = variable("MOONWAKE_PASSWORD").or_else(|| variable("REDISCLI_AUTH"))
        {
            settings = settings.set_password(password);
            if let (None, Some(user)) = (settings.username(), variable("MOONWAKE_USER")) {
                settings = settings.set_username(user);
            }
        }
        Ok(Self { info: info.set_redis_settings(settings.set_skip_set_lib_name()), tls: tls.clone() })
    }

    /// A server of ours on this machine.
    pub fn local(port: u16, password: Option<&str>) -> Result<Self> {
        let info: ConnectionInfo = format!("redis://127.0.0.1:{port}").parse()?;
        let settings =
            password.into_iter().fold(info.redis_settings().clone(), |it, password| it.set_password(password));
        Ok(Self { info: info.set_redis_settings(settings), tls: TlsFiles::default() })
    }

    /// Another member of the same topology, reached in the same way.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        let address = match self.info.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host: host.to_owned(), port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host.to_owned(), port),
        };
        Self { info: self.info.clone().set_addr(address), tls: self.tls.clone() }
    }

    /// The same server, as the default user with this password or none.
    pub fn with_password(&self, password: Option<&str>) -> Self {
        let anonymous = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
        let settings = password.into_iter().fold(anonymous, |it, password| it.set_password(password));
        Self { info: self.info.clone().set_redis_settings(settings), tls: self.tls.clone() }
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => (host, *port),
            _ => unreachable!("only TCP addresses are accepted"),
        }
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// The user's name and the password.
    pub fn credentials(&self) -> (Option<&str>, Option<&str>) {
        (self.info.redis_settings().username(), self.info.redis_settings().password())
    }

    pub fn has_password(&self) -> bool {
        self.info.redis_settings().password().is_some()
    }

    /// The URL, with the user's name but no password.
    pub fn public_url(&self) -> String {
        let scheme = if self.uses_tls() { "rediss" } else { "redis" };
        let plain = format!("{scheme}://{self}");
        let with_user = self.info.redis_settings().username().and_then(|user| {
            let mut url = redis::parse_redis_url(&plain)?;
            url.set_username(user).ok().map(|()| url.to_string())
        });
        with_user.unwrap_or(plain)
    }

    /// `url` with this address, and all else as it is.
    pub fn in_place_of(&self, url: &str) -> String {
        let address = redis::parse_redis_url(&format!("redis://{self}"));
        let moved = redis::parse_redis_url(url).zip(address).and_then(|(mut url, address)| {
            let is_elsewhere = (url.host_str(), url.port().or(Some(6379))) != (address.host_str(), address.port());
            url.set_host(address.host_str()).ok().and(url.set_port(address.port()).ok())?;
            is_elsewhere.then(|| url.to_string())
        });
        moved.unwrap_or_else(|| url.to_owned())
    }

    pub fn connect(&self) -> Result<ServerConnection> {
        let client = if self.uses_tls() {
            redis::Client::build_with_tls(self.info.clone(), self.tls.certificates()?)
        } else {
            redis::Client::open(self.info.clone())
        };
        let client = client.context("cannot use the TLS certificates")?;
        let link = client.get_connection_with_timeout(CONNECT_TIME).map_err(|error| self.explain(&error))?;
        link.set_write_timeout(Some(REPLY_TIME))?;
        link.set_read_timeout(Some(REPLY_TIME))?;
        Ok(ServerConnection { link, target: self.clone(), db: self.info.redis_settings().db() })
    }

    /// What went wrong, and what to do about it.
    pub fn explain(&self, error: &RedisError) -> anyhow::Error {
        // A pipeline's error lists those of its commands.
        let first = error.clone().into_server_errors().and_then(|errors| Some(errors.first()?.1.clone().into()));
        let error = first.as_ref().unwrap_or(error);
        let credentials = "in the URL, or in MOONWAKE_USER and MOONWAKE_PASSWORD";
        let scheme =
            if self.uses_tls() { "the certificates (--cacert, --cert, --key)" } else { "whether it needs rediss://" };
        let detail = error.detail().unwrap_or_default();
        match error.code() {
            _ if error.kind() == ErrorKind::AuthenticationFailed => {
                anyhow!("{self} refused the user or password: correct them {credentials}")
            }
            Some("NOAUTH") => anyhow!("{self} needs a password: give it {credentials}"),
            Some("NOPERM") => NotPermitted(format!("{self}: {detail}")).into(),
            Some(code) => anyhow!("{self} replied: {code} {detail}"),
            None if error.is_connection_refusal() => {
                anyhow!("nothing is listening at {self}: check the address, or start a server with `moonwake up`")
            }
            None if error.is_timeout() => {
                let tls = if self.uses_tls() { ", with TLS on that port" } else { "" };
                anyhow!("{self} did not answer in time: check that it is up and reachable{tls}")
            }
            None if error.to_string().contains("CaUsedAsEndEntity") => {
                anyhow!(
                    "{self} shows an authority's certificate as its own: issue it one with CA:FALSE, or use redis://"
                )
            }
            None => anyhow!("cannot talk to {self} ({error}): check the address and {scheme}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = self.host_and_port();
        let host = super::output::printable(host);
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}: use another user, or widen its ACL rules")]
pub struct NotPermitted(String);

pub struct ServerConnection {
    pub link: redis::Connection,
    pub target: Target,
    db: i64,
}

impl ServerConnection {
    pub fn ask<T: FromRedisValue>(&mut self, command: &redis::Cmd) -> Result<T> {
        command.query(&mut self.link).map_err(|error| self.target.explain(&error))
    }

    pub fn info(&mut self, section: &str) -> Result<Fields> {
        self.ask(redis::cmd("INFO").arg(section))
    }

    /// Sends the commands together. An error that one of them gets is a reply like any other.
    pub fn ask_all(&mut self, commands: impl IntoIterator<Item = redis::Cmd>) -> Result<Vec<redis::Value>> {
        let (mut requests, mut count) = (Vec::new(), 0);
        for command in commands {
            command.write_packed_command(&mut requests);
            count += 1;
        }
        if count == 0 {
            return Ok(Vec::new());
        }
        let sent = self.link.send_packed_command(&requests);
        let replies = sent.and_then(|()| (0..count).map(|_| self.link.recv_response()).collect());
        replies.map_err(|error| self.target.explain(&error))
    }

    /// A server in cluster mode, or a user held to one database, may have no `SELECT`.
    pub fn select(&mut self, db: u32) -> Result<()> {
        if i64::from(db) != self.db {
            self.ask::<()>(redis::cmd("SELECT").arg(db))?;
            self.db = db.into();
        }
        Ok(())
    }

    /// The next keys of the database. `cursor` starts as `Some(0)`.
    pub fn scan(&mut self, cursor: &mut Option<u64>, count: usize) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(position) = *cursor else { return Ok(None) };
        let (next, keys) = self.ask(redis::cmd("SCAN").arg(position).arg("COUNT").arg(count))?;
        *cursor = Some(next).filter(|next| *next != 0);
        Ok(Some(keys))
    }
}

/// A reply that is a map.
pub struct MapReply(HashMap<String, redis::Value>);

impl FromRedisValue for MapReply {
    /// Unlike a `HashMap`, it takes errors as values like any other.
    fn from_redis_value(value: redis::Value) -> Result<Self, redis::ParsingError> {
        let fields = value.into_map_iter().map_err(|_| "a map was expected")?;
        fields.map(|(name, value)| Ok((String::from_redis_value(name)?, value))).collect::<Result<_, _>>().map(Self)
    }
}

impl MapReply {
    pub fn take_value(&mut self, name: &str) -> Result<redis::Value> {
        self.0.remove(name).with_context(|| format!("no {name}"))
    }

    pub fn take<T: FromRedisValue>(&mut self, name: &str) -> Result<T> {
        Ok(T::from_redis_value(self.take_value(name)?)?)
    }
}

/// The fields of `INFO`, or those within one of its lines.
#[derive(Default)]
pub struct Fields(BTreeMap<String, String>);

impl FromRedisValue for Fields {
    fn from_redis_value(value: redis::Value) -> Result<Self, redis::ParsingError> {
        Ok(Self::parse(String::from_utf8_lossy(&Vec::<u8>::from_redis_value(value)?).lines(), ':'))
    }
}

impl Fields {
    pub fn parse<'a>(entries: impl Iterator<Item = &'a str>, separator: char) -> Self {
        Self(entries.filter_map(|entry| entry.split_once(separator)).map(|(k, v)| (k.into(), v.into())).collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn is_cluster(&self) -> bool {
        self.text("cluster_enabled") == Some("1")
    }

    /// Each database that is in use, with its number of keys.
    pub fn databases(&self) -> impl Iterator<Item = (u32, u64)> {
        self.records("db").filter_map(|(db, figures)| Some((db.parse().ok()?, figures.number("keys")?)))
    }

    /// The lines of the form `PREFIXname:a=1,b=2`, by name.
    pub fn records(&self, prefix: &str) -> impl Iterator<Item = (&str, Self)> {
        let lines = self.0.iter().filter(|(_, value)| value.contains('='));
        lines.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, Self::parse(value.split(','), '='))))
    }
}
