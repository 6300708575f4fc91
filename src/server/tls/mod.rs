//! TLS for clients and for the link to a primary, set up from the `tls-*` settings.
//!
//! Files are read when a [`Tls`] is built, never during a handshake.

mod certificate;
mod provider;
mod trust;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion, version};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::config::{ClientCertificates, Config, TlsVersions};
use crate::text::without_byte_order_mark;
pub use provider::provider;
use trust::Authorities;

const KEY_TYPES: &str = "it must be RSA of 2,048 to 4,096 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

#[derive(Clone, Default)]
pub struct Tls {
    acceptor: Option<TlsAcceptor>,
    connector: Option<TlsConnector>,
}

impl Tls {
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        ensure!(config.tls_replication || !config.tls_cluster, "tls-cluster needs tls-replication");
        Ok(Self {
            acceptor: (config.tls_port != 0).then(|| acceptor(config)).transpose()?,
            connector: config.tls_replication.then(|| connector(config)).transpose()?,
        })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        self.acceptor.as_ref().ok_or_else(|| io::Error::other("tls-port is off"))?.accept(socket).await
    }

    /// Secures a connection to the server at `host`.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.connector.as_ref().ok_or_else(|| io::Error::other("tls-replication is off"))?.connect(name, socket).await
    }
}

fn acceptor(config: &Config) -> anyhow::Result<TlsAcceptor> {
    let identity = identity(config, &config.tls_cert_file, &config.tls_key_file)?;
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_protocol_versions(versions(config))?;
    let builder = match config.tls_auth_clients {
        ClientCertificates::Ignored => builder.with_no_client_auth(),
        _ => builder.with_client_cert_verifier(authorities(config, "tls-auth-clients")?),
    };
    let identity = identity.context("tls-port needs tls-cert-file and tls-key-file")?;
    Ok(Arc::new(builder.with_cert_resolver(identity)).into())
}

fn connector(config: &Config) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions(config))?
        .dangerous()
        .with_custom_certificate_verifier(authorities(config, "tls-replication")?);
    let identity = match identity(config, &config.tls_client_cert_file, &config.tls_client_key_file)? {
        None => identity(config, &config.tls_cert_file, &config.tls_key_file)?,
        own => own,
    };
    let client = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(client).into())
}

fn versions(config: &Config) -> &'static [&'static SupportedProtocolVersion] {
    static BOTH: [&SupportedProtocolVersion; 2] = [&version::TLS12, &version::TLS13];
    match config.tls_protocols {
        TlsVersions::V1_2 => &BOTH[..1],
        TlsVersions::V1_3 => &BOTH[1..],
        _ => &BOTH,
    }
}

fn identity(
    config: &Config,
    chain: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> anyhow::Result<Option<Arc<SingleCertAndKey>>> {
    let (chain_path, key_path) = match (chain, key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        (Some(only), None) | (None, Some(only)) => bail!("{only:?} is only half of a certificate and key pair"),
    };
    let key = read_pem(key_path)
        .and_then(|pem| Ok(PrivateKeyDer::from_pem_slice(&pem)?))
        .with_context(|| format!("cannot read an unencrypted private key from {key_path:?}"))?;
    let key = provider()
        .key_provider
        .load_private_key(key)
        .with_context(|| format!("cannot use the key {key_path:?}: {KEY_TYPES}"))?;
    let mut chain = certificates(chain_path)?;
    // Where the authorities are needed to check a peer, a failure to read them is reported there.
    trust::complete(&mut chain, &trusted(config).unwrap_or_default());
    let identity = CertifiedKey::new(chain, key);
    // Any other failure means a certificate that rustls cannot parse, such as version 1, which clients may still take.
    let is_mismatch = matches!(identity.keys_match(), Err(rustls::Error::InconsistentKeys(_)));
    ensure!(!is_mismatch, "the key {key_path:?} does not belong to the certificate {chain_path:?}");
    Ok(Some(Arc::new(identity.into())))
}

fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    Ok(without_byte_order_mark(&std::fs::read(path)?).into())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = read_pem(path)
        .and_then(|pem| Ok(CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?))
        .with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!found.is_empty(), "{path:?} holds no PEM certificate");
    Ok(found)
}

fn trusted(config: &Config) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let mut trusted = config.tls_ca_cert_file.as_deref().map(certificates).transpose()?.unwrap_or_default();
    if let Some(folder) = &config.tls_ca_cert_dir {
        let entries = folder.read_dir().with_context(|| format!("cannot read {folder:?}"))?;
        trusted.extend(entries.flatten().filter_map(|entry| certificates(&entry.path()).ok()).flatten());
    }
    Ok(trusted)
}

fn authorities(config: &Config, needed_by: &str) -> anyhow::Result<Arc<Authorities>> {
    let trusted = trusted(config)?;
    ensure!(!trusted.is_empty(), "{needed_by} needs certificates in tls-ca-cert-file or tls-ca-cert-dir");
    Ok(Arc::new(Authorities::new(trusted, config.tls_auth_clients == ClientCertificates::Required)?))
}
