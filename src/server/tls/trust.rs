//! Whose certificates are accepted, by Redis's rules.
//!
//! A certificate must lead to a self-signed root among the trusted ones, or be such a root. The other trusted ones only
//! help to build that chain. Its name is not checked: after a failover a replica is pointed at its new primary by IP
//! address, and a fleet commonly shares one certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
};
use tracing::warn;
use webpki::{EndEntityCert, KeyUsage, VerifiedPath, anchor_from_trusted_cert};

use super::certificate::{Certificate, Side};
use super::provider;

/// Authorities that have signed each other would make a chain endless.
const MAX_CHAIN_LEN: usize = 8;

#[derive(Debug)]
pub struct Authorities {
    trusted: Vec<CertificateDer<'static>>,
    /// For all but the chain.
    standard: Arc<dyn ClientCertVerifier>,
    clients_must_show_one: bool,
}

impl Authorities {
    pub fn new(trusted: Vec<CertificateDer<'static>>, clients_must_show_one: bool) -> anyhow::Result<Self> {
        if !trusted.iter().filter_map(Certificate::parse).any(|certificate| certificate.is_root()) {
            warn!("tls-ca-cert-file and tls-ca-cert-dir hold no self-signed root, so no certificate is trusted");
        }
        let mut names = RootCertStore::empty();
        names.add_parsable_certificates(trusted.iter().cloned());
        let standard = WebPkiClientVerifier::builder_with_provider(names.into(), provider()).build()?;
        Ok(Self { trusted, standard, clients_must_show_one })
    }

    fn verify(&self, own: &CertificateDer, shown: &[CertificateDer], side: Side, now: UnixTime) -> Result<(), Error> {
        let identity = Certificate::parse(own).ok_or(CertificateError::BadEncoding)?;
        if !identity.is_identity_for(side) {
            return Err(CertificateError::InvalidPurpose.into());
        } else if identity.is_root() && self.trusted.contains(own) {
            return identity.is_current(now).then_some(()).ok_or(CertificateError::Expired.into());
        }
        let (mut roots, mut depths, mut intermediates) = (Vec::new(), Vec::new(), Vec::new());
        for (der, is_trusted) in self.trusted.iter().map(|der| (der, true)).chain(shown.iter().map(|der| (der, false)))
        {
            match Certificate::parse(der).filter(|it| it.is_current(now) && it.is_authority_for(side)) {
                Some(root) if is_trusted && root.is_root() => {
                    roots.extend(anchor_from_trusted_cert(der));
                    depths.resize(roots.len(), root.most_intermediates());
                }
                Some(_) => intermediates.push(der.clone()),
                None => {}
            }
        }
        let check_depth = |path: &VerifiedPath| {
            let depth = path.intermediate_certificates().count();
            let fits = roots.iter().zip(&depths).any(|(root, most)| root == path.anchor() && depth <= *most);
            fits.then_some(()).ok_or(webpki::Error::PathLenConstraintViolated)
        };
        let usage = if side == Side::Client { KeyUsage::client_auth() } else { KeyUsage::server_auth() };
        let algorithms = provider().signature_verification_algorithms.all;
        let verdict = EndEntityCert::try_from(own).and_then(|own| {
            own.verify_for_usage(algorithms, &roots, &intermediates, now, usage, None, Some(&check_depth)).map(drop)
        });
        verdict.map_err(|error| match error {
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer.into(),
            error => CertificateError::Other(OtherError(Arc::new(error))).into(),
        })
    }
}

/// Adds the issuers of a certificate that stands alone, as far as they are among `known`.
pub fn complete(chain: &mut Vec<CertificateDer<'static>>, known: &[CertificateDer<'static>]) {
    let issuer_of = |der: &CertificateDer| {
        let issued = Certificate::parse(der).filter(|issued| !issued.is_root())?;
        let issuers = known.iter().filter_map(|der| Some((Certificate::parse(der)?, der)));
        let issuers = issuers.filter(|(issuer, _)| issuer.has_issued(&issued));
        issuers.max_by_key(|(issuer, _)| issuer.is_current(UnixTime::now())).map(|(_, der)| der.clone())
    };
    if let [own] = &chain[..] {
        *chain = std::iter::successors(Some(own.clone()), issuer_of).take(MAX_CHAIN_LEN).collect();
    }
}

/// Both traits check a handshake's signature the same way.
macro_rules! standard_signature_checks {
    ($($check:ident),*) => {
        $(fn $check(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.standard.$check(message, certificate, signature)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.standard.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(certificate, chain, Side::Server, now).map(|()| ServerCertVerified::assertion())
    }

    standard_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Authorities {
    fn client_auth_mandatory(&self) -> bool {
        self.clients_must_show_one
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(certificate, chain, Side::Client, now).map(|()| ClientCertVerified::assertion())
    }

    standard_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}
