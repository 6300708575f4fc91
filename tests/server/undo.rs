//! An undone script leaves no trace, whichever commands it called.

use moonwake::commands::{Flags, families};

use crate::support::{Client, Generator, Reply, Server, Tap, dataset};

/// `ARGV` is `fail` or `keep`, then calls, each led by its number of arguments.
const SCRIPT: &str = "#!lua flags=atomic
local at = 2
while ARGV[at] do
  redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
redis.call('PUBLISH', 'ran', ARGV[1])
return ARGV[1] == 'fail' and redis.error_reply('ERR undo') or 1";

type Call = Vec<Vec<u8>>;

fn run(client: &mut Client, ending: &str, calls: &[Call]) -> Reply {
    let head = ["EVAL", SCRIPT, "0", ending].map(Vec::from);
    let calls = calls.iter().flat_map(|call| [call.len().to_string().into_bytes()].into_iter().chain(call.clone()));
    client.call(head.into_iter().chain(calls).collect::<Vec<_>>())
}

fn log_size(client: &mut Client) -> i64 {
    client.info_int("aof_current_size")
}

#[test]
fn every_write_command_is_undone() {
    let seed = std::env::var("UNDO_SEED").map_or(1, |seed| seed.parse().unwrap());
    let server = Server::with(
        "--notify-keyspace-events EAn --save '' --enable-debug-command yes --repl-ping-replica-period 3600",
    );
    let (mut client, mut generator) = (server.client(), Generator::new(seed));
    let specs = families().flat_map(|family| family.commands).map(|command| command.spec);
    let writes: Vec<_> = specs.filter(|spec| spec.flags.contains(Flags::WRITE)).map(|spec| spec.name).collect();
    let mut unproven: Vec<_> = writes.iter().collect();

    for _ in 0..100 {
        client.call("FLUSHALL").is("OK");
        client.pipeline(generator.fill());
        let (mut tap, mut listener, mut watcher) = (Tap::attach(&server), server.client(), server.client());
        listener.call("PSUBSCRIBE *").succeeds();
        watcher.call([vec!["WATCH".into()], client.call("KEYS *").texts()].concat()).is("OK");
        let before = (dataset(&mut client), log_size(&mut client), client.info("rdb_changes_since_last_save"));
        let digest = client.call("DEBUG DIGEST").text();

        // Each command alone, and then many in one script.
        generator.random.shuffle(&mut unproven);
        let mut draw = |name: &str| generator.call_of(name).unwrap().args;
        let calls: Vec<_> = unproven.iter().map(|name| draw(name)).collect();
        let mix: Vec<_> = fastrand::Rng::with_seed(seed + calls.len() as u64).choose_multiple(writes.iter(), 60);
        let mix: Vec<_> = mix.into_iter().map(|name| draw(name)).collect();
        for script in calls.chunks(1).chain([&mix[..]]) {
            run(&mut client, "fail", script).fails_with("ERR undo");
            let names: Vec<_> = script.iter().map(|call| call[0].escape_ascii().to_string()).collect();
            assert_eq!(client.call("DEBUG DIGEST").text(), digest, "seed {seed}, after {names:?}");
        }

        let after = (dataset(&mut client), log_size(&mut client), client.info("rdb_changes_since_last_save"));
        assert_eq!(after, before, "seed {seed}");
        assert_eq!(tap.commands(), [""; 0]);
        listener.read().is("[pmessage, *, tap, mark]");
        watcher.pipeline(["MULTI", "PING", "EXEC"])[2].is("[PONG]");

        // A call proves something only if, kept, it changes that same data.
        let mut calls = calls.iter();
        client.call("DEBUG RELOAD").is("OK");
        unproven.retain(|_| {
            let changes = client.info("rdb_changes_since_last_save");
            run(&mut client, "keep", std::slice::from_ref(calls.next().unwrap())).is("1");
            let is_idle = client.info("rdb_changes_since_last_save") == changes;
            if !is_idle {
                client.call("DEBUG RELOAD NOSAVE").is("OK");
            }
            is_idle
        });
        if unproven.is_empty() {
            return;
        }
    }
    panic!("no generated call of these changed anything: {unproven:?}");
}

#[test]
fn inside_multi_only_the_failed_script_is_undone_and_it_wakes_nobody() {
    let server = Server::start();
    let (mut client, mut waiter, mut tap) = (server.client(), server.client(), Tap::attach(&server));
    waiter.send("BLPOP q 0");
    client.wait_for_info("blocked_clients", 1);
    let script = "#!lua flags=atomic\nredis.call('FLUSHALL') redis.call('RPUSH', 'q', 'x') redis.call('SELECT', 3) \
                  redis.call('SET', 'k', 'far') error('no')";
    let replies =
        client.pipeline([&["MULTI"][..], &["SET", "k", "1"], &["EVAL", script, "0"], &["INCR", "k"], &["EXEC"]]);
    assert_eq!(replies[4].items()[2].int(), 2);
    assert_eq!(tap.commands(), ["MULTI", "SELECT 0", "SET k 1", "INCR k", "EXEC"]);
    assert_eq!((client.info_int("blocked_clients"), client.try_info("db3")), (1, None));
}

#[test]
fn a_very_long_run_of_writes_is_undone_or_kept() {
    let server = Server::with("--enable-debug-command yes");
    let mut client = server.client();
    client.pipeline(Generator::new(1).fill());
    let script = "#!lua flags=atomic
        for i = 1, 25000 do
          redis.call('SET', 'key' .. i, i, 'EX', 1000)
          redis.call('HSET', 'fields', i, i)
          redis.call('ZADD', 'ranks', i, i)
          redis.call('INCR', 'writes')
          if i % 10000 == 0 then redis.call('SWAPDB', 0, 1) end
        end
        if ARGV[1] == 'flush' then redis.call('FLUSHALL') end
        return ARGV[1] == 'keep' or redis.error_reply('ERR undo')";
    client.eval(script, "0 keep").is("1");
    client.call("HLEN fields").is(15000);
    client.call("GET writes").is("'15000'");
    let digest = client.call("DEBUG DIGEST").text();
    client.eval(script, "0 flush").fails_with("ERR undo");
    client.call("DEBUG DIGEST").is(format!("+{digest}"));
}
