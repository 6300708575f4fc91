//! `maxmemory` and its policies.

use crate::support::{Client, Pair, Server, wait_until};

const VALUE_LEN: usize = 10_000;

/// Leaves room for about 300 values.
fn limit_memory(client: &mut Client, policy: &str) {
    let limit = client.info_int("used_memory") as usize + 300 * VALUE_LEN;
    client.call(format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}")).is("OK");
}

/// Returns how many were stored.
fn fill(client: &mut Client, prefix: &str, count: usize, options: &str) -> usize {
    let value = "x".repeat(VALUE_LEN);
    (0..count).filter(|n| !client.call(format!("SET {prefix}{n} {value} {options}")).is_error()).count()
}

fn count(client: &mut Client, prefix: &str) -> usize {
    client.call(format!("KEYS {prefix}*")).items().len()
}

#[test]
fn without_eviction_writes_that_grow_are_refused_until_room_is_made() {
    let server = Server::start();
    let mut client = server.client();
    limit_memory(&mut client, "noeviction");
    assert!((100..400).contains(&fill(&mut client, "k", 500, "")));
    client.call("CONFIG SET maxmemory 1").is("OK");
    client.call("LPUSH q a").fails_with("OOM");
    client.call("STRLEN k0").is(VALUE_LEN);
    client.call("DEL k0").is("1");
    client.call("CONFIG SET maxmemory 0").is("OK");
    client.call("LPUSH q a").is("1");
}

#[test]
fn volatile_policies_spare_keys_that_never_expire() {
    for policy in ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"] {
        let server = Server::start();
        let mut client = server.client();
        limit_memory(&mut client, policy);
        assert_eq!(fill(&mut client, "lasting", 50, "") + fill(&mut client, "cache", 600, "EX 1000"), 650, "{policy}");
        assert_eq!(count(&mut client, "lasting"), 50, "{policy}");
        assert!((50..300).contains(&count(&mut client, "cache")), "{policy}");
    }
}

#[test]
fn lfu_keeps_the_keys_in_use_and_lru_those_used_lately() {
    for (policy, age) in [("allkeys-lfu", "FREQ 200"), ("allkeys-lru", "IDLETIME 0")] {
        let server = Server::start();
        let mut client = server.client();
        fill(&mut client, "model", 1, "");
        let payload = client.call("DUMP model0").bytes().to_vec();
        limit_memory(&mut client, policy);
        for n in 0..620 {
            let (key, age) = if n < 20 { (format!("hot{n}"), age) } else { (format!("cold{n}"), "IDLETIME 1000") };
            let (option, value) = age.split_once(' ').unwrap();
            client.call_with(&format!("RESTORE {key} 0"), &[&payload, option.as_bytes(), value.as_bytes()]).is("OK");
        }
        assert_eq!(count(&mut client, "hot"), 20, "{policy}");
        assert!(count(&mut client, "cold") < 300, "{policy}");
    }
}

#[test]
fn evictions_reach_the_replica() {
    let pair = Pair::with("--repl-backlog-size 64kb");
    let (mut primary, _) = pair.clients();
    limit_memory(&mut primary, "allkeys-random");
    assert_eq!(fill(&mut primary, "k", 600, ""), 600);
    assert!(primary.info_int("evicted_keys") >= 250);
    primary.call("CONFIG SET maxmemory 0").is("OK");
    pair.assert_same_data();
}

#[test]
fn a_transaction_can_make_room() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["SET k v", "CONFIG SET maxmemory 1"]);
    client.pipeline(["MULTI", "GET k", "DEL k", "EXEC"])[3].is("[v, 1]");
    let replies = client.pipeline(["MULTI", "SET k v", "EXEC"]);
    replies[1].fails_with("OOM");
    replies[2].fails_with("EXECABORT");
}

#[test]
fn a_full_cache_holds_a_write_through_a_pause() {
    let server = Server::start();
    let (mut admin, mut writer) = (server.client(), server.client());
    fill(&mut admin, "k", 400, "");
    admin.call("CLIENT PAUSE 100000 WRITE").is("OK");
    let limit = admin.info_int("used_memory") as usize - 100 * VALUE_LEN;
    admin.call(format!("CONFIG SET maxmemory {limit} maxmemory-policy allkeys-lru")).is("OK");
    writer.send("SET late v");
    admin.wait_for_info("blocked_clients", 1);
    admin.call("DBSIZE").is(400);
    admin.call("CLIENT UNPAUSE").is("OK");
    writer.read().is("OK");
}

