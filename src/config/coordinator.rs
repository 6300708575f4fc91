//! The settings that name a coordinator and a shard.

use std::fmt;

use super::kinds::{HostName, SettingType, utf8};

const FORM: &str = "etcd://HOST:PORT[,HOST:PORT...]/NAME";

/// `etcd://HOST:PORT[,HOST:PORT…]/NAME`, or `etcds://` for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoordinatorUrl {
    pub uses_tls: bool,
    /// Each is `HOST:PORT`, with an IPv6 address in brackets.
    pub endpoints: Vec<String>,
    pub name: String,
}

impl CoordinatorUrl {
    /// An error never repeats `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let malformed = |cause: &str| format!("{cause}: expected {FORM}, or etcds:// for TLS");
        let (scheme, rest) = text.split_once("://").ok_or_else(|| malformed("the scheme is missing"))?;
        let uses_tls = match &*scheme.to_ascii_lowercase() {
            "etcd" => false,
            "etcds" => true,
            _ => return Err(malformed("the scheme is unknown")),
        };
        if rest.contains('@') {
            return Err("the user and password go in coordinator-user and coordinator-password".into());
        }
        let (endpoints, name) =
            rest.trim_end_matches('/').split_once('/').ok_or_else(|| malformed("the name is missing"))?;
        let endpoints = endpoints.split(',').map(|it| is_endpoint(it).then(|| it.to_owned())).collect::<Option<_>>();
        let endpoints = endpoints.ok_or_else(|| malformed("an endpoint is not HOST:PORT"))?;
        Ok(Self { uses_tls, endpoints, name: ShardName::parse(name)? })
    }
}

fn is_endpoint(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else { return false };
    let is_name = !host.is_empty() && !host.contains([':', '%']) && HostName::parse(host).is_ok();
    (is_name || text.parse::<std::net::SocketAddrV6>().is_ok()) && port.parse::<u16>().is_ok_and(|port| port != 0)
}

impl fmt::Display for CoordinatorUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcd{}://{}/{}", if self.uses_tls { "s" } else { "" }, self.endpoints.join(","), self.name)
    }
}

pub struct EtcdUrl;

impl SettingType<Option<CoordinatorUrl>> for EtcdUrl {
    fn read(&self, text: &[u8], value: &mut Option<CoordinatorUrl>) -> Result<(), String> {
        *value = (!text.is_empty()).then(|| CoordinatorUrl::parse(utf8(text)?)).transpose()?;
        Ok(())
    }
    fn show(&self, value: &Option<CoordinatorUrl>) -> Vec<u8> {
        value.as_ref().map(ToString::to_string).unwrap_or_default().into()
    }
    fn describe(&self) -> String {
        format!("`{FORM}`")
    }
}

/// It becomes part of etcd's keys, and of replies and metrics, so it cannot hold their separators.
pub struct ShardName;

impl ShardName {
    pub fn parse(text: &str) -> Result<String, String> {
        let is_valid =
            (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_valid.then(|| text.to_owned()).ok_or_else(|| "a name is 1 to 64 letters, digits, '-', '_' or '.'".into())
    }
}

impl SettingType<String> for ShardName {
    fn read(&self, text: &[u8], value: &mut String) -> Result<(), String> {
        Self::parse(utf8(text)?).map(|name| *value = name)
    }
    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
    fn describe(&self) -> String {
        "name".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_back_and_a_wrong_one_is_explained() {
        for text in ["etcd://127.0.0.1:2379/shop", "etcds://a.example:1,[::1]:2379/x-1"] {
            assert_eq!(CoordinatorUrl::parse(text).unwrap().to_string(), text);
        }
        for (text, cause) in [
            ("host:1/x", "scheme is missing"),
            ("http://host:1/x", "scheme is unknown"),
            ("etcd://host:1/", "name is missing"),
            ("etcd://host/x", "not HOST:PORT"),
            ("etcd://host:1,/x", "not HOST:PORT"),
            ("etcd://host:1/x/y", "a name is"),
            ("etcd://me:secret@host:1/x", "coordinator-password"),
        ] {
            let error = CoordinatorUrl::parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
