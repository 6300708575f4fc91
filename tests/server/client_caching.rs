//! `CLIENT TRACKING`: every invalidation arrives, and none ahead of the value that it is about.

use std::collections::HashMap;

use crate::support::{Client, Pair, Server, wait_until};

const LIBRARY: &str = "#!lua name=cached
local function define(name, flag, callback)
  redis.register_function{function_name = name, callback = callback, flags = {flag}}
end
define('read', 'no-writes', function(_, args) return redis.call('GET', args[1]) end)
define('fail', 'atomic', function(keys)
  redis.call('SET', keys[1], 'undone')
  redis.call('FLUSHALL')
  error('no')
end)
define('slow', 'no-writes', function()
  local early = redis.call('GET', 'early')
  redis.log(redis.LOG_WARNING, 'waiting to lose a permission')
  while redis.acl_check_cmd('TIME') do end
  return {early, redis.call('GET', 'late')}
end)";

fn tracking(server: &Server, options: &str) -> Client {
    let mut client = server.client3();
    client.call(format!("CLIENT TRACKING ON {options}")).is("OK");
    client
}

/// The invalidations that have been sent so far.
fn heard(client: &mut Client) -> Vec<String> {
    client.send("PING");
    let replies = std::iter::repeat_with(|| client.read()).take_while(|reply| reply.text() != "PONG");
    replies.map(|push| push.items()[1].text()).collect()
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_key_is_invalidated_once_for_each_read_however_it_changes() {
    let server = Server::start();
    let (mut cache, mut writer) = (tracking(&server, ""), server.client());
    for change in ["SET k 1", "INCR k", "EXPIRE k 100", "RENAME k j", "COPY j k", "MOVE k 1", "XADD k * a b"] {
        cache.call("EXISTS k").succeeds();
        writer.call(change).succeeds();
        assert_eq!(heard(&mut cache), ["[k]"], "{change}");
    }
    writer.call("XGROUP CREATE k group 0").is("OK");
    assert_eq!(heard(&mut cache), NOTHING);
    cache.call("XPENDING k group").succeeds();
    writer.call("XREADGROUP GROUP group me STREAMS k >").succeeds();
    assert_eq!(heard(&mut cache), ["[k]"]);

    writer.call("RPUSH list a").is(1);
    cache.call("SORT_RO list BY nosort GET name:*").is("[nil]");
    writer.call("SET name:a Ann").is("OK");
    assert_eq!(heard(&mut cache), ["[name:a]"]);
    for change in ["FLUSHDB", "FLUSHALL", "SWAPDB 0 1"] {
        writer.call(change).is("OK");
        assert_eq!(heard(&mut cache), ["nil"], "{change}");
    }
}

#[test]
fn expiry_and_eviction_reach_a_client_that_skips_its_own_writes() {
    let server = Server::with("--maxmemory-policy allkeys-random");
    let mut cache = tracking(&server, "NOLOOP");
    cache.pipeline(["MULTI", "GET k", "SET k v PX 1", "GET k", "EXEC"])[4].is("[nil, OK, v]");
    cache.read().is(">[invalidate, [k]]");
    cache.pipeline(["MULTI", "HSET h a 1 b 2", "HPEXPIRE h 1 FIELDS 1 a", "HLEN h", "EXEC"])[4].is("[2, [1], 2]");
    cache.read().is(">[invalidate, [h]]");
    cache.call("HLEN h").is(1);
    server.client().call("CONFIG SET maxmemory 1").is("OK");
    assert_eq!(heard(&mut cache), ["[h]"]);
}

#[test]
fn reads_and_writes_of_one_transaction_count_in_their_order() {
    let server = Server::start();
    let (mut cache, mut writer) = (tracking(&server, ""), server.client());
    cache.pipeline(["MULTI", "SET a 1", "GET a", "GET b", "SET b 1", "SET c 1", "GET c", "SET c 2", "EXEC"]);
    assert_eq!(heard(&mut cache), ["[b]", "[c]"]);
    writer.call("MSET a 3 b 3 c 3").is("OK");
    assert_eq!(heard(&mut cache), ["[a]"]);
}

#[test]
fn a_functions_reads_are_tracked_and_its_undone_writes_are_not_announced() {
    let server = Server::start();
    let (mut cache, mut everything, mut writer) = (tracking(&server, ""), tracking(&server, "BCAST"), server.client());
    writer.load(LIBRARY);
    cache.call("FCALL_RO read 1 declared k").is("nil");
    writer.call("FCALL fail 1 k").fails_with("ERR");
    assert_eq!([heard(&mut cache), heard(&mut everything)], [NOTHING; 2]);
    writer.call("MSET k 1 declared 1").is("OK");
    assert_eq!([heard(&mut cache), heard(&mut everything)], [["[k]"], ["[declared, k]"]]);
}

#[test]
fn client_caching_covers_the_next_request_or_transaction_only() {
    let server = Server::start();
    let (mut opt_in, mut opt_out) = (tracking(&server, "OPTIN"), tracking(&server, "OPTOUT"));
    for (client, word) in [(&mut opt_in, "YES"), (&mut opt_out, "NO")] {
        let opt = &*format!("CLIENT CACHING {word}");
        client.pipeline([opt, "GET a", "GET b", opt, "MULTI", "PTTL c", "GET d", "EXEC", "GET e", opt, "GET", "GET f"]);
    }
    server.client().call("MSET a 1 b 1 c 1 d 1 e 1 f 1").is("OK");
    assert_eq!([heard(&mut opt_in), heard(&mut opt_out)], [["[a]", "[c]", "[d]"], ["[b]", "[e]", "[f]"]]);
}

#[test]
fn a_blocked_read_is_tracked_from_its_answer() {
    let server = Server::start();
    let (mut cache, mut writer) = (tracking(&server, ""), server.client());
    cache.send("XREAD BLOCK 0 STREAMS s 0");
    writer.wait_for_info("blocked_clients", 1);
    writer.call("XADD s 1 a b").succeeds();
    cache.read().is(">[invalidate, [s]]");
    cache.read().contains("1-0");
    writer.call("XDEL s 1").is(1);
    assert_eq!(heard(&mut cache), ["[s]"]);
}

#[test]
fn the_answer_to_a_wait_comes_after_earlier_invalidations() {
    let pair = Pair::start();
    let mut writer = pair.primary.client();
    let mut cache = tracking(&pair.primary, "");
    cache.call("GET k").is("nil");
    cache.send("BLPOP queue 0");
    writer.wait_for_info("blocked_clients", 1);
    writer.pipeline(["SET k 1", "RPUSH queue job"]);
    cache.read().is(">[invalidate, [k]]");
    cache.read().is("[queue, job]");

    pair.wait_caught_up();
    let (mut cache, mut replica) = (tracking(&pair.replica, ""), pair.replica.client());
    cache.call("GET k").is("'1'");
    replica.call("CLIENT PAUSE 100000 WRITE").is("OK");
    let token = writer.pipeline(["SET k 2", "REPLTOKEN"])[1].text();
    cache.send(format!("WAITTOKEN {token} 0"));
    replica.call("CLIENT UNPAUSE").is("OK");
    cache.read().is(">[invalidate, [k]]");
    cache.read().is("OK");
}

#[test]
fn the_answer_to_a_blocked_read_comes_before_its_own_invalidation() {
    let server = Server::start();
    let (mut cache, mut writer) = (tracking(&server, ""), server.client());
    cache.send("XREAD BLOCK 0 STREAMS s 0");
    writer.wait_for_info("blocked_clients", 1);
    writer.pipeline(["XADD s 1 a b", "XADD s 2 a b"]);
    cache.read().is(">[invalidate, [s]]");
    cache.read().contains("1-0");
    cache.read().is(">[invalidate, [s]]");
}

#[test]
fn broadcasts_follow_prefixes_and_key_permissions() {
    let server = Server::start();
    let (mut cache, mut writer) = (tracking(&server, "BCAST PREFIX a: PREFIX b:"), server.client());
    cache.call("CLIENT TRACKING ON BCAST PREFIX a").fails_with("ERR Prefix 'a' overlaps with an existing prefix 'a:'");
    writer.call("ACL SETUSER limited on nopass +@all ~a:* ~b:open").is("OK");
    cache.call("AUTH limited any").is("OK");
    writer.call("MSET a:2 x a:1 x b:open x b:secret x c x a:2 y").is("OK");
    assert_eq!(heard(&mut cache), ["[a:1, a:2]", "[b:open]"]);
    cache.call("CLIENT INFO").contains(" flags=tB ").contains(" redir=0 ");
    cache.call("RESET").is("+RESET");
    assert_eq!(["tracking_clients", "tracking_total_prefixes"].map(|field| writer.info_int(field)), [0, 0]);
}

#[test]
fn invalidations_go_to_a_resp2_subscriber_until_it_is_gone() {
    let server = Server::start();
    let (mut listener, mut writer) = (server.client(), server.client());
    let id = listener.call("CLIENT ID").int();
    listener.call("SUBSCRIBE __redis__:invalidate").succeeds();
    let mut cache = tracking(&server, &format!("REDIRECT {id}"));
    cache.call("MGET a b").succeeds();
    writer.call("SET a 1").is("OK");
    listener.read().is("[message, __redis__:invalidate, [a]]");
    drop(listener);
    writer.wait_for_info("pubsub_clients", 0);
    writer.call("SET b 1").is("OK");
    cache.read().is(format!(">[tracking-redir-broken, {id}]"));
    cache.call("CLIENT TRACKINGINFO").contains("broken_redirect");
}

#[test]
fn a_redirect_is_broken_as_soon_as_its_target_has_quit() {
    let server = Server::start();
    let (mut listener, mut writer) = (server.client3(), server.client());
    let id = listener.call("CLIENT ID").int();
    let mut cache = tracking(&server, &format!("REDIRECT {id}"));
    cache.call("GET k").is("nil");
    // Its unread replies keep it listed.
    writer.call("SETRANGE large 20000000 x").succeeds();
    listener.send_raw("GET large\r\nQUIT\r\n");
    wait_until("it has quit", || writer.call("CLIENT LIST").text().contains("cmd=quit"));
    writer.call("SET k 1").is("OK");
    cache.read().is(format!(">[tracking-redir-broken, {id}]"));
}

#[test]
fn the_table_keeps_to_its_limit_and_goes_with_the_last_client() {
    let server = Server::with("--tracking-table-max-keys 10");
    let (mut cache, mut other) = (tracking(&server, ""), server.client());
    cache.call((0..100).fold("EXISTS".to_owned(), |request, n| format!("{request} key{n}"))).is(0);
    assert_eq!((heard(&mut cache).len(), other.info_int("tracking_total_keys")), (90, 10));
    other.call("CONFIG SET tracking-table-max-keys 3").is("OK");
    assert_eq!(heard(&mut cache).len(), 7);
    drop(cache);
    other.wait_for_info("tracking_total_keys", 0);
}

#[test]
fn a_full_sync_invalidates_everything() {
    let (primary, server) = (Server::start(), Server::start());
    let mut cache = tracking(&server, "");
    cache.call("GET k").is("nil");
    server.client().call(format!("REPLICAOF 127.0.0.1 {}", primary.port())).is("OK");
    cache.read().is(">[invalidate, nil]");
}

#[test]
fn a_reader_on_a_snapshot_hears_of_the_writes_that_passed_it() {
    let pair = Pair::with("--busy-reply-threshold 0");
    let (mut primary, mut replica) = pair.clients();
    primary.load(LIBRARY);
    pair.wait_caught_up();
    replica.call("ACL SETUSER slow on nopass +@all ~*").is("OK");
    let mut cache = tracking(&pair.replica, "");
    cache.call("AUTH slow any").is("OK");
    cache.send("FCALL_RO slow 0");
    pair.replica.wait_for_log("waiting to lose a permission");
    primary.call("MSET early new late new").is("OK");
    replica.wait_for_reply("GET late", "new");
    replica.call("ACL SETUSER slow -time").is("OK");
    cache.read().is("[nil, nil]");
    assert_eq!(heard(&mut cache), ["[early]", "[late]"]);
}

/// Reads through a cache as a driver does, until it holds the last value of every key.
fn follow_writes(mut client: Client, keys: &[String], last: &str) {
    let mut cached = HashMap::new();
    wait_until("no stale value is left in the cache", || {
        let missing: Vec<_> = keys.iter().filter(|key| !cached.contains_key(*key)).collect();
        let read = |(n, key)| if n % 2 == 0 { format!("GET {key}") } else { format!("FCALL_RO read 0 {key}") };
        missing.iter().enumerate().map(read).chain(["PING".into()]).for_each(|request| client.send(request));
        let mut awaited = missing.into_iter();
        loop {
            let reply = client.read();
            match reply.text() {
                text if text == "PONG" => break,
                text if text.contains("invalidate") => cached.remove(&reply.items()[1].texts()[0]),
                value => cached.insert(awaited.next().unwrap().clone(), value),
            };
        }
        keys.iter().all(|key| cached.get(key).is_some_and(|value| value == last))
    });
}

#[test]
fn caches_end_up_right_under_concurrent_writes_on_a_primary_and_a_replica() {
    let pair = Pair::with("--threads 3 --tracking-table-max-keys 8");
    let (mut writer, keys) = (pair.primary.client(), (0..8).map(|n| format!("key{n}")).collect::<Vec<_>>());
    writer.load(LIBRARY);
    pair.wait_caught_up();
    std::thread::scope(|scope| {
        for server in [&pair.primary, &pair.replica, &pair.replica, &pair.replica] {
            let (client, keys) = (tracking(server, ""), &keys);
            scope.spawn(move || follow_writes(client, keys, "300"));
        }
        for round in 1..=300 {
            writer.pipeline(keys.iter().map(|key| format!("SET {key} {round}")));
        }
    });
}
