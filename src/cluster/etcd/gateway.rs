//! Requests to etcd: the choice of endpoint and the login.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use super::client::{COMMON_NAME_REFUSAL, EtcdClient, hint, root_cause};
use super::wire::{EtcdFailure, Response};
use super::{Error, Result};
use crate::config::{Config, CoordinatorUrl};

/// etcd checks a password with bcrypt, which is slow on purpose.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// gRPC's codes for a member that cannot serve just now: cancelled, unknown, late, internal and unavailable.
const PASSING_FAILURES: [i64; 5] = [1, 2, 4, 13, 14];
const PERMISSION_DENIED: i64 = 7;
const UNAUTHENTICATED: i64 = 16;

/// Where etcd is, and how to get in.
#[derive(Clone)]
pub struct EtcdAccess {
    pub url: CoordinatorUrl,
    pub user: Option<String>,
    pub password: Option<String>,
    pub ca_cert_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl EtcdAccess {
    /// With no login, and the system's authorities.
    pub fn to(url: CoordinatorUrl) -> Self {
        Self { url, user: None, password: None, ca_cert_file: None, cert_file: None, key_file: None }
    }

    pub fn of(config: &Config) -> Option<Self> {
        let text = |bytes: &Option<Vec<u8>>| bytes.as_deref().map(|it| String::from_utf8_lossy(it).into_owned());
        Some(Self {
            url: config.coordinator.clone()?,
            user: text(&config.coordinator_user),
            password: text(&config.coordinator_password),
            ca_cert_file: config.coordinator_ca_cert_file.clone(),
            cert_file: config.coordinator_cert_file.clone(),
            key_file: config.coordinator_key_file.clone(),
        })
    }
}

/// Whether a request that has failed may go to another endpoint.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Freely,
    IfUnsent,
}

/// Why one endpoint gave no response.
enum Miss {
    Unsent(String),
    Unanswered(String),
    StaleToken(String),
    Final(Error),
}

type Attempt<T> = std::result::Result<T, Miss>;

pub struct Gateway {
    access: EtcdAccess,
    client: parking_lot::Mutex<EtcdClient>,
    /// The endpoint that is asked first.
    pub preferred: watch::Sender<usize>,
    /// Empty if etcd asks for no login.
    token: Mutex<Option<String>>,
}

impl Gateway {
    pub fn new(access: EtcdAccess) -> anyhow::Result<Self> {
        ensure!(access.user.is_some() == access.password.is_some(), "coordinator-user and -password go together");
        let client = EtcdClient::new(&access)?.into();
        Ok(Self { client, access, preferred: watch::Sender::new(0), token: Mutex::default() })
    }

    /// Gives the response, and the endpoint that it came from.
    pub async fn call(&self, path: &str, body: &Value, repeat: Repeat, limit: Duration) -> Result<(Response, usize)> {
        let (endpoints, first) = (&self.access.url.endpoints, *self.preferred.borrow());
        let mut causes = Vec::new();
        for endpoint in (first..endpoints.len()).chain(0..first) {
            let mut outcome = self.attempt(endpoint, path, body, limit).await;
            if let Err(Miss::StaleToken(_)) = outcome {
                outcome = self.attempt(endpoint, path, body, limit).await;
            }
            let (cause, was_sent) = match outcome {
                Ok(response) => return Ok((response, endpoint)),
                Err(Miss::Final(error)) => return Err(error),
                Err(Miss::StaleToken(cause) | Miss::Unsent(cause)) => (cause, false),
                Err(Miss::Unanswered(cause)) => (cause, true),
            };
            self.avoid(endpoint);
            causes.push(format!("{}: {cause}", endpoints[endpoint]));
            if was_sent && repeat == Repeat::IfUnsent {
                return Err(Error::Unanswered(causes.join("; ")));
            }
        }
        Err(Error::Unreachable(causes.join("; ")))
    }

    fn avoid(&self, endpoint: usize) {
        let next = (endpoint + 1) % self.access.url.endpoints.len();
        self.preferred.send_if_modified(|it| *it == endpoint && std::mem::replace(it, next) != next);
    }

    /// Starts a request whose response is a stream of lines.
    pub async fn stream(
        &self,
        endpoint: usize,
        path: &str,
        body: &Value,
        limit: Duration,
    ) -> Result<reqwest::Response> {
        let token = self.token.lock().await.clone().unwrap_or_default();
        let sent = tokio::time::timeout(limit, self.request(endpoint, path, body, &token).send()).await;
        let sent = sent.map_err(|_| "timed out".to_owned()).and_then(|sent| sent.map_err(|it| self.after_failure(&it)));
        sent.map_err(|cause| Error::Unreachable(format!("{}: {cause}", self.access.url.endpoints[endpoint])))
    }

