//! TLS for clients and replicas. The `openssl` program makes the certificates and plays the client.

use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Builder, Port, Server, Workspace, wait_until};

const LEAF: &str = "-addext basicConstraints=CA:FALSE";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";

/// An authority `ca`, a certificate `own` that it has signed, and an unrelated, self-signed `stranger`.
struct Certificates(TempDir);

impl Certificates {
    fn make() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.issue("ca", "", "");
        certificates.issue("own", "ca", LEAF);
        certificates.issue("stranger", "", "");
        certificates
    }

    /// It is an authority unless `options` say otherwise, and self-signed if there is no issuer.
    fn issue(&self, name: &str, issuer: &str, options: &str) {
        let key = if options.contains("-newkey") { "" } else { "-newkey ec -pkeyopt ec_paramgen_curve:P-256" };
        let signed = if issuer.is_empty() { String::new() } else { format!("-CA {issuer}.crt -CAkey {issuer}.key") };
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.openssl(&format!("req -x509 -nodes {key} -subj /CN={name} {files} {signed} {options}"), "");
    }

    /// Signs a certificate again, to have ended long ago. Before OpenSSL 3.4 only `ca` can set dates.
    fn expire(&self, name: &str, issuer: &str) {
        let config = "[ca]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\npolicy=any\n[any]\ncommonName=supplied\n\
            [authority]\nbasicConstraints=CA:TRUE\n";
        std::fs::write(self.path("ca.cnf"), config).and(std::fs::write(self.path("index"), "")).unwrap();
        self.openssl(&format!("req -new -key {name}.key -subj /CN={name} -out request"), "");
        let how = "ca -batch -notext -config ca.cnf -name ca -md sha256 -extensions authority -in request";
        let dates = "-startdate 20200101000000Z -enddate 20210101000000Z";
        let expired = self.openssl(&format!("{how} {dates} -cert {issuer}.crt -keyfile {issuer}.key"), "");
        assert!(expired.contains("CERTIFICATE"));
        std::fs::write(self.path(&format!("{name}.crt")), expired).unwrap();
    }

    fn bundle(&self, name: &str, parts: &str) {
        let read = |part| std::fs::read_to_string(self.path(&format!("{part}.crt"))).unwrap();
        std::fs::write(self.path(&format!("{name}.crt")), parts.split(' ').map(read).collect::<String>()).unwrap();
    }

    fn openssl(&self, line: &str, input: &str) -> String {
        let mut command = Command::new("openssl");
        command.args(line.split_whitespace()).current_dir(&self.0).stderr(Stdio::null());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("openssl is installed");
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    fn server(&self, identity: &str, trusted: &str) -> Builder {
        let [cert, key, ca] =
            [(identity, "crt"), (identity, "key"), (trusted, "crt")].map(|(a, b)| self.path(&format!("{a}.{b}")));
        Server::builder().args(&format!("--tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {ca}"))
    }

    fn can_ping(&self, port: &Port, options: &str) -> bool {
        let line = format!("s_client -quiet -verify_return_error -connect 127.0.0.1:{} {options}", port.number);
        self.openssl(&line, "PING\r\nQUIT\r\n") == "+PONG\r\n+OK\r\n"
    }
}

#[test]
fn clients_need_a_trusted_certificate_unless_that_is_turned_off() {
    let (certificates, port) = (Certificates::make(), Port::reserve());
    let server = certificates.server("own", "ca").args(&format!("--tls-port {}", port.number)).start();
    assert!(certificates.can_ping(&port, "-CAfile ca.crt -cert own.crt -key own.key"));
    assert!(!certificates.can_ping(&port, "-CAfile ca.crt -cert stranger.crt -key stranger.key"));
    assert!(!certificates.can_ping(&port, "-CAfile ca.crt"));

    let mut admin = server.client();
    admin.call("CONFIG SET tls-auth-clients no tls-protocols TLSv1.3").is("OK");
    assert!(certificates.can_ping(&port, "-CAfile ca.crt"));
    assert!(!certificates.can_ping(&port, "-CAfile ca.crt -tls1_2"));

    let [cert, key] = ["stranger.crt", "stranger.key"].map(|file| certificates.path(file));
    admin.call(format!("CONFIG SET tls-cert-file {cert}")).contains("does not belong to the certificate");
    admin.call(format!("CONFIG SET tls-cert-file {cert} tls-key-file {key}")).is("OK");
    assert!(certificates.can_ping(&port, "-CAfile stranger.crt"));
}

