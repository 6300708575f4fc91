//! Memory going back to the system.

use crate::support::{Client, Server, wait_until};

const KEYS: usize = 60_000;

/// Returns the server, a client, and its resident memory before it was filled.
fn filled() -> (Server, Client, i64) {
    let server = Server::with("--enable-debug-command yes --appendonly no");
    let mut client = server.client();
    let empty = client.info_int("used_memory_rss");
    for batch in 0..KEYS / 1000 {
        client.call(format!("DEBUG POPULATE 1000 {batch} 1500")).is("OK");
    }
    assert!(client.info_int("used_memory_rss") > empty + 80_000_000);
    (server, client, empty)
}

#[test]
fn a_flush_gives_the_memory_back() {
    let (_server, mut client, empty) = filled();
    client.call("FLUSHALL").is("OK");
    client.call("MEMORY PURGE").is("OK");
    wait_until("the memory has gone back", || client.info_int("used_memory_rss") < empty + 15_000_000);
}

#[test]
fn the_keys_that_outlast_a_mass_deletion_are_moved_together_unchanged() {
    let (_server, mut client, empty) = filled();
    let name = |n: usize| format!("{}:{}", n / 1000, n % 1000);
    let (kept, deleted): (Vec<_>, Vec<_>) = (0..KEYS).partition(|n| n % 10 == 0);
    client.call("EXPIRE 0:0 10000").is(1);
    let digests = format!("DEBUG DIGEST-VALUE {}", Vec::from_iter(kept.into_iter().map(name)).join(" "));
    let before = client.call(&digests).to_string();
    client.pipeline(deleted.into_iter().map(|n| format!("DEL {}", name(n))));
    wait_until("the memory has gone back", || client.info_int("used_memory_rss") < empty + 25_000_000);
    assert!(client.call(&digests).to_string() == before);
    assert!(client.call("TTL 0:0").int() > 9000);
}

/// An arena of the general allocator is a gigabyte long.
fn has_arena_with_huge_pages(server: &Server) -> bool {
    let mappings = std::fs::read_to_string(format!("/proc/{}/smaps", server.pid())).unwrap();
    mappings.split("\nSize:").skip(1).any(|mapping| {
        let kilobytes: usize = mapping.split_whitespace().next().unwrap().parse().unwrap();
        kilobytes > 500_000 && mapping.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" hg"))
    })
}

#[test]
fn so_are_the_headers_and_groups_of_small_streams() {
    const FILL: &str = "for n = ARGV[1] * 1000, ARGV[1] * 1000 + 999 do
        redis.call('XADD', n, '1-1', 'job', n)
        redis.call('XGROUP', 'CREATE', n, 'workers', 0)
        redis.call('XREADGROUP', 'GROUP', 'workers', 'first', 'STREAMS', n, '>')
        redis.call('XGROUP', 'CREATECONSUMER', n, 'workers', 'second')
    end";
    let server = Server::with("--appendonly no");
    let mut client = server.client();
    let empty = client.info_int("used_memory_rss");
    (0..KEYS / 1000).for_each(|batch| _ = client.eval(FILL, &format!("0 {batch}")));
    let full = client.info_int("used_memory_rss");
    assert!(full > empty + 40_000_000);
    let (kept, deleted): (Vec<_>, Vec<_>) = (0..KEYS).partition(|n| n % 10 == 0);
    let read = |client: &mut Client| {
        let replies = client.pipeline(kept.iter().map(|n| format!("XINFO STREAM {n} FULL")));
        Vec::from_iter(replies.iter().map(|reply| reply.text()))
    };
    let before = read(&mut client);
    client.pipeline(deleted.into_iter().map(|n| format!("DEL {n}")));
    wait_until("the memory has gone back", || client.info_int("used_memory_rss") < empty + (full - empty) / 2);
    wait_until("the kernel will not fill the holes again", || !has_arena_with_huge_pages(&server));
    assert!(read(&mut client) == before);
    client.call("XACK 10 workers 1-1").is(1);
}
