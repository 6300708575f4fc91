//! What OpenSSL, and so Redis, asks of a certificate beyond what webpki does. webpki takes a root on trust, and reads
//! no key usage.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

/// The end of a connection whose certificate is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer) -> Option<Self> {
        X509Certificate::from_der(der).ok().map(|(_, parsed)| Self(parsed))
    }

    pub fn is_root(&self) -> bool {
        self.has_issued(self)
    }

    /// Going by names and key ids. The signature is not checked.
    pub fn has_issued(&self, other: &Self) -> bool {
        let own_id = self.extensions().find_map(|extension| match extension {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0),
            _ => None,
        });
        let wanted_id = other.extensions().find_map(|extension| match extension {
            ParsedExtension::AuthorityKeyIdentifier(id) => id.key_identifier.as_ref().map(|id| id.0),
            _ => None,
        });
        self.0.subject() == other.0.issuer() && own_id.zip(wanted_id).is_none_or(|(own, wanted)| own == wanted)
    }

    pub fn is_current(&self, now: UnixTime) -> bool {
        let validity = self.0.validity();
        (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&(now.as_secs() as i64))
    }

    /// Whether it may vouch for a certificate of that side.
    pub fn is_authority_for(&self, side: Side) -> bool {
        let is_authority = match (self.0.basic_constraints(), self.0.key_usage()) {
            (Ok(Some(constraints)), _) => constraints.value.ca,
            (Ok(None), Ok(usage)) => usage.is_some() || self.0.version() == X509Version::V1,
            _ => false,
        };
        is_authority && self.allows(side, |usage| usage.key_cert_sign())
    }

    /// Whether that side may show it as its own.
    pub fn is_identity_for(&self, side: Side) -> bool {
        self.allows(side, |usage| {
            usage.digital_signature() || usage.key_agreement() || side == Side::Server && usage.key_encipherment()
        })
    }

    /// How many authorities may stand between it and an identity.
    pub fn most_intermediates(&self) -> usize {
        let limit = self.0.basic_constraints().ok().flatten().and_then(|it| it.value.path_len_constraint);
        limit.map_or(usize::MAX, |limit| limit as usize)
    }

    fn allows(&self, side: Side, is_enough: impl Fn(&x509_parser::extensions::KeyUsage) -> bool) -> bool {
        self.0.extensions().iter().all(|extension| match extension.parsed_extension() {
            ParsedExtension::KeyUsage(usage) => is_enough(usage),
            ParsedExtension::ExtendedKeyUsage(usage) if side == Side::Client => usage.client_auth,
            ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth,
            ParsedExtension::NSCertType(kind) if !self.is_root() && side == Side::Client => {
                kind.ssl_client() || kind.ssl_ca()
            }
            ParsedExtension::NSCertType(kind) if !self.is_root() => kind.ssl_server() || kind.ssl_ca(),
            ParsedExtension::UnsupportedExtension { .. } | ParsedExtension::ParseError { .. } => !extension.critical,
            _ => true,
        })
    }

    fn extensions(&self) -> impl Iterator<Item = &ParsedExtension<'a>> {
        self.0.extensions().iter().map(|extension| extension.parsed_extension())
    }
}
