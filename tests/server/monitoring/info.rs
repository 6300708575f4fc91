//! The figures of `INFO` and `MEMORY STATS` move with what they count.

use crate::support::{Client, Pair, Server, wait_until};

fn numbers<const N: usize>(client: &mut Client, fields: [&str; N]) -> [i64; N] {
    fields.map(|field| client.info_int(field))
}

#[test]
fn clients_are_counted_until_they_leave() {
    const FIELDS: [&str; 6] = [
        "connected_clients",
        "pubsub_clients",
        "watching_clients",
        "total_watched_keys",
        "blocked_clients",
        "clients_in_timeout_table",
    ];
    let pair = Pair::start();
    let (mut client, mut others) = (pair.primary.client(), Vec::new());
    for request in ["SUBSCRIBE news", "WATCH a b", "WATCH b list", "BLPOP list other 0", "BLPOP list 600", "WAIT 2 0"] {
        others.push_mut(pair.primary.client()).send(request);
    }
    wait_until("all are counted", || numbers(&mut client, FIELDS) == [7, 1, 2, 3, 3, 1]);
    others[1].read().is("OK");
    others[1].call("UNWATCH").is("OK");
    wait_until("one has stopped watching", || numbers(&mut client, FIELDS) == [7, 1, 1, 2, 3, 1]);
    client.call("CLIENT KILL TYPE pubsub").is(1);
    assert_eq!(numbers(&mut client, ["connected_clients", "pubsub_clients"]), [6, 0]);
    drop(others);
    wait_until("they have left", || numbers(&mut client, FIELDS) == [1, 0, 0, 0, 0, 0]);
}

#[test]
fn clients_over_their_limits_are_counted() {
    let server =
        Server::with("--client-query-buffer-limit 1mb --client-output-buffer-limit 'normal 1mb 0 0 pubsub 1mb 0 0'");
    let (mut client, large) = (server.client(), "x".repeat(500_000));
    let [mut writer, mut reader, mut subscriber] = [(); 3].map(|()| server.client());
    let _ = writer.try_call(["SET", "huge", &large.repeat(4)]);
    client.wait_for_info("client_query_buffer_limit_disconnections", 1);

    client.call(["SET", "large", &large]).is("OK");
    reader.send_raw("GET large\r\n".repeat(100));
    client.wait_for_info("client_output_buffer_limit_disconnections", 1);
    subscriber.call("SUBSCRIBE news").succeeds();
    wait_until("the subscriber is closed", || client.call(["PUBLISH", "news", &large]).int() == 0);
    assert_eq!(client.info_int("client_output_buffer_limit_disconnections"), 2);

    client.call("CONFIG RESETSTAT").is("OK");
    assert_eq!(client.info_int("client_query_buffer_limit_disconnections"), 0);
}

#[test]
fn errors_that_come_after_a_wait_are_counted() {
    let server = Server::start();
    let (mut client, mut waiter) = (server.client(), server.client());
    let id = waiter.call("CLIENT ID").int();
    for request in ["BLPOP list 0", "WAIT 1 0"] {
        waiter.send(request);
        client.wait_for_reply(&format!("CLIENT UNBLOCK {id} ERROR"), "1");
        waiter.read().fails_with("UNBLOCKED");
    }
    assert_eq!((client.info("errorstat_UNBLOCKED"), client.info_int("total_error_replies")), ("count=2".into(), 2));
}

#[test]
fn replication_counts_its_bytes_and_its_memory() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    primary.call(["SET", "key", &"x".repeat(100_000)]).is("OK");
    pair.wait_caught_up();
    wait_until("the bytes are counted", || primary.info_int("total_net_repl_output_bytes") > 100_000);
    for found in [replica.info_int("total_net_repl_input_bytes"), primary.info_int("mem_replication_backlog")] {
        assert!((100_000..110_000).contains(&found), "{found}");
    }
    assert_eq!(numbers(&mut primary, ["total_net_repl_input_bytes", "mem_clients_slaves"]), [0, 0]);
}

#[test]
fn hashes_with_field_deadlines_are_counted_through_every_change() {
    ["", "--cluster-enabled yes"].into_iter().for_each(count_hashes_with_field_deadlines);
}

