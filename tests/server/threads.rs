//! Connections that are served by other threads than the executor's.

use std::thread;

use crate::support::{Client, Server, wait_until};

const SPREAD: &str = "--threads 4 --io-threads-always-active yes";

/// Each client counts on its own key and on a shared one, and checks that its replies come in order.
fn count_together(clients: &mut [Client], round: usize) {
    thread::scope(|scope| {
        for (index, client) in clients.iter_mut().enumerate() {
            scope.spawn(move || {
                for step in 1..=20 {
                    let replies = client.pipeline([format!("INCR own{index}"), "INCR shared".into()]);
                    replies[0].is(round * 20 + step);
                }
            });
        }
    });
}

#[test]
fn io_threads_sets_the_number_of_threads() {
    let server = Server::builder().config("io-threads 3\nio-threads-do-reads yes\n").default_threads().start();
    assert_eq!(server.client().info_int("threads"), 3);
}

#[test]
fn connections_spread_under_load_and_gather_afterwards() {
    let server = Server::builder().args("--threads 4").default_threads().start();
    let (mut observer, mut clients) = (server.client(), Vec::from_iter((0..32).map(|_| server.client())));
    assert_eq!(observer.info_int("io_threads_active"), 0);
    // Much to parse, and next to nothing to send or run, so that the server is the busy side in any build.
    let request = format!("*20001\r\n$4\r\nECHO\r\n{}", "$1\r\nx\r\n".repeat(20_000));
    wait_until("the load is spread", || {
        for _ in 0..8 {
            clients.iter_mut().for_each(|client| client.send_raw(request.as_bytes()));
            clients.iter_mut().for_each(|client| assert!(client.read().is_error()));
        }
        observer.info_int("io_threads_active") == 1
    });
    observer.wait_for_info("io_threads_active", 0);
    count_together(&mut clients, 0);
}

#[test]
fn moving_between_threads_loses_nothing() {
    let server = Server::with("--threads 4");
    let (mut operator, mut clients) = (server.client(), Vec::from_iter((0..8).map(|_| server.client())));
    let (mut subscriber, mut worker) = (server.client(), server.client());
    subscriber.call("SUBSCRIBE news").succeeds();
    for round in 0..10 {
        worker.send("BLPOP jobs 0");
        operator.wait_for_info("blocked_clients", 1);
        thread::scope(|scope| {
            scope.spawn(|| count_together(&mut clients, round));
            operator.call(["CONFIG", "SET", "io-threads-always-active", ["yes", "no"][round % 2]]).is("OK");
            operator.call(format!("PUBLISH news n{round}")).is(1);
            operator.call(format!("RPUSH jobs j{round}")).is(1);
        });
        subscriber.read().is(format!("[message, news, n{round}]"));
        worker.read().is(format!("[jobs, j{round}]"));
    }
    operator.call("GET shared").is("'1600'");
}

#[test]
fn every_thread_sees_the_same_local_variables() {
    let server = Server::with(SPREAD);
    let mut clients: Vec<_> = (0..6).map(|_| server.client()).collect();
    clients[0].load("#!lua name=n\nlocal n = 0 redis.register_function('bump', function() n = n + 1 return n end)");
    for (index, client) in clients.iter_mut().enumerate() {
        client.call("FCALL bump 0").is(index + 1);
    }
}

#[test]
fn a_busy_script_keeps_no_reply_of_its_batch_waiting() {
    for threads in ["--threads 1", SPREAD] {
        let server = Server::with(&format!("{threads} --busy-reply-threshold 20"));
        let (mut operator, mut clients) = (server.client(), Vec::from_iter((0..7).map(|_| server.client())));
        // All of them are let go at once.
        for (index, client) in clients.iter_mut().enumerate() {
            client.send("BLPOP go 0");
            client.send(if index == 3 { "EVAL 'while true do end' 0" } else { "INCR n" });
            operator.wait_for_info("blocked_clients", index + 1);
        }
        operator.call("RPUSH go 1 2 3 4 5 6 7").is(7);
        let mut runaway = clients.remove(3);
        let replies = clients.iter_mut().map(|client| [client.read(), client.read()]);
        let (refused, counted): (Vec<_>, Vec<_>) = replies.partition(|[_, reply]| reply.is_error());
        refused.iter().for_each(|[_, reply]| _ = reply.fails_with("BUSY"));
        wait_until("the script is killed", || !operator.call("SCRIPT KILL").is_error());
        runaway.read().succeeds();
        runaway.read().contains("killed");
        operator.call("INCR n").is(counted.len() + 1);
    }
}
