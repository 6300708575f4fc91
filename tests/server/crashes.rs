//! Kills a primary on default settings at random moments under load. Nothing that it acknowledged may be lost.
//!
//! `CRASH_ROUNDS=200 cargo test --test server crashes` is the long run, and `CRASH_SEED` picks other moments.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::support::{Client, Pair, wait_until};

const WRITERS: usize = 3;

const LEDGER: &str = "#!lua name=ledger
redis.register_function('transfer', function(keys)
  local number = redis.call('HINCRBY', 'counts', keys[1], 1)
  redis.call('DECR', 'debit')
  redis.call('RPUSH', keys[1], number)
  redis.call('LTRIM', keys[1], -50, -1)
  redis.call('SET', 'note' .. math.random(100), string.rep('x', math.random(3000)), 'PX', math.random(200))
  redis.call('INCR', 'credit')
  return number
end)";

fn edition(number: i64) -> String {
    format!("#!lua name=edition\nredis.register_function('edition', function() return {number} end)")
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Keeps `depth` calls under way until the server dies.
fn transfer(mut client: Client, key: &str, depth: usize, acknowledged: &AtomicI64) {
    let call = format!("FCALL transfer 1 {key}\r\n");
    while std::io::Write::write_all(client.stream.get_mut(), call.repeat(depth).as_bytes()).is_ok() {
        for _ in 0..depth {
            let Ok(reply) = client.try_read() else { return };
            assert_eq!(reply.int(), acknowledged.fetch_add(1, SeqCst) + 1);
        }
    }
}

/// Replaces a library, and starts snapshots and compaction, until the server dies.
fn administer(mut client: Client, seed: u64, acknowledged: &AtomicI64) {
    let mut random = fastrand::Rng::with_seed(seed);
    while let Ok(reply) = client.try_call(["FUNCTION", "LOAD", "REPLACE", &edition(acknowledged.load(SeqCst) + 1)]) {
        reply.succeeds();
        acknowledged.fetch_add(1, SeqCst);
        let _ = client.try_call(random.choice(["BGREWRITEAOF", "BGSAVE", "PING", "PING"]).unwrap());
    }
}

#[test]
fn a_killed_primary_loses_nothing_and_never_wipes_its_replica() {
    let (seed, rounds) = (setting("CRASH_SEED", 1), setting("CRASH_ROUNDS", 4));
    let (mut random, mut pair) = (fastrand::Rng::with_seed(seed), Pair::with_library(LEDGER));
    pair.primary.client().load(&edition(0));
    let (counts, edition_loaded) = ([0; WRITERS].map(AtomicI64::new), AtomicI64::new(0));
    let keys = [0, 1, 2].map(|writer| format!("trail{writer}"));
    let mut replica_credit = 0;

    for round in 0..rounds {
        let (context, has_recovered) = (format!("seed {seed}, round {round}"), AtomicBool::new(false));
        let mut watcher = pair.replica.client();
        thread::scope(|scope| {
            scope.spawn(|| {
                wait_until("the primary has recovered", || {
                    let credit = watcher.eval("return tonumber(redis.call('GET', 'credit')) or 0", "0").int();
                    assert!(
                        credit >= std::mem::replace(&mut replica_credit, credit),
                        "{context}: the replica went back"
                    );
                    has_recovered.load(SeqCst)
                });
            });
            let first_before = counts[0].load(SeqCst);
            thread::scope(|load| {
                for ((key, count), depth) in keys.iter().zip(&counts).zip([1, 4, 32]) {
                    let client = pair.primary.client();
                    load.spawn(move || transfer(client, key, depth, count));
                }
                let (client, seed, loaded) = (pair.primary.client(), random.u64(..), &edition_loaded);
                load.spawn(move || administer(client, seed, loaded));
                wait_until("the load has begun", || counts[0].load(SeqCst) > first_before);
                thread::sleep(Duration::from_micros(random.u64(..300_000)));
                pair.primary.kill();
            });
            if random.u8(..4) == 0 {
                pair.primary.spawn();
                thread::sleep(Duration::from_micros(random.u64(..50_000)));
            }
            pair.primary.crash_and_restart();
            pair.wait_caught_up();
            has_recovered.store(true, SeqCst);
        });

        let mut client = pair.primary.client();
        for (key, count) in keys.iter().zip(&counts) {
            let recovered = client.call(format!("HINCRBY counts {key} 0")).int();
            assert!(recovered >= count.swap(recovered, SeqCst), "{context}: an acknowledged call is lost");
            let last = client.call(format!("LRANGE {key} -1 -1")).texts().concat();
            assert_eq!(last.parse().unwrap_or(0), recovered, "{context}: half a call");
        }
        let total: i64 = counts.iter().map(|count| count.load(SeqCst)).sum();
        client.call("MGET credit debit").is(format!("['{total}', '-{total}']"));

        let recovered = client.call("FCALL edition 0").int();
        assert!(recovered >= edition_loaded.swap(recovered, SeqCst), "{context}: an acknowledged library is lost");
        let saved = std::fs::read(pair.primary.dir().join("functions.cbor")).unwrap();
        assert!(String::from_utf8_lossy(&saved).contains(&edition(recovered)), "{context}: functions.cbor disagrees");
    }
    wait_until("the notes have expired", || pair.primary.client().call("KEYS note*").items().is_empty());
    pair.assert_same_data();
}
