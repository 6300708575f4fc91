//! What a move takes along, and what clients see of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::{MOVING, STAYING, Two, moved_to, primary, wait_for_slots};
use crate::certificates::Certificates;
use crate::support::{
    EtcdCluster, Port, Server, Shard, Workspace, dataset, end_of_move, move_slots, start_move, wait_until,
};

/// Of each type, one key that goes whole and one that goes in pieces.
const FILL: &str = "
for _, size in ipairs{3, 2500} do
  local function on(command, key, ...) return redis.call(command, '{m}' .. key .. size, ...) end
  for n = 1, size do
    local item = n .. redis.sha1hex(n)
    on('RPUSH', 'list', item) on('SADD', 'set', item) on('ZADD', 'sorted', n / 7, item) on('HSET', 'hash', item, n)
    on('APPEND', 'string', item) on('XADD', 'stream', n .. '-1', 'field', item)
    if n % 3 == 0 then on('HPEXPIREAT', 'hash', 4102444800000 + n, 'FIELDS', 1, item) end
  end
  on('ZADD', 'sorted', '-inf', 'bottom')
  for _, group in ipairs{'first', 'second', 'unused'} do redis.call('XGROUP', 'CREATE', '{m}stream' .. size, group, 0) end
  for n = 1, 6 do
    redis.call('XREADGROUP', 'GROUP', n < 5 and 'first' or 'second', n, 'COUNT', math.ceil(size / 5), 'STREAMS', '{m}stream' .. size, '>')
  end
  on('XDEL', 'stream', '2-1')
  on('XADD', 'stream', 'IDMP', 'producer', 'once', '*', 'field', 'value')
  for _, key in ipairs{'list', 'string', 'stream'} do on('PEXPIREAT', key, 4102444800123) end
end";

const TRANSFER: &str = "redis.call('DECR', KEYS[1]) redis.call('RPUSH', KEYS[3], 1) return redis.call('INCR', KEYS[2])";

#[test]
fn every_type_arrives_whole_and_is_hidden_until_the_switch() {
    let mut two = Two::start(2, "--notify-keyspace-events KA");
    let (mut source, mut target) = two.clients();
    source.eval(FILL, "1 {m}").succeeds();
    source.pipeline((0..500).map(|number| format!("SET key{number} {number}")));
    let digest = source.call(["SCRIPT", "LOAD", "return 7"]).text();
    let mut listener = primary(&two.b);
    listener.call("PSUBSCRIBE __key*").succeeds();
    source.call("DEBUG PAUSE-MOVE copied").is("OK");
    start_move(&mut source, "b", "0-16383");
    two.a.nodes[two.a.primary()].wait_for_log("paused at copied");
    source.pipeline(["LPOP {m}list2500", "XACK {m}stream2500 first 1-1", "DEL key1", "PFADD count a", "PFCOUNT count"]);
    let expected = dataset(&mut source);
    for (request, reply) in [("DBSIZE", "0"), ("KEYS *", "[]"), ("RANDOMKEY", "nil"), ("FLUSHALL", "OK")] {
        target.call(request).is(reply);
    }
    // The copy is in the base of the log, and in the snapshot that a wiped replica gets.
    target.call("BGREWRITEAOF").succeeds();
    target.wait_for_info("aof_rewrite_in_progress", 0);
    let replica = 1 - two.b.primary();
    two.b.nodes[replica].kill();
    two.b.nodes[replica] = Server::builder()
        .args(&format!("--cluster-enabled yes --shard b --coordinator {}", two.etcd.url("test")))
        .start();
    two.b.wait_until_whole();
    source.call("DEBUG PAUSE-MOVE none").is("OK");
    assert_eq!(end_of_move(&mut source).field("state").text(), "done");

    assert!(dataset(&mut target) == expected);
    assert!(listener.is_silent_for(Duration::from_millis(20)));
    target.call(["EVALSHA", &digest, "1", "{m}"]).is(7);
    let length = target.call("XLEN {m}stream2500").int();
    target.call("XADD {m}stream2500 IDMP producer once * field value").succeeds();
    target.call("XLEN {m}stream2500").is(length);
    let mut reader = two.b.client(replica);
    reader.call("READONLY").is("OK");
    reader.wait_for_reply("DBSIZE", &expected.len().to_string());
    assert!(dataset(&mut reader) == expected);
    (0..2).for_each(|node| two.a.client(node).wait_for_reply("DBSIZE", "0"));
    two.b.nodes.iter_mut().for_each(Server::kill);
    two.b.nodes.iter_mut().for_each(Server::start_again);
    assert!(dataset(&mut primary(&two.b)) == expected);
}

