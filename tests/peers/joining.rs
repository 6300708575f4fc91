//! Servers that come to a coordinator with data, with followers of their own, or with wrong settings.

use std::process::Command;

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

#[test]
fn etcd_may_need_tls_and_a_password_and_mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, options) in [("ca", ""), ("other", ""), ("etcd", signed)] {
        let line = format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}");
        let output = Command::new("openssl").args(line.split_whitespace()).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let path = |name: &str| folder.path().join(name);
    let mut etcd = EtcdCluster::with_tls(&path("ca.crt"), &path("etcd.crt"), &path("etcd.key"));
    etcd.require_login("app", "sesame", "test");
    let node = |authority: &str, password: &str| {
        let login = format!("--coordinator-user app --coordinator-password {password}");
        Server::builder().args(&format!("{login} --coordinator-ca-cert-file {}", path(authority).display()))
    };

    let shard = Shard::with_login(&etcd, node("ca.crt", "sesame").args("--requirepass open"), 2, Some("AUTH open"));
    shard.client(shard.primary()).call("SHARD FAILOVER").is("OK");
    shard.wait_until_whole();
    assert!(!(shard.nodes[0].log() + &shard.client(0).call("INFO everything").text()).contains("sesame"));

    let output = node("ca.crt", "guess").args(&joining(&etcd, "test")).fails_to_start();
    assert!(output.contains("coordinator-password is wrong") && !output.contains("guess"), "{output}");
    let distrustful = node("other.crt", "sesame").args(&joining(&etcd, "test")).start();
    until_info(&distrustful, "coordinator_error", "certificate");
    let nowhere = Port::reserve();
    let lost = Server::with(&format!("--coordinator etcd://127.0.0.1:{}/test", nowhere.number));
    lost.wait_for_log(&format!("cannot reach etcd at 127.0.0.1:{}: Connection refused", nowhere.number));
    until_info(&lost, "shard_no_primary_reason", "cannot reach etcd");
    lost.client().call("SET k 1").fails_with("READONLY");
}
