//! `MIGRATE`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::{Pair, Server, wait_until};

#[test]
fn keys_move_with_their_deadlines_unless_the_target_refuses_them() {
    let (pair, target) = (Pair::start(), Server::start());
    let (mut client, mut other) = (pair.primary.client(), target.client());
    let to = |rest: &str| format!("MIGRATE 127.0.0.1 {} {rest}", target.port()).replace("''", "");
    let many = |rest: &str| to(rest).split(' ').map(String::from).collect::<Vec<_>>();
    client.pipeline(["SET a 1 EX 1000", "RPUSH b x y", "SET c mine", "SET d 1"]);
    other.pipeline(["SELECT 2", "SET c theirs", "CONFIG SET requirepass secret"]);
    client.call(to("a 2 20000")).contains("NOAUTH");
    client.call(to("missing 2 20000")).is("+NOKEY");
    client.call(many("'' 2 20000 AUTH secret KEYS a b c missing")).contains("replied with error: BUSYKEY");
    client.call(to("d 2 20000 COPY AUTH2 default secret")).is("OK");
    client.call("KEYS *").is_unordered(&["c", "d"]);
    other.call("MGET a c d").is("['1', theirs, '1']");
    other.call("LRANGE b 0 -1").is("[x, y]");
    assert!((900..=1000).contains(&other.call("TTL a").int()));
    client.call(to("c 2 20000 REPLACE AUTH secret")).is("OK");
    other.call("GET c").is("mine");
    client.pipeline(["MULTI".into(), to("d 2 20000"), "EXEC".into()])[2].contains("not allowed in a transaction");
    pair.assert_same_data();
}

#[test]
fn a_silent_target_holds_up_nobody_else_and_loses_no_write() {
    let (source, target) = (Server::start(), Server::start());
    let (mut mover, mut client) = (source.client(), source.client());
    let to = |rest: &str| format!("MIGRATE 127.0.0.1 {} {rest}", target.port());
    client.call("MSET changed old deleted old").is("OK");
    target.pause();
    mover.call(to("changed 0 50")).fails_with("IOERR");
    mover.send(to(" 0 20000 KEYS changed deleted").split(' ').collect::<Vec<_>>());
    client.wait_for_info("blocked_clients", 1);
    client.pipeline(["APPEND changed er", "DEL deleted"]);
    target.resume();
    mover.read().is("OK");
    client.call("DBSIZE").is(0);
    target.client().call("MGET changed deleted").is("[older, nil]");
}

#[test]
fn a_busy_key_moves_and_every_write_ends_up_on_one_side() {
    let (source, target, is_done) = (Server::start(), Server::start(), AtomicBool::new(false));
    let (mut mover, mut writer) = (source.client(), source.client());
    let writes = std::thread::scope(|scope| {
        let writing =
            scope.spawn(|| (0..).take_while(|_| !is_done.load(Relaxed)).map(|_| writer.call("INCR n")).count());
        wait_until("the key is there", || mover.call("EXISTS n").int() == 1);
        let moved = mover.call(format!("MIGRATE 127.0.0.1 {} n 0 20000", target.port()));
        is_done.store(true, Relaxed);
        moved.is("OK");
        writing.join().unwrap()
    });
    assert_eq!(mover.call("INCRBY n 0").int() + target.client().call("INCRBY n 0").int(), writes as i64);
}

#[test]
fn a_key_that_two_clients_move_at_once_ends_up_on_the_target() {
    let (source, target) = (Server::start(), Server::start());
    let mut movers = [source.client(), source.client()];
    movers[0].call("SET k precious").is("OK");
    target.client().call("CLIENT PAUSE 600000 WRITE").is("OK");
    for mover in &mut movers {
        mover.send(format!("MIGRATE 127.0.0.1 {} k 0 600000 REPLACE", target.port()));
    }
    let mut watcher = source.client();
    wait_until("both have begun", || watcher.try_info("cmdstat_migrate").is_some_and(|it| it.starts_with("calls=2")));
    target.client().call("CLIENT UNPAUSE").is("OK");
    let mut replies = movers.each_mut().map(|mover| mover.read().text());
    replies.sort();
    assert_eq!(replies, ["NOKEY", "OK"]);
    watcher.call("EXISTS k").is("0");
    target.client().call("GET k").is("precious");
}