#[test]
fn large_writes_leave_no_buffers_behind() {
    let server = Server::start();
    let mut observer = server.client();
    let before = observer.info_int("used_memory");
    for _ in 0..4 {
        server.client().call_with("SET k", &[&vec![b'x'; 3_000_000]]).is("OK");
    }
    observer.call("DEL k").is(1);
    wait_until("the memory is free", || observer.info_int("used_memory") < before + 1_000_000);
}

/// Makes the limit what is in use now and `room` more, once the buffers of earlier writes have gone.
fn limit_memory_to_use(client: &mut Client, policy: &str, room: usize) -> usize {
    wait_until("only the data is left", || {
        client.info_int("used_memory") < client.info_int("used_memory_dataset") + 3_000_000
    });
    let limit = client.info_int("used_memory") as usize + room;
    client.call(format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}")).is("OK");
    limit
}

#[test]
fn lrm_keeps_the_keys_written_lately_however_much_the_others_are_read() {
    for policy in ["allkeys-lrm", "volatile-lrm"] {
        let server = Server::start();
        let mut client = server.client();
        fill(&mut client, "model", 1, "");
        let payload = client.call("DUMP model0").bytes().to_vec();
        limit_memory(&mut client, policy);
        for n in 0..620 {
            let key = if n < 20 { format!("written{n}") } else { format!("read{n}") };
            client.call_with(&format!("RESTORE {key} 1000000"), &[&payload, b"IDLETIME", b"1000"]).is("OK");
            client.call(if n < 20 { format!("APPEND {key} x") } else { format!("STRLEN {key}") });
        }
        assert_eq!(count(&mut client, "written"), 20, "{policy}");
        assert!(count(&mut client, "read") < 300, "{policy}");
    }
}

#[test]
fn a_few_expiring_keys_are_found_among_many_lasting_ones() {
    let server = Server::with("--enable-debug-command yes --appendonly no");
    let mut client = server.client();
    client.call("DEBUG POPULATE 50000").is("OK");
    fill(&mut client, "old", 100, "EX 1000");
    limit_memory_to_use(&mut client, "volatile-lru", 0);
    assert_eq!(fill(&mut client, "new", 1000, "EX 1000"), 1000);
    assert_eq!(count(&mut client, "key:"), 50_000);
}

#[test]
fn one_large_value_evicts_about_its_size() {
    let server = Server::start();
    let mut client = server.client();
    fill(&mut client, "k", 4000, "");
    limit_memory_to_use(&mut client, "allkeys-lru", 0);
    client.call_with("SET large", &[&vec![b'x'; 1000 * VALUE_LEN]]).is("OK");
    client.call("DEL large");
    assert!(client.info_int("evicted_keys") < 1300);
}

#[test]
fn large_collections_are_evicted_as_fast_as_they_come() {
    let server = Server::start();
    let mut client = server.client();
    limit_memory(&mut client, "allkeys-lru");
    let members = Vec::from_iter((0..2000).map(|n| format!("member:{n}"))).join(" ");
    client.pipeline((0..300).map(|n| format!("SADD set{n} {members}")));
    let each = client.call("MEMORY USAGE set299").int().max(2000 * 4) as usize;
    assert!(count(&mut client, "set") * each < 400 * VALUE_LEN);
}

#[test]
fn a_copy_counts_in_full_though_it_shares_its_memory() {
    let server = Server::start();
    let mut client = server.client();
    limit_memory(&mut client, "noeviction");
    client.call(format!("SETRANGE model {} x", 50 * VALUE_LEN)).is(50 * VALUE_LEN + 1);
    let copies = (0..100).take_while(|n| !client.call(format!("COPY model copy{n}")).is_error()).count();
    assert!((3..15).contains(&copies), "{copies}");
}