    fn request(&self, endpoint: usize, path: &str, body: &Value, token: &str) -> RequestBuilder {
        let CoordinatorUrl { uses_tls, endpoints, .. } = &self.access.url;
        let url = format!("http{}://{}/v3/{path}", if *uses_tls { "s" } else { "" }, endpoints[endpoint]);
        // A member that is cut off from its leader then fails at once, and ends its watches.
        let request = self.client.lock().http.post(url).json(body).header("Grpc-Metadata-Hasleader", "true");
        if token.is_empty() { request } else { request.header("Authorization", token) }
    }

    async fn attempt(&self, endpoint: usize, path: &str, body: &Value, limit: Duration) -> Attempt<Response> {
        let token = self.token(endpoint, limit).await?;
        let failure = match self.exchange(self.request(endpoint, path, body, &token).timeout(limit)).await? {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        let lacks_login = failure.code == UNAUTHENTICATED
            || ["user name is empty", "auth store is old", "invalid auth token"]
                .iter()
                .any(|it| failure.message.contains(it));
        if lacks_login && self.access.user.is_none() {
            Err(Miss::Final(Error::Denied("it needs coordinator-user and coordinator-password".into())))
        } else if lacks_login {
            self.token.lock().await.take_if(|known| *known == token);
            Err(Miss::StaleToken(failure.message))
        } else if failure.code == PERMISSION_DENIED {
            let name = &self.access.url.name;
            Err(Miss::Final(Error::Denied(format!("the user needs to read and write the prefix /{name}/"))))
        } else if failure.message == "no leader" {
            Err(Miss::Unsent(failure.message))
        } else if PASSING_FAILURES.contains(&failure.code) {
            Err(Miss::Unanswered(failure.message))
        } else {
            Err(Miss::Final(Error::Refused(failure.message)))
        }
    }

    async fn token(&self, endpoint: usize, limit: Duration) -> Attempt<String> {
        let (Some(name), Some(password)) = (&self.access.user, &self.access.password) else { return Ok(String::new()) };
        let mut token = self.token.lock().await;
        if let Some(token) = &*token {
            return Ok(token.clone());
        }
        let login = self.request(endpoint, "auth/authenticate", &json!({"name": name, "password": password}), "");
        let new = match self.exchange(login.timeout(limit.max(LOGIN_TIMEOUT))).await {
            Ok(Ok(response)) => response.token,
            // As when etcd has come back empty.
            Ok(Err(failure)) if failure.message.contains("not enabled") => String::new(),
            Ok(Err(failure)) if failure.message.contains("authentication failed") => {
                return Err(Miss::Final(Error::Denied("coordinator-user or coordinator-password is wrong".into())));
            }
            Ok(Err(EtcdFailure { message: cause, .. })) | Err(Miss::Unanswered(cause)) => {
                return Err(Miss::Unsent(cause));
            }
            Err(miss) => return Err(miss),
        };
        Ok(token.insert(new).clone())
    }

    async fn exchange(&self, request: RequestBuilder) -> Attempt<std::result::Result<Response, EtcdFailure>> {
        let missed = |error: reqwest::Error| {
            let cause = self.after_failure(&error);
            if error.is_connect() { Miss::Unsent(cause) } else { Miss::Unanswered(cause) }
        };
        let response = request.send().await.map_err(missed)?;
        let status = response.status();
        let body = response.bytes().await.map_err(missed)?;
        let first_line = body.split(|byte| *byte == b'\n').next().unwrap_or_default();
        Response::parse(first_line).ok_or_else(|| {
            let text: String = String::from_utf8_lossy(first_line).escape_debug().take(160).collect();
            if text.starts_with("CommonName of client") {
                return Miss::Final(Error::Denied(self.renew_after(COMMON_NAME_REFUSAL.into())));
            }
            Miss::Unanswered(format!("the answer is not that of etcd 3.4 or later ({status}: {text})"))
        })
    }

    /// Describes a failure to get through, and renews the client for the next try.
    fn after_failure(&self, error: &reqwest::Error) -> String {
        let hint = hint(&self.access, error).map(|hint| format!(" ({hint})")).unwrap_or_default();
        self.renew_after(root_cause(error) + &hint)
    }

    /// Certificates are renewed on disk, and it shows only when the old ones fail.
    fn renew_after(&self, cause: String) -> String {
        match self.client.lock().renew(&self.access) {
            Ok(()) => cause,
            Err(error) => format!("{cause}; the earlier files stay in use: {error:#}"),
        }
    }

    pub async fn local_address(&self) -> Option<IpAddr> {
        let mut remotes = Vec::new();
        for endpoint in &self.access.url.endpoints {
            remotes.extend(tokio::net::lookup_host(endpoint).await.into_iter().flatten());
        }
        let remote = remotes.into_iter().min_by_key(|it| (it.ip().is_loopback(), it.is_ipv6()))?;
        // Connecting a UDP socket only picks the route.
        let socket = std::net::UdpSocket::bind(if remote.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).ok()?;
        socket.connect(remote).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
    }
}
