//! The cryptography behind TLS: ring's, which is small and quick to build, and ECDSA on P-521, which ring lacks.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{self, Signature, VerifyingKey};
use p521::pkcs8::DecodePrivateKey;
use rustls::crypto::{CryptoProvider, KeyProvider, ring};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    alg_id,
};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

static CHECKS: [&dyn SignatureVerificationAlgorithm; 3] = [
    &P521Check(alg_id::ECDSA_SHA512, |message| Sha512::digest(message).to_vec()),
    &P521Check(alg_id::ECDSA_SHA384, |message| Sha384::digest(message).to_vec()),
    &P521Check(alg_id::ECDSA_SHA256, |message| Sha256::digest(message).to_vec()),
];

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
        let mut provider = CryptoProvider { key_provider: &KeyLoader, ..ring::default_provider() };
        let checks = &mut provider.signature_verification_algorithms;
        checks.all = [checks.all, &CHECKS].concat().leak();
        // In TLS 1.2 a scheme names only the hash, whatever the curve. In TLS 1.3 its first check alone counts.
        let widened = checks.mapping.iter().map(|&(scheme, known)| match scheme {
            SignatureScheme::ECDSA_NISTP384_SHA384 => (scheme, &*[known, &CHECKS[1..2]].concat().leak()),
            SignatureScheme::ECDSA_NISTP256_SHA256 => (scheme, &*[known, &CHECKS[2..]].concat().leak()),
            _ => (scheme, known),
        });
        checks.mapping = Vec::from_iter(widened.chain([(SCHEME, &CHECKS[..1])])).leak();
        provider.into()
    });
    PROVIDER.clone()
}

#[derive(Debug)]
struct P521Check(AlgorithmIdentifier, fn(&[u8]) -> Vec<u8>);

impl SignatureVerificationAlgorithm for P521Check {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        VerifyingKey::from_sec1_bytes(key)
            .and_then(|key| key.verify_prehash(&self.1(message), &Signature::from_der(signature)?))
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug)]
struct KeyLoader;

impl KeyProvider for KeyLoader {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let on_p521 = match &der {
            PrivateKeyDer::Pkcs8(key) => p521::SecretKey::from_pkcs8_der(key.secret_pkcs8_der()).ok(),
            PrivateKeyDer::Sec1(key) => p521::SecretKey::from_sec1_der(key.secret_sec1_der()).ok(),
            _ => None,
        };
        match on_p521 {
            Some(key) => Ok(Arc::new(P521Key(key.into()))),
            None => ring::sign::any_supported_type(&der),
        }
    }
}

#[derive(Clone, Debug)]
struct P521Key(ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: Signature = self.0.try_sign(message).map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
