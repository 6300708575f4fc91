//! Servers that come to a coordinator with data, with followers of their own, or with wrong settings.

use crate::certificates::Certificates;
use crate::failover::{roles, shard_of, until_info, until_reply};
use crate::support::{EtcdCluster, Pair, Port, Program, Server, Shard};

fn joining(etcd: &EtcdCluster, name: &str) -> String {
    format!("--coordinator {}", etcd.url(name))
}

fn restart_with(server: &mut Server, args: &str) {
    server.set_args(args);
    server.restart();
}

fn holding(request: &str) -> Server {
    let server = Server::start();
    server.client().call(request).is("OK");
    server
}

#[test]
fn data_wins_over_an_empty_primary_and_unrelated_data_stays_out() {
    let etcd = EtcdCluster::start(1);
    let empty = Server::with(&joining(&etcd, "test"));
    until_info(&empty, "shard_has_primary", "1");
    let (mut first, mut second) = (holding("SET k first"), holding("SET k second"));
    restart_with(&mut first, &joining(&etcd, "test"));
    until_reply(&empty, "GET k", "first");
    until_info(&first, "role", "master");

    restart_with(&mut second, &joining(&etcd, "test"));
    until_info(&second, "shard_no_primary_reason", "has data that the shard lacks");
    second.client().call("GET k").is("second");
    second.client().call("SET k x").fails_with("READONLY");
    first.client().call("GET k").is("first");
}

#[test]
fn a_pair_joins_in_either_order_with_its_latest_writes() {
    let etcd = EtcdCluster::start(1);
    for name in ["primary-first", "replica-first", "replica-that-forgot-first"] {
        let Pair { mut primary, mut replica } = Pair::of(Server::builder(), Server::builder());
        primary.client().call("SET k 1").is("OK");
        until_reply(&replica, "GET k", "1");
        let (args, follows) = (joining(&etcd, name), format!(" --replicaof 127.0.0.1 {}", primary.port()));
        match name {
            "primary-first" => restart_with(&mut primary, &args),
            "replica-first" => {
                restart_with(&mut replica, &(args.clone() + &follows));
                until_info(&replica, "shard_no_primary_reason", "has not joined");
            }
            _ => {
                restart_with(&mut replica, &args);
                until_info(&replica, "shard_has_primary", "1");
            }
        }
        until_reply(&primary, "SET k 2", "OK");
        match name {
            "primary-first" => restart_with(&mut replica, &(args + &follows)),
            _ => restart_with(&mut primary, &args),
        }
        let shard = Shard::from_running(vec![primary, replica]);
        assert_eq!(shard.primary(), 0, "{name}");
        until_reply(&shard.nodes[1], "GET k", "2");
    }
}

#[test]
fn replicas_with_no_coordinator_follow_but_are_not_waited_for() {
    let (_etcd, shard) = shard_of(2);
    let [primary, member] = roles(&shard);
    let stock = Program::Redis.builder().replica_of(&shard.nodes[primary]).start();
    let plain = Server::builder().replica_of(&shard.nodes[member]).start();
    shard.client(primary).call("SET k 1").is("OK");
    [&stock, &plain].into_iter().for_each(|follower| until_reply(follower, "GET k", "1"));
    stock.pause();
    shard.client(primary).call("INCR k").is(2);
    assert_eq!(shard.client(primary).info_int("shard_in_sync_count"), 2);
    until_reply(&plain, "GET k", "2");
}

/// Whether OpenSSL can make one depends on its release.
const VERSION_1_CERTIFICATE: &str = "\
-----BEGIN CERTIFICATE-----
MIHWMIGJAhQUsbrxGAZmW4BPQdIU3UePKcA6PTAFBgMrZXAwDjEMMAoGA1UECgwD
b2xkMB4XDTI3MDEwNTA0NDc1MVoXDTI3MDEwNjA0NDc1MVowDjEMMAoGA1UECgwD
b2xkMCowBQYDK2VwAyEAV1zn2IHLNf/9bQC7TLHgFQs2O8a8UekCNjL/qm62384w
BQYDK2VwA0EA/ogMAtJzo3c82OGBtA9CGoOgHLNW23l4V1UqaBI/Ywc7YVdtkK31
GfI7+vDeWsbCAL+hVL/oWD6OxNLlLhzPAw==
-----END CERTIFICATE-----";