#[test]
fn a_script_over_several_keys_runs_throughout_and_sees_only_moved() {
    let two = Two::start(1, "");
    let is_over = AtomicBool::new(false);
    let count = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut clients, mut count) = (<[_; 2]>::from(two.clients()), 0);
            while !is_over.load(Relaxed) {
                let reply = clients[0].eval(TRANSFER, "3 {m}from {m}to {m}log");
                if reply.is_error() {
                    reply.fails_with("MOVED");
                    clients.swap(0, 1);
                } else {
                    count += 1;
                    reply.is(count);
                }
            }
            count
        });
        let (mut a, mut b) = two.clients();
        let moving = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for _ in 0..4 {
                move_slots(&mut a, "b", MOVING);
                move_slots(&mut b, "a", MOVING);
            }
        }));
        is_over.store(true, Relaxed);
        moving.map(|()| writer.join().unwrap()).unwrap()
    });
    let (mut a, mut b) = two.clients();
    a.call("MGET {m}from {m}to").is(format!("['-{count}', '{count}']"));
    a.call("LLEN {m}log").is(count);
    b.call("DBSIZE").is(0);
}

#[test]
fn those_who_wait_listen_watch_or_cache_are_told_on_the_primary_and_its_replica() {
    let two = Two::start(2, "");
    let (mut source, mut target) = two.clients();
    source.call("SET {m}key 1").is("OK");
    let token = source.call("REPLTOKEN").text();
    let mut parties = [0, 1].map(|node| {
        let [mut waiter, mut listener, mut watcher] = [(); 3].map(|()| two.a.client(node));
        let mut cacher = two.a.nodes[node].client3();
        [&mut waiter, &mut watcher, &mut cacher].into_iter().for_each(|client| client.call("READONLY").is("OK"));
        waiter.send("XREAD BLOCK 0 STREAMS {m}stream $");
        listener.call("SSUBSCRIBE {m}channel").succeeds();
        watcher.pipeline([&format!("WAITTOKEN {token} 0"), "WATCH {m}key"]);
        cacher.pipeline(["CLIENT TRACKING ON", "GET {m}key"])[1].is("'1'");
        watcher.wait_for_info("blocked_clients", 1);
        (waiter, listener, watcher, cacher)
    });
    let mut unaffected = primary(&two.a);
    unaffected.send("BLPOP {s}list 0");
    move_slots(&mut source, "b", MOVING);
    target.call("SET {m}key 2").is("OK");
    let token = target.call("REPLTOKEN").text();
    for (waiter, listener, watcher, cacher) in &mut parties {
        waiter.read().is(moved_to(MOVING, &two.b));
        listener.read().is("[sunsubscribe, {m}channel, 0]");
        listener.call("PING").is("PONG");
        watcher.pipeline(["MULTI", "GET {s}", "EXEC"])[2].is("nil");
        watcher.call(format!("WAITTOKEN {token} 1")).fails_with("TIMEOUT");
        watcher.call("GET {m}key").is(moved_to(MOVING, &two.b));
        cacher.read().is(">[invalidate, nil]");
    }
    source.call("RPUSH {s}list x").is(1);
    unaffected.read().is("[{s}list, x]");
}

#[test]
fn at_the_switch_only_the_moving_slots_wait() {
    let two = Two::start(1, "");
    let (mut source, _) = two.clients();
    source.call("DEBUG PAUSE-MOVE ready").is("OK");
    start_move(&mut source, "b", MOVING);
    two.a.nodes[0].wait_for_log("paused at ready");
    let (mut at_source, mut at_target) = two.clients();
    [&mut at_source, &mut at_target].into_iter().for_each(|client| client.send("INCR {m}"));
    source.call("INCR {s}").is(1);
    source.call("CLUSTER MOVESLOTS b 1").fails_with("MOVING");
    source.eval("return redis.call('FLUSHALL')", "0").contains("CLUSTERDOWN");
    source.call("DEBUG PAUSE-MOVE none").is("OK");
    at_source.read().is(moved_to(MOVING, &two.b));
    at_target.read().is(1);
}

