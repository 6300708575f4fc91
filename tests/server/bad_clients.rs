//! Clients that ask for too much, on default settings.

use crate::support::{Client, Server, wait_until};

const MB: i64 = 1 << 20;

fn growth(observer: &mut Client, act: impl FnOnce(&mut Client)) -> i64 {
    let before = observer.info_int("used_memory");
    act(observer);
    observer.info_int("used_memory") - before
}

#[test]
fn a_declared_length_takes_no_memory() {
    let server = Server::start();
    let mut liars = [server.client(), server.client()];
    let grown = growth(&mut server.client(), |_| {
        for (liar, lie) in liars.iter_mut().zip(["*2\r\n$3\r\nGET\r\n$500000000\r\nx", "*2000000000\r\n$3\r\nDEL\r\n"])
        {
            liar.send_raw(format!("PING\r\n{lie}"));
            liar.read().is("PONG");
        }
    });
    assert!(grown < MB, "{grown}");
}

#[test]
fn a_client_that_does_not_read_cannot_grow_the_server_and_loses_nothing() {
    let server = Server::start();
    let (mut deaf, mut observer) = (server.client(), server.client());
    observer.call("SETRANGE big 99999 x").is("100000");
    let grown = growth(&mut observer, |observer| {
        // More than the sockets' buffers hold, so this returns only if the server goes on reading.
        deaf.send_raw("GET big\r\nINCR n\r\n".repeat(2000) + &format!("ECHO {}\r\n", "x".repeat(1000)).repeat(12_000));
        assert!(observer.call("GET n").int() < 1000);
    });
    assert!(grown < 100 * MB, "{grown}");
    (0..3999).for_each(|_| drop(deaf.read()));
    deaf.read().is("2000");
}

/// Reads of 10 KB, each followed by a write.
fn reads_and_counts(observer: &mut Client, counter: &str, times: usize) -> String {
    observer.call("SETRANGE page 9999 x").is(10_000);
    format!("GET page\r\nINCR {counter}\r\n").repeat(times)
}

#[test]
fn commands_run_while_many_replies_are_unread() {
    let server = Server::start();
    let (mut lazy, mut observer) = (server.client(), server.client());
    lazy.send_raw(reads_and_counts(&mut observer, "n", 6000));
    observer.wait_for_reply("GET n", "6000");
}

#[test]
fn what_arrived_before_a_hang_up_is_run() {
    let server = Server::start();
    let (mut leaver, mut observer) = (server.client(), server.client());
    let requests = reads_and_counts(&mut observer, "n", 20_000);
    leaver.send_raw(&requests);
    wait_until("all of it has arrived", || {
        observer.call("CLIENT LIST").text().contains(&format!("tot-net-in={} ", requests.len()))
    });
    assert!(observer.call("INCRBY n 0").int() < 10_000);
    drop(leaver);
    observer.wait_for_reply("GET n", "20000");
    observer.wait_for_info("connected_clients", 1);
}

#[test]
fn a_hang_up_ends_only_a_blocking_commands_wait() {
    let server = Server::start();
    let mut observer = server.client();
    let leave_after = |requests: &str| server.client().send_raw(requests.replace(';', "\r\n"));
    leave_after("SAVE;INCR n;");
    observer.wait_for_reply("GET n", "1");

    observer.call("CLIENT PAUSE 100000 WRITE").is("OK");
    leave_after("INCR n;INCR n;");
    observer.wait_for_info("blocked_clients", 1);
    observer.call("CLIENT UNPAUSE").is("OK");
    observer.wait_for_reply("GET n", "3");

    leave_after("INCR n;BLPOP queue 0;INCR n;");
    leave_after("INCR n;WAIT 1 0;INCR n;");
    observer.wait_for_reply("GET n", "5");
    observer.wait_for_info("connected_clients", 1);
    observer.call("GET n").is("'5'");
}

#[test]
fn a_soft_limit_runs_out_in_silence_and_only_for_a_client_that_stays_over_it() {
    let server = Server::builder().config("client-output-buffer-limit normal 0 1mb 1 pubsub 0 1mb 1\n").start();
    let [mut writer, mut lazy, mut stalled, mut healthy] = [(); 4].map(|()| server.client());
    let message = vec![b'x'; 2 << 20];
    healthy.call("SUBSCRIBE healthy").succeeds();
    writer.call_with("PUBLISH healthy", &[&message]).is(1);
    healthy.read().succeeds();

    stalled.call("SUBSCRIBE stalled").succeeds();
    writer.call_with("SET k", &[&message]).is("OK");
    lazy.send_raw("GET k\r\n".repeat(10));
    (0..10).for_each(|_| _ = writer.call_with("PUBLISH stalled", &[&message]));
    writer.wait_for_info("connected_clients", 2);
    writer.call_with("PUBLISH healthy", &[&message]).is(1);
    healthy.read().succeeds();
}

