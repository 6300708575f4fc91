//! Whose certificates are accepted, by Redis's rules.
//!
//! A certificate must lead to a trusted authority, or be one of them. Its name is not checked: after a failover a
//! replica is pointed at its new primary by IP address, and a fleet commonly shares one certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::provider;

#[derive(Debug)]
pub struct Authorities {
    trusted: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    standard: Arc<dyn ClientCertVerifier>,
    clients_must_show_one: bool,
}

impl Authorities {
    pub fn new(trusted: Vec<CertificateDer<'static>>, clients_must_show_one: bool) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let roots = Arc::new(roots);
        let standard = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        Ok(Self { trusted, roots, standard: standard.build()?, clients_must_show_one })
    }

    /// After checking its dates, rustls refuses an authority's own certificate, such as `openssl req -x509` makes.
    fn allow_if_trusted(&self, certificate: &CertificateDer<'_>, verdict: Result<(), Error>) -> Result<(), Error> {
        match verdict {
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.trusted.contains(certificate) => Ok(()),
            verdict => verdict,
        }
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
        let algorithms = provider().signature_verification_algorithms.all;
        let parsed = ParsedCertificate::try_from(certificate)?;
        let verdict = verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, algorithms);
        self.allow_if_trusted(certificate, verdict).map(|()| ServerCertVerified::assertion())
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
        let verdict = self.standard.verify_client_cert(certificate, chain, now).map(drop);
        self.allow_if_trusted(certificate, verdict).map(|()| ClientCertVerified::assertion())
    }

    standard_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}