#[test]
fn what_a_snapshot_keeps_alive_costs_no_key_and_no_write() {
    for (job, running) in [("BGSAVE", "rdb_bgsave_in_progress"), ("BGREWRITEAOF", "aof_rewrite_in_progress")] {
        let server = Server::with("--enable-debug-command yes --auto-aof-rewrite-percentage 0");
        let mut client = server.client();
        // The job is slow to get through these, and meanwhile keeps all of the later database.
        client.pipeline(["DEBUG POPULATE 100000", "SELECT 1"]);
        fill(&mut client, "k", 600, "EX 1000");
        client.call("SETBIT bitmap 160000000 1").is(0);
        let limit = limit_memory_to_use(&mut client, "volatile-lru", 200 * VALUE_LEN);
        let writes = (0..600).map(|n| format!("SETRANGE k{n} 0 y")).chain(["SETBIT bitmap 9 1".into()]);
        let replies = client.pipeline([job.to_string()].into_iter().chain(writes));
        assert!(!replies.iter().any(|reply| reply.is_error()), "{job}");
        assert!((client.info_int("used_memory") as usize) < limit + 1000 * VALUE_LEN, "the bitmap was copied");
        client.wait_for_info(running, 0);
        assert_eq!(client.info_int("evicted_keys"), 0, "{job}");
    }
}

#[test]
fn the_buffer_of_one_large_request_evicts_nothing() {
    let server = Server::with("--appendonly no");
    let (mut client, mut sender) = (server.client(), server.client());
    limit_memory(&mut client, "allkeys-lru");
    assert_eq!(fill(&mut client, "k", 100, ""), 100);
    sender.call_with("EXISTS", &[&vec![b'x'; 20 << 20]]).is("0");
    wait_until("the buffer is gone", || client.info_int("used_memory") < client.info_int("maxmemory"));
    assert_eq!(client.info_int("evicted_keys"), 0);
}

/// What counts against `maxmemory`, from one reading.
fn counted(client: &mut Client) -> usize {
    let info = String::from_utf8_lossy(client.call("INFO memory").bytes()).into_owned();
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok()).unwrap();
    field("used_memory:") - field("mem_not_counted_for_evict:")
}

#[test]
fn the_backlog_that_a_restart_refills_evicts_nothing() {
    let mut server = Server::with("--maxmemory 8mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    (0..10).for_each(|_| assert_eq!(fill(&mut client, "k", 100, ""), 100));
    server.restart();
    let mut client = server.client();
    assert!(client.info_int("repl_backlog_histlen") > 8 << 20);
    client.call("SET late v").is("OK");
    client.call("DBSIZE").is(101);
}

#[test]
fn a_backlog_that_is_cut_back_leaves_out_no_more_than_it_holds() {
    let mut server = Server::start();
    (0..5).for_each(|_| _ = fill(&mut server.client(), "k", 100, ""));
    server.restart();
    let mut client = server.client();
    client.pipeline(["SET late v", "CONFIG SET repl-backlog-size 16kb"]);
    wait_until("the server's own memory counts", || {
        counted(&mut client) > client.info_int("used_memory_dataset") as usize + 100_000
    });
}

#[test]
fn what_clients_have_not_read_evicts_nothing() {
    let server = Server::with("--appendonly no --client-output-buffer-limit 'pubsub 0 0 0'");
    let (mut client, mut reader, mut subscriber) = (server.client(), server.client(), server.client());
    fill(&mut client, "k", 100, "");
    subscriber.call("SUBSCRIBE news");
    limit_memory(&mut client, "allkeys-lru");
    reader.send_raw("GET k0\r\n".repeat(4000) + "SET asked 1\r\n");
    client.wait_for_reply("EXISTS asked", "1");
    let message = "x".repeat(VALUE_LEN);
    (0..2000).for_each(|_| _ = client.call(format!("PUBLISH news {message}")));
    // This buffer is younger than theirs. Once it counts, they would too.
    let mut witness = server.client();
    let before = counted(&mut client);
    witness.send_raw(format!("*2\r\n$4\r\nECHO\r\n$900000\r\n{}", "x".repeat(800_000)));
    wait_until("a lasting buffer counts", || counted(&mut client) > before + 700_000);
    client.call("SET late v").is("OK");
    assert_eq!(client.info_int("evicted_keys"), 0);
}