#[test]
fn unread_replies_have_a_limit_over_all_clients() {
    let server = Server::with("--maxmemory 512mb");
    let (mut observer, mut lazy) = (server.client(), Vec::from_iter((0..6).map(|_| server.client())));
    let requests = reads_and_counts(&mut observer, "n", 6000);
    lazy.iter_mut().for_each(|client| client.send_raw(&requests));
    wait_until("the limit is reached", || observer.call("INCRBY n 0").int() > 13_000);
    let unread = observer.call("CLIENT LIST").text();
    let unread = unread.split(' ').filter_map(|field| field.strip_prefix("omem=")?.parse::<i64>().ok());
    assert!(unread.sum::<i64>() < 140 * MB);
    for client in &mut lazy {
        (0..12_000).for_each(|_| _ = client.read().succeeds());
    }
    observer.call("GET n").is("'36000'");
}

#[test]
fn idle_subscribers_keep_no_buffers() {
    let server = Server::with("--appendonly no");
    let (mut sender, mut subscribers) = (server.client(), Vec::from_iter((0..400).map(|_| server.client())));
    subscribers.iter_mut().for_each(|client| _ = client.call("SUBSCRIBE c").succeeds());
    let before = sender.info_int("used_memory");
    sender.call(["PUBLISH", "c", &"x".repeat(12_000)]).is(400);
    subscribers.iter_mut().for_each(|client| _ = client.read().succeeds());
    wait_until("the buffers are gone", || sender.info_int("used_memory") - before < 400 * 2048);
}

#[test]
fn input_past_the_query_limit_closes_the_client() {
    let server = Server::with("--client-query-buffer-limit 1mb");
    let mut client = server.client();
    client.call("MULTI").is("OK");
    let write = format!("SET k {}", "x".repeat(100_000));
    let queued = (0..20).take_while(|_| client.try_call(&write).is_ok_and(|reply| !reply.is_error())).count();
    assert!((9..=11).contains(&queued), "{queued}");
    server.wait_for_log("client-query-buffer-limit");
    server.client().call("EXISTS k").is("0");
}

#[test]
fn a_stalled_subscriber_is_dropped() {
    let server = Server::start();
    let (mut stalled, mut sender) = (server.client(), server.client());
    stalled.call("SUBSCRIBE c").succeeds();
    let message = vec![b'x'; MB as usize];
    let heard = (0..80).take_while(|_| sender.call_with("PUBLISH c", &[&message]).int() == 1).count();
    assert!((31..60).contains(&heard), "{heard}");
}

#[test]
fn idle_connections_give_their_buffers_back() {
    let server = Server::with("--appendonly no");
    let mut observer = server.client();
    let before = observer.info_int("used_memory");
    let mut idle: Vec<_> = (0..400).map(|_| server.client()).collect();
    let text = "x".repeat(60_000);
    idle.iter_mut().for_each(|client| client.call(["ECHO", &text]).is(&text));
    wait_until("each connection is small", || observer.info_int("used_memory") - before < 400 * 8 * 1024);
}

#[test]
fn maxclients_refuses_clearly() {
    let server = Server::start();
    let mut first = server.client();
    first.wait_for_info("connected_clients", 1);
    first.call("CONFIG SET maxclients 1").is("OK");
    server.client().read().fails_with("ERR max number of clients reached");
    first.call("PING").is("PONG");
}

#[test]
fn a_deep_pipeline_lets_other_clients_in() {
    let server = Server::start();
    let (mut greedy, mut other) = (server.client(), server.client());
    // Held back behind a blocking pop, so that all of it is waiting in the server at once.
    let increments = |count| "INCR n\r\n".repeat(count);
    greedy.send_raw(format!("BLPOP go 0\r\n{}RPUSH begun 1\r\n{}", increments(1000), increments(99_000)));
    // So is the read, which then waits for nothing but its turn.
    other.send_raw("BLPOP begun 0\r\nGET n\r\n");
    let mut starter = server.client();
    starter.wait_for_info("blocked_clients", 2);
    starter.call("RPUSH go now").is("1");
    other.read().is("[begun, '1']");
    let seen = other.read().int();
    assert!((1000..100_000).contains(&seen), "{seen}");
}

#[test]
fn a_reply_past_the_output_limit_is_never_built() {
    let server = Server::start();
    let (mut greedy, mut observer) = (server.client(), server.client());
    observer.call(["CONFIG", "SET", "client-output-buffer-limit", "normal 4mb 0 0"]).is("OK");
    observer.call("SETRANGE big 9999999 x").is("10000000");
    observer.call("SETRANGE part 999999 x").is("1000000");
    assert_eq!(greedy.call("MGET part part part").items().len(), 3);
    // It asks for 10 GB.
    greedy.send_raw(format!("MULTI\r\nINCR n\r\n{}INCR n\r\nEXEC\r\n", "GET big\r\n".repeat(1000)));
    server.wait_for_log("client-output-buffer-limit");
    observer.wait_for_info("connected_clients", 1);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak_kb: i64 = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    assert!(peak_kb * 1024 < 200 * MB, "{peak_kb}");
    observer.call("GET n").is("'2'");
}
