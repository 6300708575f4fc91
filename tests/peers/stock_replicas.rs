//! A stock replica ends up with every write, or the write is refused.

use moonwake::commands::{Flags, families};

use crate::support::{Builder, Generator, Pair, Program, Server, assert_same_data, wait_caught_up, wait_until};

const ROUNDS: u64 = 12;

/// Each stops at the first command that it cannot run.
fn stock_servers() -> impl Iterator<Item = Builder> {
    [Program::Redis74, Program::Redis, Program::Valkey]
        .into_iter()
        .map(|it| it.builder().args("--propagation-error-behavior panic"))
}

/// Writes that some stock server cannot run as they were typed.
const NEWER: &[&str] = &[
    "HSETEX h EX 1000 FIELDS 2 f 1 g 2",
    "HINCRBYFLOAT h f 1.5",
    "HSETEX h KEEPTTL FIELDS 3 g 3 i 4 g 5",
    "MSET a abc b abd",
    "BITOP DIFF d a b",
    "BITOP ONE a missing missing",
    "XADD s KEEPREF 1-1 f v",
    "XADD s 2-1 f v",
    "XADD s 3-1 f v",
    "XADD s 4-1 f v",
    "XGROUP CREATE s g 0",
    "XREADGROUP GROUP g c STREAMS s >",
    "XACK s g 1-1 3-1",
    "XADD s ACKED MAXLEN 0 5-1 f v",
    "XTRIM s MAXLEN 2 DELREF",
];

fn write_newer(server: &Server) {
    for reply in server.client().pipeline(NEWER.iter().copied()) {
        reply.succeeds();
    }
}

#[test]
fn every_write_command_arrives() {
    let commands = families().flat_map(|family| family.commands);
    let names: Vec<_> = commands.filter(|it| it.spec.flags.contains(Flags::WRITE)).map(|it| it.spec.name).collect();
    for stock in stock_servers() {
        let pair = Pair::of(Server::builder(), stock);
        let mut client = pair.primary.client();
        write_newer(&pair.primary);
        client.call("XNACK s g FAIL IDS 1 4-1").fails_with("ERR XNACK is refused").contains("replica");
        pair.assert_same_data();
        for seed in 0..ROUNDS {
            let mut generator = Generator::new(seed);
            for names in names.chunks(12) {
                client.call("FLUSHALL").is("OK");
                client.pipeline(generator.fill());
                let calls =
                    names.iter().flat_map(|name| [name; 4]).map(|name| generator.call_of(name).expect(name).args);
                client.pipeline(calls.collect::<Vec<_>>());
                client.call("WAIT 1 20000").is(1);
                assert_same_data(&pair.primary, &pair.replica);
            }
        }
        assert_eq!([client.info("sync_full"), client.info("sync_partial_ok")], ["1", "0"]);
    }
}

#[test]
fn payloads_of_any_server_arrive() {
    let payloads = Program::PEERS.map(|peer| {
        let source = peer.start();
        let mut client = source.client();
        client.load(&format!("#!lua name={peer:?}\nredis.register_function('{peer:?}', function() end)"));
        client.pipeline(["RPUSH l a b", "HSET h f 1 g 2", "HEXPIRE h 1000 FIELDS 1 f"]);
        client.pipeline(["DUMP l", "DUMP h", "FUNCTION DUMP"])
    });
    for stock in stock_servers() {
        let pair = Pair::of(Server::builder(), stock);
        let mut client = pair.primary.client();
        for payloads in &payloads {
            client.call_with("RESTORE l 0", &[payloads[0].bytes(), b"REPLACE"]).is("OK");
            client.call_with("RESTORE h 900000", &[payloads[1].bytes(), b"REPLACE"]).is("OK");
            client.call_with("FUNCTION RESTORE", &[payloads[2].bytes()]).is("OK");
            pair.assert_same_data();
        }
        assert_eq!(client.info("sync_full"), "1");
    }
}

#[test]
fn a_library_is_refused_exactly_where_a_replica_could_not_load_it() {
    for (stock, knows_server) in stock_servers().zip([false, false, true]) {
        let pair = Pair::of(Server::builder(), stock);
        let mut client = pair.primary.client();
        for (code, loads) in [
            ("redis.register_function('f', function() return select('#', server) end)", true),
            ("local function count(...) return arg.n end redis.register_function('f' .. count(), count)", true),
            ("server.register_function('f', function() end)", knows_server),
            ("redis.register_function(select(1, 'f'), function() end)", false),
        ] {
            let reply = client.call(["FUNCTION", "LOAD", "REPLACE", &format!("#!lua name=lib\n{code}")]);
            assert_eq!(reply.text().contains("replica cannot load"), !loads, "{code}: {reply:?}");
            pair.assert_same_data();
        }
    }
}

#[test]
fn what_was_written_in_its_absence_comes_by_a_full_sync() {
    for stock in stock_servers() {
        let mut pair = Pair::of(Server::builder(), stock);
        pair.replica.client().send("SHUTDOWN SAVE");
        pair.replica.wait_for_exit();
        pair.primary.client().wait_for_info("connected_slaves", 0);
        write_newer(&pair.primary);
        pair.primary.crash_and_restart();
        pair.replica.start_again();
        pair.assert_same_data();
        pair.primary.wait_for_log("needs a full sync");
    }
}

#[test]
fn a_chain_asks_a_moonwake_primary_for_effects_that_suit_its_end() {
    for stock in stock_servers() {
        let pair = Pair::start();
        let (last, mut client) = (stock.replica_of(&pair.replica).start(), pair.primary.client());
        wait_until("the primary knows of it", || client.call("XNACK s g FAIL IDS 1 1-1").text().contains("is refused"));
        write_newer(&pair.primary);
        wait_caught_up(&mut client, &mut last.client());
        assert_same_data(&pair.primary, &last);
        assert_eq!(pair.replica.client().info("sync_full"), "1");
    }
}

#[test]
fn a_chain_from_a_stock_primary_loses_nothing() {
    for stock in stock_servers() {
        let pair = Pair::of(Program::Redis.builder(), Server::builder());
        let last = stock.replica_of(&pair.replica).start();
        wait_caught_up(&mut pair.primary.client(), &mut last.client());
        write_newer(&pair.primary);
        wait_caught_up(&mut pair.primary.client(), &mut last.client());
        assert_same_data(&pair.primary, &last);
    }
}