#[test]
fn a_clients_whole_chain_must_be_sound() {
    let (certificates, port) = (Certificates::make(), Port::reserve());
    // An authority in the CA file: its issuer, its options, and whether its clients are let in.
    let authorities = [
        ("root", "", "", true),
        ("intermediate", "ca", "", true),
        ("expired-root", "", "", false),
        ("expired-intermediate", "ca", "", false),
        ("under-expired", "expired-root", "", false),
        ("leaf", "ca", LEAF, false),
        ("self-signed-leaf", "", LEAF, false),
        ("rootless", "stranger", "", false),
        ("may-not-sign", "ca", "-addext keyUsage=digitalSignature", false),
        ("for-servers", "", "-addext extendedKeyUsage=serverAuth", false),
        ("shallow", "", "-addext basicConstraints=CA:TRUE,pathlen:0", true),
        ("too-deep", "shallow", "", false),
    ];
    for (name, issuer, options, _) in authorities {
        certificates.issue(name, issuer, options);
        certificates.issue(&format!("{name}-client"), name, LEAF);
    }
    certificates.expire("expired-root", "expired-root");
    certificates.expire("expired-intermediate", "ca");
    certificates.issue("cannot-sign", "ca", &format!("{LEAF} -addext keyUsage=keyEncipherment"));
    certificates.bundle("all", &format!("ca {}", authorities.map(|(name, ..)| name).join(" ")));
    let _server = certificates.server("own", "all").args(&format!("--tls-port {}", port.number)).start();
    let admits = |name: &str| certificates.can_ping(&port, &format!("-CAfile ca.crt -cert {name}.crt -key {name}.key"));
    for (name, _, _, is_sound) in authorities {
        assert_eq!(admits(&format!("{name}-client")), is_sound, "{name}");
    }
    assert_eq!(["root", "expired-root", "rootless", "cannot-sign"].map(admits), [true, false, false, false]);
}

#[test]
fn each_type_of_key_serves_with_its_chain_completed_from_the_ca_file() {
    let certificates = Certificates::make();
    certificates.issue("intermediate", "ca", "");
    certificates.bundle("both", "intermediate ca");
    for key in ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-384", P521] {
        let port = Port::reserve();
        certificates.issue("own", "intermediate", &format!("{LEAF} -newkey {key}"));
        let _server = certificates.server("own", "both").args(&format!("--tls-port {}", port.number)).start();
        for version in ["-tls1_2", "-tls1_3"] {
            let options = format!("{version} -CAfile ca.crt -cert own.crt -key own.key");
            assert!(certificates.can_ping(&port, &options), "{key} {version}");
        }
    }
    certificates.issue("own", "ca", "-newkey ed448");
    assert!(certificates.server("own", "ca").args("--tls-port 1").fails_to_start().contains("or Ed25519"));
}

#[test]
fn an_authority_on_p521_vouches_only_for_what_it_has_signed() {
    let (certificates, port) = (Certificates::make(), Port::reserve());
    // Two authorities of one name: only the signature tells them apart.
    let authority = format!("-newkey {P521}");
    certificates.issue("ca", "", &authority);
    certificates.issue("forged", "ca", LEAF);
    certificates.issue("ca", "", &authority);
    certificates.issue("own", "ca", &format!("{LEAF} -newkey {P521} -addext subjectAltName=IP:127.0.0.1"));
    certificates.openssl("ec -in own.key -out sec1.key", "");
    std::fs::rename(certificates.path("sec1.key"), certificates.path("own.key")).unwrap();
    let _server = certificates.server("own", "ca").args(&format!("--tls-port {}", port.number)).start();
    for hash in ["sha256", "sha384", "sha512"] {
        certificates.issue(hash, "ca", &format!("{LEAF} -{hash}"));
        assert!(certificates.can_ping(&port, &format!("-tls1_2 -CAfile ca.crt -cert {hash}.crt -key {hash}.key")));
    }
    assert!(!certificates.can_ping(&port, "-CAfile ca.crt -cert forged.crt -key forged.key"));
    let [ca, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|file| certificates.path(file));
    let status = format!("status rediss://127.0.0.1:{} --cacert {ca} --cert {cert} --key {key}", port.number);
    Workspace::new().run(status).exits(0).says("primary");
}

