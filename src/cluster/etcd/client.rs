//! The HTTP client for etcd, and the certificate files that it is made from.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Certificate, Client, Identity};

use super::EtcdAccess;
use crate::text::without_byte_order_mark;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// etcd's JSON gateway checks this before any password, once it has both `--client-cert-auth` and logins.
pub const COMMON_NAME_REFUSAL: &str = "coordinator-cert-file has a Common Name, which etcd's JSON gateway refuses when \
    logins are enabled. Use a certificate whose subject has no CN, with coordinator-user and coordinator-password";

#[derive(PartialEq)]
struct PemFile {
    /// The setting and its path.
    label: String,
    text: Vec<u8>,
}

#[derive(PartialEq)]
struct PemFiles {
    authorities: Option<PemFile>,
    chain: Option<PemFile>,
    key: Option<PemFile>,
}

impl PemFiles {
    fn read(access: &EtcdAccess) -> Result<Self> {
        let read = |setting: &str, path: &Option<PathBuf>| {
            let Some(path) = path else { return anyhow::Ok(None) };
            let label = format!("{setting} {path:?}");
            let text = std::fs::read(path).with_context(|| format!("cannot read {label}"))?;
            Ok(Some(PemFile { label, text: without_byte_order_mark(&text).into() }))
        };
        Ok(Self {
            authorities: read("coordinator-ca-cert-file", &access.ca_cert_file)?,
            chain: read("coordinator-cert-file", &access.cert_file)?,
            key: read("coordinator-key-file", &access.key_file)?,
        })
    }

    fn client(&self, uses_tls: bool) -> Result<Client> {
        let labels =
            Vec::from_iter([&self.authorities, &self.chain, &self.key].into_iter().flatten().map(|it| &*it.label));
        ensure!(uses_tls || labels.is_empty(), "certificates for etcd are set, but its address is not etcds://");
        // It fails only if there is a provider already.
        #[expect(deprecated, reason = "the same provider as for clients")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder = builder.connect_timeout(CONNECT_TIMEOUT);
        if let Some(PemFile { label, text }) = &self.authorities {
            let authorities = Certificate::from_pem_bundle(text).unwrap_or_default();
            ensure!(!authorities.is_empty(), "{label} holds no PEM certificate");
            builder = builder.tls_certs_only(authorities);
        } else if !uses_tls {
            builder = builder.tls_certs_only([]);
        }
        match (&self.chain, &self.key) {
            (None, None) => {}
            (Some(chain), Some(key)) => {
                let identity = Identity::from_pem(&[&*chain.text, &*key.text].join(&b'\n'));
                let unusable = || format!("cannot use {} with {}", chain.label, key.label);
                builder = builder.identity(identity.with_context(unusable)?);
            }
            _ => bail!("coordinator-cert-file and coordinator-key-file go together"),
        }
        builder.build().map_err(|error| match root_cause(&error) {
            cause if cause.contains("UnsupportedCertVersion") => anyhow!(
                "coordinator-cert-file is X.509 version 1, and version 3 is needed: issue it again with an extension, \
                 such as extendedKeyUsage=clientAuth"
            ),
            cause if labels.is_empty() => anyhow!("cannot set up the client for etcd: {cause}"),
            cause => anyhow!("cannot use {}: {cause}", labels.join(" with ")),
        })
    }
}

pub struct EtcdClient {
    pub http: Client,
    files: PemFiles,
}

impl EtcdClient {
    pub fn new(access: &EtcdAccess) -> Result<Self> {
        let files = PemFiles::read(access)?;
        Ok(Self { http: files.client(access.url.uses_tls)?, files })
    }

    /// Takes up files that have changed, unless they cannot be used, as in the middle of a renewal.
    pub fn renew(&mut self, access: &EtcdAccess) -> Result<()> {
        let files = PemFiles::read(access)?;
        if files != self.files {
            *self = Self { http: files.client(access.url.uses_tls)?, files };
        }
        Ok(())
    }
}

pub fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    if error.is_timeout() { "timed out".into() } else { causes.last().map(ToString::to_string).unwrap_or_default() }
}

/// What to look at after a request has failed. etcd 3.4 sends the same alert for every fault of a certificate.
pub fn hint(access: &EtcdAccess, error: &reqwest::Error) -> Option<&'static str> {
    let cause = root_cause(error);
    let alert = cause.strip_prefix("received fatal alert: ").unwrap_or_default();
    let is_refused = alert.contains("Certificate") || alert == "UnknownCA";
    if !access.url.uses_tls {
        (!error.is_timeout() && !error.is_connect()).then_some("is that etcd, and without TLS?")
    } else if is_refused && access.cert_file.is_none() {
        Some("etcd asks for a certificate: set coordinator-cert-file and coordinator-key-file")
    } else if is_refused {
        Some("etcd refuses coordinator-cert-file: is it in date, for clients, and signed by etcd's --trusted-ca-file?")
    } else {
        let is_untrusted = cause.contains("UnknownIssuer") || cause.contains("BadSignature");
        is_untrusted.then_some("etcd's certificate is not trusted: check coordinator-ca-cert-file")
    }
}
