//! Whatever was accepted gives the same data after a restart, after a compaction and on a replica.
//!
//! The long mode runs by hand: `REPLAY_COMMANDS=1000000 cargo test --profile quick --test server replay::any`.

use std::collections::BTreeMap;

use crate::support::{Call, Generator, Pair, Server, Workspace, dataset, wait_until};

type Args = Vec<Vec<u8>>;

const ROUND: usize = 2500;

/// Each is at or beside a limit of some argument. None makes a huge value.
const EXTREMES: &str = "0 -1 -0 9223372036854775807 9223372036854775806 -9223372036854775808 -9223372036854775807 \
    18446744073709551615 9223372036854775 9223372036854775000 70368744177663 70368744177 4611686018427387904 \
    9007199254740993 -2147483648 1e308 -1e308 5e-324 1e4000 1e-4000 inf -inf 0x10 0.30000000000000004 180 -180 \
    85.05112878 18446744073709551615-18446744073709551615 18446744073709551615-18446744073709551614 \
    18446744073709551615-* 9223372036854775807-9223372036854775807 0-0 0-1 + - $ *";

/// `ARGV` is how it ends, and then for each command its `set_repl` mode, its length and its arguments.
const SCRIPT: &str = "local at = 2
    while at <= #ARGV do
      redis.set_repl(tonumber(ARGV[at]))
      redis.pcall(unpack(ARGV, at + 2, at + 1 + ARGV[at + 1]))
      at = at + 2 + ARGV[at + 1]
    end
    if ARGV[1] == 'fails' then error('on purpose') end";

/// Ends a round: nothing is left that could expire while servers are compared, and no key stays withheld.
const SETTLE: &str = "for db = 0, 15 do
      redis.call('SELECT', db)
      for _, key in ipairs(redis.call('KEYS', '*')) do
        local function is_near(millis) return millis >= 0 and millis < 1e6 end
        for _, field in ipairs(redis.call('TYPE', key).ok == 'hash' and redis.call('HKEYS', key) or {}) do
          if is_near(redis.call('HPTTL', key, 'FIELDS', 1, field)[1]) then redis.call('HDEL', key, field) end
        end
        if is_near(redis.call('PTTL', key)) then redis.call('DEL', key) end
        if ARGV[1] == 'true' and redis.call('EXISTS', key) == 1 then
          redis.call('RENAME', key, 'aside')
          redis.call('RENAME', 'aside', key)
        end
      end
    end";

fn words(line: &str) -> Args {
    line.split(' ').map(Vec::from).collect()
}

struct Traffic {
    generator: Generator,
    /// Scripts keep writes from the log and the replica.
    withholds: bool,
    commands: usize,
}

impl Traffic {
    fn call(&mut self) -> Args {
        self.commands += 1;
        let mut call: Call = self.generator.call();
        let random = &mut self.generator.random;
        let is_number = |at: &usize| matches!(call.args[*at].first(), Some(b'0'..=b'9' | b'-'));
        match (random.u8(..10), random.choice(Vec::from_iter((1..call.args.len()).filter(is_number)))) {
            (..3, Some(at)) => call.args[at] = random.choice(words(EXTREMES)).unwrap(),
            (3, _) => self.generator.spoil(&mut call),
            (4, _) => call.args.iter_mut().filter(|arg| matches!(&arg[..], b"c1" | b"g1" | b"m5")).for_each(Vec::clear),
            _ => {}
        }
        call.args
    }

    fn script(&mut self) -> Args {
        let shebang = self.generator.random.choice(["", "#!lua flags=atomic\n"]).unwrap();
        let ending = self.generator.random.choice(["fails", "returns", "returns"]).unwrap();
        let mut args = vec!["EVAL".into(), format!("{shebang}{SCRIPT}").into(), "0".into(), ending.into()];
        for _ in 0..self.generator.random.usize(1..6) {
            let (call, mode) = (self.call(), if self.withholds { self.generator.random.u8(..6).min(3) } else { 3 });
            args.extend(words(&format!("{mode} {}", call.len())).into_iter().chain(call));
        }
        args
    }