#[test]
fn migrate_uses_tls_under_tls_cluster() {
    let (certificates, port) = (Certificates::make(), Port::reserve());
    let target = certificates.server("own", "ca").args(&format!("--tls-port {}", port.number)).start();
    let source = certificates.server("own", "ca").start();
    let mut client = source.client();
    client.call("CONFIG SET tls-cluster yes").contains("tls-cluster needs tls-replication");
    client.call("CONFIG SET tls-cluster yes tls-replication yes").is("OK");
    client.call("SETRANGE k 300000 v").succeeds();
    client.call(format!("MIGRATE 127.0.0.1 {} k 0 20000", port.number)).is("OK");
    target.client().call("STRLEN k").is(300001);
}

#[test]
fn a_replica_follows_only_a_primary_that_it_trusts() {
    let certificates = Certificates::make();
    for (identity, trusted, other) in [("own", "ca", "stranger"), ("stranger", "stranger", "ca")] {
        let port = Port::reserve();
        let primary = certificates.server(identity, trusted).args(&format!("--tls-port {}", port.number)).start();
        let follow = format!("--tls-replication yes --replicaof 127.0.0.1 {}", port.number);
        let [replica, wary] = [trusted, other].map(|ca| certificates.server(identity, ca).args(&follow).start());
        primary.client().call("SET k v").is("OK");
        replica.client().wait_for_reply("GET k", "v");
        wary.wait_for_log("invalid peer certificate");
    }
}

#[test]
fn cluster_clients_are_given_ports_of_the_kind_that_they_came_by() {
    let (certificates, ports) = (Certificates::make(), [Port::reserve(), Port::reserve()]);
    let member = |port: &Port| {
        certificates
            .server("own", "ca")
            .args(&format!("--cluster-enabled yes --tls-auth-clients no --tls-port {}", port.number))
    };
    let primary = member(&ports[0]).start();
    let replica = member(&ports[1]).replica_of(&primary).start();
    let ask = |request| {
        certificates.openssl(
            &format!("s_client -quiet -connect 127.0.0.1:{}", ports[1].number),
            &format!("{request}\r\nQUIT\r\n"),
        )
    };
    wait_until("the members are known", || {
        ports.iter().all(|port| ask("CLUSTER SLOTS").contains(&format!(":{}\r", port.number)))
    });
    assert!(ask("GET a").starts_with(&format!("-MOVED 15495 127.0.0.1:{}\r", ports[0].number)));
    replica.client().call("GET a").fails_with(&format!("MOVED 15495 127.0.0.1:{}", primary.port()));
}

#[test]
fn missing_files_stop_start_up() {
    let output = Server::builder().args("--tls-port 1 --tls-cert-file no.crt --tls-key-file no.key").fails_to_start();
    assert!(output.contains("cannot read an unencrypted private key from \"no.key\""), "{output}");
}

#[test]
fn pem_files_may_start_with_a_byte_order_mark() {
    let (certificates, port) = (Certificates::make(), Port::reserve());
    for path in ["own.crt", "own.key", "ca.crt"].map(|file| certificates.path(file)) {
        std::fs::write(&path, format!("\u{feff}{}", std::fs::read_to_string(&path).unwrap())).unwrap();
    }
    let _server = certificates.server("own", "ca").args(&format!("--tls-port {}", port.number)).start();
    assert!(certificates.can_ping(&port, "-CAfile ca.crt -cert own.crt -key own.key"));
}
