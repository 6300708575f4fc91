//! A failover run by three stock Sentinels.

use crate::support::{Program, Server, assert_same_data, wait_caught_up, wait_for, wait_until};

const LIBRARY: &str = "#!lua name=counter
redis.register_function{function_name = 'bump', flags = {'atomic'}, callback = function() return redis.call('INCR', 'n') end}";

fn fail_over_with(sentinel: &Program) {
    let mut primary = Server::builder().config("").start();
    primary.client().load(LIBRARY);
    let replicas =
        [(); 2].map(|()| Server::builder().config(format!("replicaof 127.0.0.1 {}", primary.port())).start());
    replicas.iter().for_each(|replica| wait_caught_up(&mut primary.client(), &mut replica.client()));
    let config = format!(
        "bind 127.0.0.1\nsentinel monitor main 127.0.0.1 {} 2\n\
         sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 5000\n",
        primary.port()
    );
    let sentinels = [(); 3].map(|()| sentinel.builder().config(&config).args("--sentinel").start());
    for sentinel in &sentinels {
        wait_until("the Sentinel knows everyone", || {
            let state = sentinel.client().call("SENTINEL MASTER main");
            ["num-slaves", "num-other-sentinels"].iter().all(|count| state.field(count).text() == "2")
        });
    }

    let mut writer = primary.client();
    for count in 1..=200 {
        let replies = writer.pipeline(["FCALL bump 0", "WAIT 1 0"]);
        replies[0].is(count);
        assert!(replies[1].int() >= 1);
    }
    primary.kill();

    let elected = wait_for("a replica is elected", || {
        let port = sentinels[0].client().call("SENTINEL GET-MASTER-ADDR-BY-NAME main").texts().remove(1);
        replicas.iter().position(|replica| replica.port().to_string() == port)
    });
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