    fn step(&mut self) -> Vec<Args> {
        let mut calls = match self.generator.random.u8(..100) {
            0 => return vec![words(&format!("SELECT {}", self.generator.random.u8(..2)))],
            1 => {
                // These deadlines pass at once.
                let key = self.generator.call_of("type").unwrap().args.pop().unwrap();
                let expire = self.generator.random.choice(["PEXPIRE {} 1", "HPEXPIRE {} 1 FIELDS 2 m0 m1"]).unwrap();
                return vec![words(&expire.replace("{}", &String::from_utf8_lossy(&key)))];
            }
            2..12 => return vec![self.script()],
            12..22 => vec![self.call(), self.script(), self.call()],
            _ => vec![self.call()],
        };
        // In a transaction nothing blocks.
        if calls.len() > 1 || matches!(&calls[0][0][..], [b'B', b'L' | b'R' | b'Z', ..] | b"XREAD" | b"XREADGROUP") {
            calls.insert(0, words("MULTI"));
            calls.push(words("EXEC"));
        }
        calls
    }

    fn run_round(&mut self, pair: &Pair) {
        let (mut primary, mut replica) = pair.clients();
        primary.call("FLUSHALL").is("OK");
        while self.commands < ROUND {
            let fill = self.generator.random.u8(..4) == 0;
            let mut calls = if fill { self.generator.fill() } else { Vec::new() };
            calls.extend((0..60).flat_map(|_| self.step()));
            primary.pipeline(calls);
            // Later writes would cover a difference up.
            let mut is_same = || primary.call("DEBUG DIGEST").value == replica.call("DEBUG DIGEST").value;
            wait_until("the replica has the same data", || self.withholds || is_same());
        }
        primary.eval(SETTLE, &format!("0 {}", self.withholds)).succeeds();
    }
}

/// With each group's count of entries read.
fn full_dataset(server: &Server) -> BTreeMap<String, String> {
    let client = &mut server.client();
    let mut data = dataset(client);
    for (name, value) in data.iter_mut().filter(|(_, value)| value.starts_with("stream")) {
        let (db, key) = name["db".len()..].split_once(' ').unwrap();
        client.call(format!("SELECT {db}"));
        let groups = client.call(["XINFO", "GROUPS", key]);
        value.extend(groups.items().iter().map(|group| format!(" read={}", group.field("entries-read"))));
    }
    data
}

#[test]
fn any_accepted_sequence_gives_the_same_data_everywhere() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first_seed, rounds) = (setting("REPLAY_SEED", 0), setting("REPLAY_COMMANDS", 6 * ROUND).div_ceil(ROUND));
    let mut pair = Pair::with("--save '' --auto-aof-rewrite-percentage 0 --enable-debug-command yes");
    for seed in first_seed..first_seed + rounds {
        let mut client = pair.primary.client();
        let full_syncs = client.info_int("sync_full");
        println!("REPLAY_SEED={seed}");
        Traffic { generator: Generator::new(seed as u64), withholds: seed % 3 == 2, commands: 0 }.run_round(&pair);
        let expected = full_dataset(&pair.primary);
        let compare = |server: &Server, place: &str| {
            let found = full_dataset(server);
            for name in expected.keys().chain(found.keys()) {
                assert_eq!(found.get(name), expected.get(name), "{name} {place}");
            }
            assert!(!server.log().contains("Leaving out"), "a command failed {place}");
        };
        pair.wait_caught_up();
        assert_eq!(client.info_int("sync_full"), full_syncs, "{}", pair.replica.log());
        compare(&pair.replica, "on the replica");
        pair.replica.crash_and_restart();
        compare(&pair.replica, "after the replica's restart");
        pair.primary.crash_and_restart();
        compare(&pair.primary, "after a restart");
        for mut client in [pair.primary.client(), pair.replica.client()] {
            client.call("BGREWRITEAOF").succeeds();
            client.wait_for_info("aof_rewrites", 1);
        }
        pair.primary.crash_and_restart();
        compare(&pair.primary, "after a compaction");
        pair.wait_caught_up();
    }
}

