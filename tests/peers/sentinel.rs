//! A failover run by three stock Sentinels.

use crate::support::{Client, Program, Server, assert_same_data, wait_caught_up, wait_for, wait_until};

const LIBRARY: &str = "#!lua name=counter
redis.register_function{function_name = 'bump', flags = {'atomic'}, callback = function() return redis.call('INCR', 'n') end}";

/// Longer than any test, in milliseconds.
const NEVER: u32 = 600_000;

/// Three that know each other and both replicas, and as yet take no silence for a failure.
///
/// Only the first has a quorum that can be reached. The others vote for it, so no election is split and held again.
fn start_sentinels(program: &Program, primary: &Server) -> [Server; 3] {
    let sentinels = [2, 4, 4].map(|quorum| {
        let config = format!(
            "bind 127.0.0.1\nsentinel monitor main 127.0.0.1 {} {quorum}\n\
             sentinel down-after-milliseconds main {NEVER}\nsentinel failover-timeout main 15000\n",
            primary.port()
        );
        let sentinel = program.builder().config(config).args("--sentinel").start();
        // By default a Sentinel that is held up for two seconds, as by an fsync of its config, stands still for thirty.
        sentinel
            .client()
            .call(format!("SENTINEL DEBUG tilt-trigger {NEVER} info-period 500 publish-period 500"))
            .is("OK");
        sentinel
    });
    for mut sentinel in sentinels.each_ref().map(Server::client) {
        wait_until("the Sentinel knows everyone", || {
            let state = sentinel.call("SENTINEL MASTER main");
            ["num-slaves", "num-other-sentinels"].iter().all(|count| state.field(count).text() == "2")
        });
    }
    sentinels
}

fn set_patience(sentinels: &[Server], millis: u32) {
    for sentinel in sentinels {
        sentinel.client().call(format!("SENTINEL SET main down-after-milliseconds {millis}")).is("OK");
    }
}

fn wait_for_both_links(sentinel: &mut Client, status: &str) {
    wait_until(&format!("the Sentinel sees both links as {status}"), || {
        let replicas = sentinel.call("SENTINEL REPLICAS main");
        replicas.items().iter().all(|replica| replica.field("master-link-status").text() == status)
    });
}

fn fail_over_with(sentinel: &Program) {
    let mut primary = Server::builder().config("").start();
    primary.client().load(LIBRARY);
    let replicas =
        [(); 2].map(|()| Server::builder().config(format!("replicaof 127.0.0.1 {}", primary.port())).start());
    replicas.iter().for_each(|replica| wait_caught_up(&mut primary.client(), &mut replica.client()));
    let sentinels = start_sentinels(sentinel, &primary);
    let mut leader = sentinels[0].client();
    wait_for_both_links(&mut leader, "ok");

    let mut writer = primary.client();
    for count in 1..=200 {
        let replies = writer.pipeline(["FCALL bump 0", "WAIT 1 0"]);
        replies[0].is(count);
        assert!(replies[1].int() >= 1);
    }
    primary.kill();
    // It then knows their final offsets, and so picks one that the other can resume from.
    wait_for_both_links(&mut leader, "err");

    set_patience(&sentinels, 3000);
    let elected = wait_for("a replica is elected", || {
        let port = leader.call("SENTINEL GET-MASTER-ADDR-BY-NAME main").texts().remove(1);
        replicas.iter().position(|replica| replica.port().to_string() == port)
    });
    set_patience(&sentinels, NEVER);
    let (new, other) = (&replicas[elected], &replicas[1 - elected]);
    // A Sentinel drops a server's clients when it changes the role, so the log is watched instead.
    let following = format!("Following 127.0.0.1:{}", new.port());
    other.wait_for_log(&following);
    let mut client = new.client();
    client.call("FCALL bump 0").is(201);
    wait_caught_up(&mut client, &mut other.client());
    assert_same_data(new, other);
    assert_eq!([client.info("sync_full"), client.info("sync_partial_ok")], ["0", "1"]);
    assert!(!std::fs::read_to_string(new.config_path()).unwrap().contains("replicaof 127"));

    primary.start_again();
    primary.wait_for_log(&following);
    wait_caught_up(&mut client, &mut primary.client());
    assert_same_data(new, &primary);
}

#[test]
fn redis_sentinels_fail_us_over() {
    fail_over_with(&Program::Redis);
}

#[test]
fn valkey_sentinels_fail_us_over() {
    fail_over_with(&Program::Valkey);
}
