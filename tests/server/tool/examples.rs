//! The libraries in `docs/examples` do what their comments say.

use super::PROGRAM;
use crate::support::{Client, Server, Workspace};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples");

fn with_examples() -> (Server, Client) {
    let server = PROGRAM.start();
    Workspace::new().run(format!("functions deploy '{EXAMPLES}' {}", server.url())).exits(0);
    let client = server.client();
    (server, client)
}

#[test]
fn the_fixed_window_counts_every_request() {
    let (_server, mut client) = with_examples();
    client.call("FCALL_RO rl_peek 1 k").is_raw("$1\r\n0\r\n");
    for allowed in [1, 1, 0] {
        client.call("FCALL rl_allow 1 k 2 60").is(allowed);
    }
    client.call("FCALL_RO rl_peek 1 k").is("'3'");
    assert!((1..=60).contains(&client.call("TTL k").int()));
    client.call("FCALL rl_allow 1 other 2 0.5").fails_with("ERR usage");
    client.call("EXISTS other").is(0);
}

#[test]
fn the_sliding_window_forgets_old_requests() {
    let (_server, mut client) = with_examples();
    client.call("ZADD k 1 long-ago").is(1);
    let replies = client.pipeline(["FCALL sw_allow 1 k 2 600"; 3]);
    assert_eq!(replies.iter().map(|reply| reply.int()).collect::<Vec<_>>(), [1, 1, 0]);
    client.call("ZSCORE k long-ago").is("nil");
}

#[test]
fn the_token_bucket_refills_up_to_its_capacity() {
    let (_server, mut client) = with_examples();
    client.call("FCALL tb_take 1 k 5 0.001 3").is("[1, 2]");
    client.call("FCALL tb_take 1 k 5 0.001 3").is("[0, 2]");
    client.call("HSET k at 0").is(0);
    client.call("FCALL tb_take 1 k 5 0.001").is("[1, 4]");
}

#[test]
fn only_its_holder_renews_or_releases_a_lock() {
    let (_server, mut client) = with_examples();
    client.call("SET lock ada NX PX 100000").is("OK");
    client.call("FCALL lock_renew 1 lock bob 900000").is(0);
    client.call("FCALL lock_release 1 lock bob").is(0);
    client.call("FCALL lock_renew 1 lock ada 900000").is(1);
    assert!(client.call("PTTL lock").int() > 100_000);
    client.call("FCALL lock_release 1 lock ada").is(1);
    client.call("FCALL lock_renew 1 lock ada 900000").is(0);
}

#[test]
fn stock_is_never_oversold() {
    let (_server, mut client) = with_examples();
    client.call("SET tea 5").is("OK");
    client.call("FCALL deduct 1 tea 3").is(2);
    client.call("FCALL deduct 1 tea 3").fails_with("SOLDOUT");
    client.call("FCALL deduct 1 tea -3").fails_with("ERR usage");
    client.call("FCALL rollback 1 tea 3").is(5);
    client.call("FCALL_RO peek 1 tea").is(5);
}

#[test]
fn jobs_come_back_in_order() {
    let (_server, mut client) = with_examples();
    client.call(r#"FCALL job_add 3 jobs waiting events '{"to":["ada",1.5]}'"#).is(1);
    client.call("FCALL job_add 3 jobs waiting events 7").is(2);
    client.call("FCALL job_add 3 jobs waiting events {").fails_with("ERR");
    for expected in
        [serde_json::json!({"id": 1, "data": {"to": ["ada", 1.5]}}), serde_json::json!({"id": 2, "data": 7})]
    {
        let job = client.call("FCALL job_take 3 jobs waiting events");
        assert_eq!(serde_json::from_slice::<serde_json::Value>(job.succeeds().bytes()).unwrap(), expected);
    }
    client.call("FCALL job_take 3 jobs waiting events").is("nil");
    client.call("XLEN events").is(4);
}
