//! Clients that wait for a key.

use crate::support::{Client, Server, Tap};

/// A new client, once it is blocked in `request`.
fn blocked(server: &Server, request: &str) -> Client {
    let (mut client, mut observer) = (server.client(), server.client());
    let before = observer.info_int("blocked_clients");
    client.send(request);
    observer.wait_for_info("blocked_clients", before + 1);
    client
}

#[test]
fn waiters_are_served_in_order_of_arrival() {
    let server = Server::start();
    let mut waiters = ["BLPOP q 0", "BLPOP other q 0", "BLMOVE q done LEFT LEFT 0"].map(|pop| blocked(&server, pop));
    let replies = server.client().pipeline(["RPUSH q a b c d", "LRANGE q 0 -1"]);
    replies[1].is("[d]");
    assert_eq!(waiters.each_mut().map(|waiter| waiter.read().text()), ["[q, a]", "[q, b]", "c"]);
}

#[test]
fn requests_that_the_server_finds_together_keep_their_order() {
    let server = Server::builder().default_threads().start();
    let mut waiters: Vec<_> = (0..5).map(|_| server.client()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.call("PING").is("PONG"));
    let mut pusher = server.client();
    pusher.call("PING").is("PONG");
    server.pause();
    waiters.iter_mut().for_each(|waiter| waiter.send("BLPOP q 0"));
    server.resume();
    pusher.wait_for_info("blocked_clients", 5);
    pusher.call("RPUSH q 0 1 2 3 4").is("5");
    for (place, waiter) in waiters.iter_mut().enumerate() {
        waiter.read().is(format!("[q, '{place}']"));
    }
}

#[test]
fn a_script_wakes_a_waiter_only_with_what_it_leaves_behind() {
    let server = Server::start();
    let (mut waiter, mut client, mut tap) = (blocked(&server, "BZPOPMIN z 0"), server.client(), Tap::attach(&server));
    client.eval("redis.call('ZADD', 'z', 1, 'gone', 2, 'kept') return redis.call('ZREM', 'z', 'gone')", "0").is("1");
    waiter.read().is("[z, kept, '2']");
    assert_eq!(tap.writes(), ["MULTI", "ZADD z 1 gone 2 kept", "ZREM z gone", "EXEC", "ZPOPMIN z"]);
}

#[test]
fn one_waiters_write_serves_the_next() {
    let server = Server::start();
    let (mut last, mut first) = (blocked(&server, "BRPOP b 0"), blocked(&server, "BRPOPLPUSH a b 0"));
    server.client().call("LPUSH a job").is("1");
    first.read().is("job");
    last.read().is("[b, job]");
}

#[test]
fn a_value_of_another_type_leaves_a_waiter_waiting() {
    let server = Server::start();
    let mut waiter = blocked(&server, "BLPOP q 0");
    server.client().pipeline(["SET q text", "DEL q", "RPUSH q a"]);
    waiter.read().is("[q, a]");
}

#[test]
fn a_timeout_answers_null_and_the_pipeline_goes_on() {
    let server = Server::start();
    let replies = server.client().pipeline(["BLPOP q 0.01", "RPUSH q a", "LLEN q"]);
    replies[0].is_raw("*-1\r\n");
    replies[2].is("1");
}

#[test]
fn a_waiter_that_has_left_takes_nothing() {
    let server = Server::start();
    drop(blocked(&server, "BLPOP q 0"));
    let mut client = server.client();
    client.wait_for_info("blocked_clients", 0);
    client.pipeline(["RPUSH q a", "LLEN q"])[1].is("1");
}