fn count_hashes_with_field_deadlines(args: &str) {
    let mut server = Server::with(args);
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(7));
    client.pipeline((0..600).map(|n| format!("HSET {{a}}large item{n} 1")));
    client.pipeline(["HEXPIRE {a}large 9999 FIELDS 1 item2", "HSETEX {a}small EX 9999 FIELDS 1 item2 1"]);
    let counted = |client: &mut Client| client.info("db0").rsplit_once("subexpiry=").unwrap().1.parse::<i64>().unwrap();
    assert_eq!(counted(&mut client), 2);
    let count = "#!lua flags=allow-cross-slot-keys
        local count = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
          if redis.call('TYPE', key).ok == 'hash' then
            local ttls = redis.call('HTTL', key, 'FIELDS', 2, 'item2', 'f')
            if math.max(unpack(ttls)) > 0 then count = count + 1 end
          end
        end
        return count";
    let changes = [
        "HSET KEY f 1 item2 2",
        "HSETEX KEY EX 9999 FIELDS 1 f 1",
        "HEXPIRE KEY 9999 FIELDS 2 f item2",
        "HPERSIST KEY FIELDS 2 f item2",
        "HDEL KEY f item2",
        "COPY {a}large KEY REPLACE",
        "COPY {a}small KEY REPLACE",
        "DEL a",
        "RENAME a {a}b",
    ];
    let undone = "#!lua flags=atomic,allow-cross-slot-keys\nfor _, line in ipairs(ARGV) do
          local words = {}
          for word in line:gmatch('%S+') do words[#words + 1] = word end
          redis.pcall(unpack(words))
        end
        error('undo')";
    for _ in 0..200 {
        let mut change =
            || changes[random.usize(..changes.len())].replace("KEY", ["a", "{a}b", "c"][random.usize(..3)]);
        let (kept, tried) = (change(), [change(), change(), change()]);
        client.call(&kept);
        client.call(["EVAL", undone, "0", &tried[0], &tried[1], &tried[2]]).contains("undo");
        assert_eq!(counted(&mut client), client.eval(count, "0").int(), "after {kept}, and undoing {tried:?}");
    }
    let before = counted(&mut client);
    client.call("BGREWRITEAOF").succeeds();
    server.restart();
    assert_eq!(counted(&mut server.client()), before);
}

#[test]
fn memory_adds_up() {
    let server = Server::start();
    let mut client = server.client3();
    client.eval("for n = 1, 100000 do redis.call('SADD', 'set', 'member' .. n) end", "0").succeeds();
    let stats = client.call("MEMORY STATS");
    let [total, data, overhead, at_start] =
        ["total.allocated", "dataset.bytes", "overhead.total", "startup.allocated"].map(|name| stats.field(name).int());
    assert!(data > 500_000 && total == data + overhead && (1..total).contains(&at_start), "{}", stats.text());
    assert!((0.0..=100.0).contains(&stats.field("dataset.percentage").text().parse::<f64>().unwrap()));
    assert!(stats.field("db.0").field("overhead.hashtable.main").int() > 0);

    client.call("CONFIG SET maxmemory 1").is("OK");
    wait_until("the time over the limit shows", || client.info_int("current_eviction_exceeded_time") > 0);
    client.call("CONFIG SET maxmemory 0").is("OK");
    client.wait_for_info("current_eviction_exceeded_time", 0);
    assert!(client.info_int("total_eviction_exceeded_time") > 0);
    wait_until("clients' buffers are counted", || client.info_int("mem_clients_normal") > 0);
    client.pipeline(["EVAL \"for n = 1, 2000 do redis.call('RPUSH', 'list', ('x'):rep(5000)) end\" 0", "DEL list"]);
    wait_until("the list is freed", || client.info_int("lazyfreed_objects") > 0);
}

#[test]
fn an_error_code_that_is_not_utf8_is_escaped() {
    let server = Server::start();
    let mut client = server.client();
    assert!(client.eval(r"return {err = '\255\254BAD news'}", "0").is_error());
    assert_eq!(client.info(r"errorstat_\xff\xfeBAD"), "count=1");
}

#[test]
fn a_script_may_ask_for_info_straight_after_another_write() {
    let mut server = Server::start();
    let script = "#!lua flags=atomic\nredis.call('INFO') redis.call('INCR', 'n') return {[ARGV[1]] = 'DONE now'}";
    let long = "x".repeat(500);
    for (field, expected) in [("ok", "DONE now"), ("err", "(error) DONE now")] {
        let replies = server.client().pipeline([&["SET", "before", &long][..], &["EVAL", script, "0", field]]);
        assert_eq!(replies[1].text(), expected);
    }
    server.crash_and_restart();
    server.client().call("MGET n before").is(format!("['1', {long}]"));
}