#[test]
fn a_move_that_is_cancelled_or_flushed_leaves_nothing_behind() {
    let two = Two::start(1, "");
    let (mut source, mut target) = two.clients();
    source.pipeline(["SET {m} small", "DEBUG PAUSE-MOVE copied"]);
    start_move(&mut source, "b", MOVING);
    two.a.nodes[0].wait_for_log("paused at copied");
    source.call("CLUSTER MOVECANCEL").is("OK");
    assert_eq!(end_of_move(&mut source).field("error").text(), "it was cancelled");
    two.b.nodes[0].wait_for_log("Dropping the keys of a move");

    start_move(&mut source, "b", MOVING);
    wait_until("it has copied again", || two.a.nodes[0].log().matches("paused at copied").count() == 2);
    source.pipeline(["FLUSHALL", "SET {m}later 1", "DEBUG PAUSE-MOVE none"]);
    wait_for_slots(&mut target, "b", MOVING);
    target.wait_for_reply("KEYS *", "[{m}later]");
}

#[test]
fn nothing_is_evicted_for_a_move_and_one_that_does_not_fit_fails() {
    const MB: i64 = 1 << 20;
    let two = Two::start(1, "--maxmemory-policy allkeys-lru");
    let (mut source, mut target) = two.clients();
    move_slots(&mut source, "b", STAYING);
    wait_for_slots(&mut target, "b", STAYING);
    target.call("SET {s} own").is("OK");
    let counted = target.info_int("used_memory") - target.info_int("mem_not_counted_for_evict");
    target.call(format!("CONFIG SET maxmemory {}", counted + 12 * MB)).is("OK");
    let grow = |key: &str, megabytes: i64| format!("SETRANGE {key} {} x", megabytes * MB);

    source.call(grow("{m}", 16)).succeeds();
    let remove = format!("cluster remove-shard {} a", two.a.nodes[0].url());
    let refused = Workspace::new().run(&remove);
    refused.exits(1).says("Raise maxmemory on b's servers or add a shard");
    assert!(!refused.err.contains("run the command again to go on"), "it has kept trying: {refused:?}");

    // The room goes after the start: to the moving keys, and then to the target's own.
    for (round, is_own) in [(1, false), (2, true)] {
        source.pipeline(["DEL {m}", &grow("{m}", 7), "DEBUG PAUSE-MOVE copied"]);
        start_move(&mut source, "b", MOVING);
        wait_until("it has copied", || two.a.nodes[0].log().matches("paused at copied").count() == round);
        match is_own {
            true => target.call(grow("{s}large", 7)).succeeds(),
            false => source.call(grow("{m}", 16)).succeeds(),
        };
        target.call("SET {s} own").is("OK");
        source.call("DEBUG PAUSE-MOVE none").is("OK");
        assert!(end_of_move(&mut source).field("error").text().contains("do not fit under this shard's maxmemory"));
        source.call("EXISTS {m}").is(1);
        wait_until("the copy is dropped", || two.b.nodes[0].log().matches("Dropping the keys").count() == round);
    }
    source.call("FLUSHALL").is("OK");
    target.call("DBSIZE").is(2);
    assert_eq!(target.info_int("evicted_keys"), 0);

    // A shard with no room at all still takes slots that are empty.
    target.call("CONFIG SET maxmemory 1").is("OK");
    Workspace::new().run(&remove).exits(0);
}

#[test]
fn shards_log_in_to_each_other_over_tls() {
    let (etcd, certificates, ports) = (EtcdCluster::start(1), Certificates::make(), [Port::reserve(), Port::reserve()]);
    let [authority, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|file| certificates.path(file));
    let files = format!("--tls-ca-cert-file {authority} --tls-cert-file {cert} --tls-key-file {key}");
    let users = "user default on >secret ~* &* +@all\nuser mover on >other +handover +psync +replconf +ping";
    let [a, b] = [("a", ports[0].number), ("b", ports[1].number)].map(|(name, port)| {
        let tls = format!("{files} --tls-port {port} --tls-replication yes");
        let args = format!("--cluster-enabled yes --shard {name} --masteruser mover --masterauth mistaken {tls}");
        let shard = Shard::with_login(&etcd, Server::builder().config(users).args(&args), 1, Some("AUTH secret"));
        wait_for_slots(&mut shard.client(0), "a", "0-16383");
        shard
    });
    let mut source = a.client(0);
    source.call("SET {m} 1").is("OK");
    wait_until("both are listed", || source.call("CLUSTER SHARDS").items().len() == 2);
    start_move(&mut source, "b", MOVING);
    let error = end_of_move(&mut source).field("error").text();
    assert!(error.contains("WRONGPASS") && !error.contains("mistaken"), "{error}");
    source.call("CONFIG SET masterauth other").is("OK");
    move_slots(&mut source, "b", MOVING);
    b.client(0).call("GET {m}").is("'1'");
}