#[test]
fn etcd_may_need_tls_and_a_password_and_mistakes_are_named() {
    let certificates = Certificates::make();
    certificates.issue("app", "/O=app", Some("ca"));
    let path = |file: &str| certificates.path(file);
    let mut etcd = EtcdCluster::with_tls(&path("ca.crt"), &path("own.crt"), &path("own.key"));
    etcd.require_login("app", "sesame", "test");
    let trusting = |authority: &str| format!("--coordinator-ca-cert-file {}.crt", path(authority));
    let node = |authority: &str, identity: &str, password: &str| {
        let identity = format!("--coordinator-cert-file {0}.crt --coordinator-key-file {0}.key", path(identity));
        let login = format!("--coordinator-user app --coordinator-password {password}");
        Server::builder().args(&format!("{} {identity} {login}", trusting(authority)))
    };

    let shard = Shard::with_login(&etcd, node("ca", "app", "sesame").args("--requirepass open"), 2, Some("AUTH open"));
    shard.client(shard.primary()).call("SHARD FAILOVER").is("OK");
    shard.wait_until_whole();
    assert!(!(shard.nodes[0].log() + &shard.client(0).call("INFO everything").text()).contains("sesame"));

    std::fs::write(path("old.crt"), VERSION_1_CERTIFICATE).unwrap();
    for identity in ["old", "absent"] {
        std::fs::copy(path("app.key"), path(&format!("{identity}.key"))).unwrap();
    }
    for (identity, password, cause) in [
        ("app", "guess", "coordinator-password is wrong"),
        ("own", "sesame", "coordinator-cert-file has a Common Name"),
        ("old", "sesame", "coordinator-cert-file is X.509 version 1"),
        ("absent", "sesame", "cannot read coordinator-cert-file"),
    ] {
        let patient = node("ca", identity, password).args("--failover-timeout 60000");
        let output = patient.args(&joining(&etcd, "test")).fails_to_start();
        assert!(output.contains(cause) && !output.contains(password), "{output}");
    }
    let nameless = Server::with(&format!("{} {}", joining(&etcd, "test"), trusting("ca")));
    until_info(&nameless, "coordinator_error", "set coordinator-cert-file");

    // Its files are put right one by one while it runs, by an editor that adds a byte-order mark.
    certificates.issue("other", "/CN=other", None);
    certificates.issue("stranger", "/O=app", Some("other"));
    let renewed = node("other", "stranger", "sesame").args(&joining(&etcd, "test")).args("--shard other").start();
    until_info(&renewed, "coordinator_error", "check coordinator-ca-cert-file");
    for (file, content, field, outcome) in [
        ("other.crt", "ca.crt", "coordinator_error", "etcd refuses coordinator-cert-file"),
        ("stranger.crt", "app.crt", "coordinator_error", "the earlier files stay in use"),
        ("stranger.key", "app.key", "coordinator_status", "up"),
    ] {
        std::fs::write(path(file), format!("\u{feff}{}", std::fs::read_to_string(path(content)).unwrap())).unwrap();
        until_info(&renewed, field, outcome);
    }

    let nowhere = Port::reserve();
    let lost = Server::with(&format!("--coordinator etcd://127.0.0.1:{}/test", nowhere.number));
    lost.wait_for_log(&format!("cannot reach etcd at 127.0.0.1:{}: Connection refused", nowhere.number));
    until_info(&lost, "shard_no_primary_reason", "cannot reach etcd");
    lost.client().call("SET k 1").fails_with("READONLY");
}
