//! Channels and keyspace notifications.

use crate::support::{Pair, Server};

#[test]
fn a_message_reaches_channels_and_patterns_but_not_shard_channels() {
    let server = Server::start();
    let (mut listener, mut sender) = (server.client(), server.client());
    listener.call("SUBSCRIBE news").is("[subscribe, news, 1]");
    listener.call("PSUBSCRIBE n*").is("[psubscribe, n*, 2]");
    listener.call("SSUBSCRIBE news").is("[ssubscribe, news, 1]");
    sender.call("PUBLISH news one").is("2");
    sender.call("SPUBLISH news two").is("1");
    for expected in ["[message, news, one]", "[pmessage, n*, news, one]", "[smessage, news, two]"] {
        listener.read().is(expected);
    }
    listener.call("GET k").fails_with("ERR Can't execute 'get'");
    listener.call("PING").is("[pong, ]");
    drop(listener);
    sender.wait_for_reply("PUBSUB NUMSUB news", "[news, 0]");
}

#[test]
fn a_resp3_subscriber_runs_commands_and_gets_its_reply_before_its_own_message() {
    let server = Server::start();
    let mut client = server.client3();
    client.call("SUBSCRIBE c").is_raw(">3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n");
    client.send_raw("PUBLISH c m\r\nUNSUBSCRIBE\r\n");
    for expected in ["1", ">[message, c, m]", ">[unsubscribe, c, 0]"] {
        client.read().is(expected);
    }
}

#[test]
fn events_and_messages_of_a_transaction_keep_their_order() {
    let server = Server::with("--notify-keyspace-events EA");
    let (mut listener, mut client) = (server.client(), server.client());
    listener.call("PSUBSCRIBE *").succeeds();
    client.pipeline(["MULTI", "RPUSH q a", "PUBLISH between m", "LPOP q", "EXEC", "SET k v PX 1"]);
    for channel in ["rpush", "between", "lpop", "del", "set", "expire", "expired"] {
        assert_eq!(listener.read().texts()[2].trim_start_matches("__keyevent@0__:"), channel);
    }
}

#[test]
fn a_replicas_subscribers_hear_the_primary_and_the_replica() {
    let pair = Pair::start();
    let ((mut primary, mut replica), mut listener) = (pair.clients(), pair.replica.client());
    listener.call("SUBSCRIBE c").succeeds();
    primary.call("PUBLISH c far").is("0");
    listener.read().is("[message, c, far]");
    replica.call("PUBLISH c near").is("1");
    listener.read().is("[message, c, near]");
}

#[test]
fn a_write_announces_the_keys_that_it_missed() {
    let server = Server::with("--notify-keyspace-events Em");
    let (mut client, mut listener) = (server.client(), server.client());
    listener.call("SUBSCRIBE __keyevent@0__:keymiss mark").succeeds();
    listener.read().succeeds();
    client.pipeline(["SUNIONSTORE union absent", "PUBLISH mark end"]);
    listener.read().is("[message, __keyevent@0__:keymiss, absent]");
}
