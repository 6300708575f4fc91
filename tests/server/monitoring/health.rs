//! The metrics port.

use std::net::TcpStream;

use crate::support::{Http, Pair, Server, endless_snapshot, wait_until};

const LIBRARY: &str = "#!lua name=lib
redis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)
redis.register_function('spin', function() while true do end end)";

fn start(args: &str) -> (Server, Http) {
    let http = Http::reserve();
    (http.as_metrics_port(Server::builder()).args(args).start(), http)
}

/// Liveness, readiness, and whether it takes writes.
fn checks(http: &Http) -> [u16; 3] {
    ["/livez", "/readyz", "/primary"].map(|path| http.request("GET", path).0)
}

#[test]
fn metrics_hold_the_figures_of_info() {
    let (server, http) = start("");
    let mut client = server.client();
    client.load(LIBRARY);
    client.call("FCALL bump 1 n").is(1);
    for code in [r#"A:"\\"#, r#"A#"\\"#] {
        client.eval(&format!("return redis.error_reply('{code} oops')"), "0");
    }
    let metrics = http.get("/metrics?name=any");
    for line in [
        "# TYPE moonwake_function_calls_total counter",
        r#"moonwake_function_calls_total{function="bump"} 1"#,
        r#"moonwake_error_replies_by_code_total{code="A_\"\\"} 2"#,
        r#"moonwake_db_keys{db="0"} 1"#,
        "moonwake_is_replica 0",
        "moonwake_takes_writes 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
    assert_eq!([http.request("GET", "/other").0, http.request("POST", "/metrics").0], [404, 404]);
}

#[test]
fn only_a_primary_that_takes_writes_says_so() {
    let (server, http) = start("");
    let mut client = server.client();
    assert_eq!(checks(&http), [200; 3]);
    assert_eq!([http.request("HEAD", "/primary"), http.request("OPTIONS", "/primary")].map(|it| it.0), [200; 2]);
    for (start, end, cause) in [
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "min-replicas-to-write"),
        ("CLIENT PAUSE 600000 WRITE", "CLIENT UNPAUSE", "paused"),
    ] {
        client.call(start).is("OK");
        assert_eq!(checks(&http), [200, 200, 503]);
        assert!(http.request("GET", "/primary").1.contains(cause));
        client.call(end).is("OK");
        assert_eq!(checks(&http), [200; 3]);
    }
}

#[test]
fn a_replica_is_ready_while_it_follows() {
    let http = Http::reserve();
    let mut pair = Pair::of(Server::builder(), http.as_metrics_port(Server::builder()));
    assert_eq!(checks(&http), [200, 200, 503]);
    pair.primary.kill();
    wait_until("it is not ready", || checks(&http) == [200, 503, 503]);
    pair.replica.client().call("REPLICAOF NO ONE").is("OK");
    assert_eq!(checks(&http), [200; 3]);
}

#[test]
fn checks_are_answered_while_the_data_loads() {
    let http = Http::reserve();
    let mut server = http.as_metrics_port(Server::builder()).file("dump.rdb", endless_snapshot()).prepare();
    server.spawn();
    assert_eq!(checks(&http), [200, 503, 503]);
    assert_eq!(http.metric("moonwake_loading"), Some(1.0));
}

#[test]
fn checks_and_scrapes_are_answered_while_a_function_is_stuck() {
    // With a threshold of 0 the server never calls itself busy, and never lets go of the lock.
    for (threshold, verdicts) in [(20, [200, 503, 503]), (0, [200; 3])] {
        let (server, http) = start(&format!("--threads 1 --busy-reply-threshold {threshold}"));
        let mut caller = server.client();
        caller.load(LIBRARY);
        caller.send("FCALL spin 0");
        wait_until("it is named", || http.metric(r#"moonwake_function_running_seconds{function="spin"}"#) > Some(0.5));
        assert_eq!(checks(&http), verdicts);
        assert!(http.metric("moonwake_executor_busy_seconds_total") > Some(0.5));
    }
}

#[test]
fn checks_are_answered_while_a_command_keeps_the_only_thread() {
    let (server, http) = start("--threads 1 --enable-debug-command yes");
    let mut sleeper = server.client();
    sleeper.pipeline(["SET key 1"]);
    sleeper.send("DEBUG SLEEP 600");
    wait_until("a scrape goes without the data", || http.metric(r#"moonwake_db_keys{db="0"}"#).is_none());
    assert_eq!(checks(&http), [200; 3]);
}

#[test]
fn idle_connections_do_not_shut_a_check_out() {
    let (_server, http) = start("");
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(("127.0.0.1", http.0.number)).unwrap()).collect();
    assert_eq!(checks(&http), [200; 3]);
}
