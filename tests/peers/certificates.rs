//! Certificates for 127.0.0.1, made by the `openssl` program.

use std::process::Command;

use tempfile::TempDir;

/// An authority `ca`, and a certificate `own` that it has signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.issue("ca", "/CN=ca", None);
        certificates.issue("own", "/CN=own", Some("ca"));
        certificates
    }

    /// Writes `NAME.crt` and `NAME.key`. With no issuer it is an authority.
    pub fn issue(&self, name: &str, subject: &str, issuer: Option<&str>) {
        let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        let signed = issuer.map(|it| format!("-CA {it}.crt -CAkey {it}.key {leaf}")).unwrap_or_default();
        let line = format!("{request} -subj {subject} -keyout {name}.key -out {name}.crt {signed}");
        let output = Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }
}