#[test]
fn a_write_that_uses_a_withheld_key_travels_as_its_outcome() {
    let mut pair = Pair::start();
    let mut client = pair.primary.client();
    let script =
        "redis.set_repl(redis.REPL_NONE) redis.call('SADD', 'scratch', 1) redis.call('SET', 'local', 5, 'EX', 999)
        redis.call('SET', 'hidden', 1) redis.set_repl(redis.REPL_ALL) redis.call('RENAME', 'scratch', 'result')";
    client.eval(script, "0").succeeds();
    client.call("INCR local").is(6);
    pair.wait_caught_up();
    assert_eq!(client.info_int("sync_full"), 1);
    pair.primary.crash_and_restart();
    for mut client in [pair.primary.client(), pair.replica.client()] {
        client.call("KEYS *").is_unordered(&["local", "result"]);
        client.call("GET local").is("'6'");
        assert!(client.call("TTL local").int() > 0);
    }
}

#[test]
fn a_streams_counters_stop_at_the_largest_integer() {
    let mut server = Server::start();
    let max = i64::MAX;
    let setup = format!("XADD s 1-0 a 1;XSETID s 1-0 ENTRIESADDED {max};XGROUP CREATE s g $;XADD s 2-0 a 1");
    server.client().pipeline(setup.split(';').chain(["XREADGROUP GROUP g c STREAMS s >"]));
    server.crash_and_restart();
    assert_eq!(server.client().call("XINFO STREAM s").field("entries-added").int(), max);
    assert_eq!(server.client().call("XINFO GROUPS s").items()[0].field("entries-read").int(), max);
}

fn append_only(lines: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for args in lines.iter().map(|line| words(line)) {
        moonwake_resp::write_request(&mut bytes, &Vec::from_iter(args.iter().map(Vec::as_slice)));
    }
    bytes
}

#[test]
fn a_command_that_cannot_be_replayed_is_named_by_its_own_offset_and_dropped_by_repair() {
    let before = append_only(&["SET a 1", "MULTI", "SET b 2"]);
    let log =
        [&before[..], b"#TS:1\r\n", &append_only(&["ARSET array 1 x", "INCR b", "EXEC", "NOPE", "SET c 4"])].concat();
    let mut server = Server::builder().file("appendonly.aof", &log).prepare();
    let place = format!("appendonly.aof at offset {}: ARSET failed", before.len() + 7);
    assert!(server.fails_to_start().contains(&place), "{}", server.log());
    let check = format!("check-data {}", server.dir().display());
    Workspace::new().run(&check).exits(1).says(&place);
    let second = format!("at offset {}: NOPE failed", log.len() - append_only(&["NOPE", "SET c 4"]).len());
    Workspace::new().run(format!("{check} --repair")).exits(0).says(&place).says(second).says("Dropped that command");
    server.start_again();
    server.client().call("MGET a b c").is("['1', '3', '4']");
    assert_eq!(std::fs::read(server.dir().join("appendonly.aof")).unwrap(), log);
}

#[test]
fn what_only_stock_servers_log_is_applied() {
    let log = append_only(&[
        "MSET a 1 b 2 c 3 d 4",
        "CLUSTER FLUSHSLOT 15495 ASYNC",
        "TRIMSLOTS RANGES 2 3300 3300 7000 8000",
        "CLUSTER SYNCSLOTS FINISH STATE SUCCESS",
        "RENAME withheld anything",
        "GEOADD places 1 1 inside 2 2 outside",
        "GEOSEARCHSTORE found places BYPOLYGON 3 0 0 3 0 0 3",
    ]);
    let server = Server::builder().file("appendonly.aof", log).start();
    let mut client = server.client();
    client.call("KEYS *").is_unordered(&["d", "found", "places"]);
    client.call("GEOSEARCH found BYPOLYGON 3 0 0 3 0 0 3 WITHDIST").is("[[inside, 45.5731]]");
    client.call("TRIMSLOTS RANGES 1 0 16383").fails_with("ERR unknown command");
}
