//! What travels, and what a replica's readers see of it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Proxied, in_step, replica_of, resyncs};
use crate::support::{Pair, Server, Tap, assert_same_data, wait_until};

const BANK: &str = "#!lua name=bank
redis.register_function('transfer', function(_, args)
  redis.call('DECRBY', 'from', args[1])
  return redis.call('INCRBY', 'to', args[1])
end)
redis.register_function{function_name = 'total', flags = {'no-writes'}, callback = function()
  return (redis.call('GET', 'from') or 0) + (redis.call('GET', 'to') or 0)
end}";

#[test]
fn the_stream_holds_only_effects() {
    let server = Server::start();
    let mut client = server.client();
    client.load(BANK);
    client.call("SADD set only").is(1);
    let mut tap = Tap::attach(&server);
    client.call("FCALL transfer 0 5").is(5);
    client.call("FCALL total 0").is(0);
    client.eval("return redis.call('SPOP', 'set')", "0").is("only");
    client.eval("redis.call('SELECT', 3) return redis.call('SETEX', 'k', 100, 'v')", "0").is("OK");
    client.call("SELECT 3");
    let set = format!("SET k v PXAT {}", client.call("PEXPIRETIME k").int());
    let expected = ["SELECT 0", "MULTI", "DECRBY from 5", "INCRBY to 5", "EXEC", "SREM set only", "SELECT 3", &set];
    let mut commands = tap.commands();
    // Either side of MULTI is right for a SELECT.
    if commands[0] == "MULTI" {
        commands.swap(0, 1);
    }
    assert_eq!(commands, expected);
}

#[test]
fn writes_driven_by_time_and_chance_leave_both_servers_equal() {
    let pair = Pair::start();
    let script = "for i = 1, 20 do redis.call('SADD', 'pool', math.random(1e6)) end
        redis.call('RPUSH', 'log', redis.call('TIME')[2], unpack(redis.call('SPOP', 'pool', 7)))
        redis.call('PEXPIRE', 'log', 1e6 + math.random(1e6))
        return redis.call('XADD', 'events', '*', 'roll', math.random())";
    let mut primary = pair.primary.client();
    for _ in 0..50 {
        primary.eval(script, "0").succeeds();
    }
    pair.assert_same_data();
    pair.replica.client().call("LLEN log").is(400);
}

#[test]
fn set_repl_keeps_effects_from_replicas() {
    let pair = Pair::start();
    let (mut primary, mut replica) = pair.clients();
    let script = "for _, to in ipairs{'NONE', 'AOF', 'REPLICA', 'ALL'} do
        redis.set_repl(redis['REPL_' .. to]) redis.call('SET', to, 1) end";
    primary.eval(script, "0").succeeds();
    pair.wait_caught_up();
    replica.call("KEYS *").is_unordered(&["ALL", "REPLICA"]);
}

#[test]
fn readers_never_see_half_a_transfer_even_across_full_resyncs() {
    let link = Proxied::with("--repl-backlog-size 1");
    let mut primary = link.primary.client();
    primary.load(BANK);
    in_step(&link.primary, &link.replica);
    link.proxy.cut_at_random(1);
    link.proxy.cut();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let readers = [(); 3].map(|()| {
            scope.spawn(|| {
                let mut reader = link.replica.client();
                while !is_over.load(Relaxed) {
                    reader.pipeline(["FCALL_RO total 0"; 8]).iter().for_each(|total| total.is(0));
                }
            })
        });
        wait_until("ten full resyncs have begun", || {
            primary.pipeline(["FCALL transfer 0 7"; 200]);
            resyncs(&link.primary)[0] > 10 || readers.iter().any(|reader| reader.is_finished())
        });
        is_over.store(true, Relaxed);
    });
    in_step(&link.primary, &link.replica);
    assert_same_data(&link.primary, &link.replica);
}

#[test]
fn a_transaction_cut_short_is_not_applied_until_it_comes_whole() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    primary.load(BANK);
    in_step(&link.primary, &link.replica);
    link.proxy.hold_after(75);
    primary.call("FCALL transfer 0 5").is(5);
    wait_until("the link is stuck", || link.proxy.is_holding());
    replica.call("MGET from to").is("[nil, nil]");
    link.proxy.cut();
    link.proxy.release();
    replica.wait_for_reply("MGET from to", "[-5, 5]");
    assert_eq!(resyncs(&link.primary), [1, 1]);
}

#[test]
fn a_chained_replica_joins_in_the_database_that_the_stream_is_in() {
    let pair = Pair::start();
    let mut primary = pair.primary.client();
    primary.pipeline(["SELECT 5", "SET before 1"]);
    pair.wait_caught_up();
    let last = replica_of(&pair.replica);
    primary.call("SET after 1").is("OK");
    in_step(&pair.primary, &last);
    assert_same_data(&pair.primary, &last);
}

#[test]
fn only_the_primary_expires_keys() {
    let link = Proxied::with("");
    let (mut primary, mut replica) = link.clients();
    primary.call("SET k v PX 3600000").is("OK");
    in_step(&link.primary, &link.replica);
    link.proxy.hold_after("*3\r\n$9\r\nPEXPIREAT\r\n$1\r\nk\r\n$13\r\n1234567890123\r\n".len());
    primary.call("PEXPIRE k 50").is(1);
    replica.wait_for_reply("EXISTS k", "0");
    primary.wait_for_reply("DBSIZE", "0");
    replica.call("DBSIZE").is(1);
    link.proxy.release();
    replica.wait_for_reply("DBSIZE", "0");
}
