//! Readers side by side on a replica.

use crate::support::{Client, Pair, Server, wait_until};

/// `spin` never ends, and fails if it sees `n` change.
const LIBRARY: &str = "#!lua name=reads
local calls = 0
local function read_only(name, callback)
  redis.register_function{function_name = name, callback = callback, flags = {'no-writes'}}
end
read_only('count', function() calls = calls + 1 return calls end)
read_only('spin', function()
  local first = redis.call('GET', 'n')
  redis.log(redis.LOG_WARNING, 'spinning on ' .. first)
  while redis.call('GET', 'n') == first do end
  return redis.error_reply('ERR the data changed')
end)";

fn pair_with(args: &str) -> Pair {
    let pair = Pair::with(args);
    pair.primary.client().load(LIBRARY);
    pair.wait_caught_up();
    pair
}

#[test]
fn slow_readers_keep_their_view_and_hold_up_neither_replication_nor_other_readers() {
    for threads in [1, 3] {
        let pair = pair_with(&format!("--threads {threads} --busy-reply-threshold 0"));
        let (mut primary, mut replica) = pair.clients();
        let mut slow: Vec<Client> = (0..4).map(|_| pair.replica.client()).collect();
        for (n, client) in slow.iter_mut().enumerate() {
            primary.call(format!("SET n {n}")).is("OK");
            replica.wait_for_reply("GET n", &n.to_string());
            client.send_raw(["FCALL_RO spin 0\r\n", "MULTI\r\nFCALL_RO spin 0\r\nEXEC\r\n"][n % 2]);
            pair.replica.wait_for_log(&format!("spinning on {n}"));
        }
        primary.call("SET n last").is("OK");
        replica.wait_for_reply("GET n", "last");

        replica.call("CONFIG SET busy-reply-threshold 1").is("OK");
        wait_until("all four count as slow", || pair.replica.log().matches("Slow script detected").count() == 4);
        wait_until("the replica is busy", || replica.call("GET n").text().contains("BUSY"));
        replica.call("FUNCTION KILL").is("OK");
        for (n, client) in slow.iter_mut().enumerate() {
            (0..n % 2 * 2).for_each(|_| drop(client.read()));
            client.read().contains("killed");
        }
        replica.call("GET n").is("last");
    }
}

/// Whether every connection sees the calls that the first one makes. One that moves meanwhile does not.
fn share_one_state(clients: &mut [Client]) -> bool {
    let count = |client: &mut Client| client.call("FCALL_RO count 0").int();
    let before: Vec<_> = clients.iter_mut().map(count).collect();
    clients[0].pipeline(["FCALL_RO count 0"].repeat(1000));
    clients.iter_mut().zip(before).all(|(client, before)| count(client) - before == 1004)
}

#[test]
fn open_connections_spread_over_a_replicas_workers_and_gather_on_a_primary() {
    let (primary, server) = (Server::start(), Server::with("--threads 4"));
    primary.client().load(LIBRARY);
    server.client().load(LIBRARY);
    let mut clients: Vec<_> = (0..4).map(|_| server.client()).collect();
    assert!(share_one_state(&mut clients));
    clients[0].call(format!("REPLICAOF 127.0.0.1 {}", primary.port())).is("OK");
    clients[0].wait_for_info("master_link_status", "up");
    wait_until("they use several states", || !share_one_state(&mut clients));
    clients[0].call("REPLICAOF NO ONE").is("OK");
    assert!(share_one_state(&mut clients));
}

#[test]
fn a_replaced_library_changes_on_every_worker_in_step_with_the_data() {
    let pair = Pair::with("--threads 3");
    let mut primary = pair.primary.client();
    let mut release = |version: usize| {
        let code = format!(
            "#!lua name=app\nredis.register_function{{function_name = 'versions', flags = {{'no-writes'}},\
             callback = function() return {{'{version}', redis.call('GET', 'version')}} end}}"
        );
        let version = version.to_string();
        let load = vec!["FUNCTION", "LOAD", "REPLACE", &code];
        primary.pipeline([vec!["MULTI"], load, vec!["SET", "version", &version], vec!["EXEC"]])[3].is("[app, OK]");
    };
    release(0);
    pair.wait_caught_up();
    std::thread::scope(|scope| {
        for mut reader in (0..3).map(|_| pair.replica.client()) {
            scope.spawn(move || {
                wait_until("the last release arrives", || {
                    let seen = reader.pipeline(["FCALL_RO versions 0"].repeat(20));
                    seen.iter().map(|reply| reply.texts()).for_each(|both| assert_eq!(both[0], both[1]));
                    seen[19].texts()[0] == "40"
                });
            });
        }
        (1..=40).for_each(&mut release);
    });
}
