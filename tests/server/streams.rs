//! Streams and consumer groups.

use crate::support::{Client, Pair, Server, Tap, dataset};

/// Adds entries 1 to `len` to `s`, and the group `g`.
fn fill(client: &mut Client, len: usize) {
    client.pipeline((1..=len).map(|id| format!("XADD s {id} n {id}")));
    client.call("XGROUP CREATE s g 0").is("OK");
}

#[test]
fn approximate_trimming_takes_whole_nodes_and_replicates_exactly() {
    let server = Server::with("--stream-node-max-entries 10");
    let mut client = server.client();
    fill(&mut client, 44);
    let mut tap = Tap::attach(&server);
    client.call("XADD s MAXLEN ~ 0 LIMIT 15 45-* a b").is("45-0");
    client.call("XTRIM s MINID ~ 25").is("10");
    client.call("XTRIM s MAXLEN 22").is("3");
    assert_eq!(tap.writes(), ["XADD s MAXLEN = 35 45-0 a b", "XTRIM s MINID = 21-0", "XTRIM s MAXLEN 22"]);
}

#[test]
fn ids_may_go_back_below_a_deleted_entry() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["XADD s 1 a b", "XADD s 9 a b", "XDEL s 9", "XSETID s 9 MAXDELETEDID 2", "XSETID s 2"]);
    client.call("XADD s 3 c d").is("3-0");
    client.call("XRANGE s 2 4").is("[[3-0, [c, d]]]");
}

#[test]
fn a_blocked_reader_gets_only_what_came_after_it_asked() {
    let server = Server::start();
    let [mut client, mut reader, mut member] = [(); 3].map(|()| server.client());
    client.pipeline(["XADD s 1 a b", "XGROUP CREATE s g $", "XGROUP CREATE s doomed 5"]);
    reader.send("XREAD BLOCK 0 STREAMS s $");
    member.send("XREADGROUP GROUP doomed c BLOCK 0 STREAMS s >");
    client.wait_for_info("blocked_clients", 2);
    client.call("XADD s 2 c d").is("2-0");
    reader.read().is("[[s, [[2-0, [c, d]]]]]");
    client.call("XGROUP DESTROY s doomed").is("1");
    member.read().fails_with("NOGROUP");
}

const GROUP_WORK: [&str; 8] = [
    "XREADGROUP GROUP g ann COUNT 6 STREAMS s >",
    "XREADGROUP GROUP g ann COUNT 2 STREAMS s 0",
    "XREADGROUP GROUP g bob NOACK COUNT 1 STREAMS s >",
    "XDEL s 2",
    "XAUTOCLAIM s g cy 0 0 COUNT 3",
    "XCLAIM s g dee 99999999 4",
    "XACKDEL s g DELREF IDS 1 5",
    "XNACK s g FAIL IDS 1 6",
];

#[test]
fn a_groups_state_is_the_same_on_a_replica_and_after_a_dump() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    fill(&mut client, 250);
    client.pipeline(GROUP_WORK).iter().for_each(|reply| _ = reply.succeeds());
    client.call("XPENDING s g").is("[4, 1-0, 6-0, [[ann, '1'], [cy, '2']]]");
    pair.assert_same_data();
    let (before, payload) = (dataset(&mut client), client.call("DUMP s"));
    client.call_with("RESTORE s 0", &[payload.bytes(), b"REPLACE"]).is("OK");
    assert_eq!(dataset(&mut client), before);
}

#[test]
fn a_failed_atomic_script_leaves_a_group_as_it_was() {
    let server = Server::start();
    let mut client = server.client();
    fill(&mut client, 250);
    client.call("XREADGROUP GROUP g ann COUNT 1 STREAMS s >").succeeds();
    let before = client.call("XINFO STREAM s FULL COUNT 0").typed();
    let work =
        GROUP_WORK.into_iter().chain(["XADD s MAXLEN 7 * a b", "XGROUP DELCONSUMER s g cy", "XGROUP DESTROY s g"]);
    let calls: String = work.map(|command| format!("redis.call('{}')\n", command.replace(' ', "','"))).collect();
    client.eval(&format!("#!lua flags=atomic\n{calls}return redis.error_reply('NO way')"), "0").fails_with("NO way");
    client.call("XINFO STREAM s FULL COUNT 0").is(before);
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_stream_that_works() {
    let server = Server::with("--stream-node-max-entries 4");
    let mut client = server.client();
    fill(&mut client, 9);
    client.call("XADD s 10 other names and more").succeeds();
    client.pipeline(GROUP_WORK);
    let mut payload = client.call("DUMP s").bytes().to_vec();
    let body_len = payload.len() - 10;
    payload[body_len + 2..].fill(0); // A checksum of zero is not checked.
    let mut restored = 0;
    for (at, flip) in (0..body_len).flat_map(|at| [(at, 1), (at, 0x86)]) {
        let mut damaged = payload.clone();
        damaged[at] ^= flip;
        if client.call_with("RESTORE s 0", &[&damaged, b"REPLACE"]).is_error() {
            continue;
        }
        restored += 1;
        client.pipeline(GROUP_WORK.into_iter().chain(["XINFO STREAM s FULL", "XADD s MAXLEN 3 * a b"]));
        let len = client.call("XREVRANGE s + -").items().len();
        client.call("XLEN s").is(len);
        let again = client.call("DUMP s");
        client.call_with("RESTORE s 0", &[again.bytes(), b"REPLACE"]).is("OK");
    }
    assert!(0 < restored && restored < 2 * body_len);
}

#[test]
fn a_trim_that_minds_references_is_exact_even_with_a_tilde() {
    let server = Server::with("--stream-node-max-entries 10");
    let mut client = server.client();
    for (trim, deleted) in [("MINID ~ 15", 10), ("MINID ~ 15 DELREF", 14), ("MAXLEN ~ 21 ACKED", 14)] {
        client.call("DEL s").succeeds();
        client.pipeline((1..=35).map(|id| format!("XADD s {id} f v")));
        client.call(format!("XTRIM s {trim}")).is(deleted);
    }
}

#[test]
fn a_repeat_is_recognised_on_replicas_and_after_any_restart() {
    let mut pair =
        Pair::of(Server::builder().args("--stream-idmp-maxsize 2 --enable-debug-command yes"), Server::builder());
    let sends = ["XADD s IDMP ann t1 MAXLEN 0 * a 1", "XADD s IDMPAUTO bob * a 1 b 2", "XADD s IDMPAUTO bob * a 2 b 1"];
    let send_all = |server: &Server| server.client().pipeline(sends).iter().map(|id| id.text()).collect::<Vec<_>>();
    let ids = send_all(&pair.primary);
    pair.primary.client().call("XADD s IDMPAUTO bob * b 2 a 1").is(&ids[1]);
    pair.wait_caught_up();
    let latecomer = Server::builder().replica_of(&pair.primary).start();
    latecomer.client().wait_for_info("master_link_status", "up");
    for replica in [&pair.replica, &latecomer] {
        replica.client().call("REPLICAOF NO ONE").is("OK");
        assert_eq!(send_all(replica), ids);
        assert_eq!(replica.client().call("XINFO STREAM s").field("idmp-maxsize").int(), 2);
    }
    pair.primary.crash_and_restart();
    assert_eq!(send_all(&pair.primary), ids);
    pair.primary.client().call("DEBUG RELOAD").is("OK");
    assert_eq!(send_all(&pair.primary), ids);
    pair.primary.client().pipeline(["XADD s IDMPAUTO bob * a 3", "XLEN s"])[1].is(3);
    assert_ne!(send_all(&pair.primary)[1], ids[1]);
}

#[test]
fn an_undone_entry_is_no_repeat() {
    let server = Server::start();
    let mut client = server.client();
    client.call("XADD s IDMP p first * a 1").succeeds();
    client
        .eval("#!lua flags=atomic\nredis.call('XADD', 's', 'IDMP', 'p', 't', '*', 'a', 1) error('no')", "0")
        .fails_with("ERR");
    client.pipeline(["XADD s IDMP p t * a 1", "XADD s IDMP p first * a 1", "XLEN s"])[2].is(2);
}

#[test]
fn a_group_read_claims_the_longest_idle_entries_before_new_ones() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    client.pipeline((1..=5).map(|n| format!("XADD s {n} f v")));
    client.pipeline(["XGROUP CREATE s g 0", "XREADGROUP GROUP g ann COUNT 4 STREAMS s >", "XDEL s 3"]);
    client.pipeline(["XCLAIM s g ann 0 1 IDLE 700000", "XCLAIM s g ann 0 2 IDLE 800000 RETRYCOUNT 7"]);
    let reply = client.call("XREADGROUP GROUP g bob CLAIM 600000 STREAMS s >");
    let rows = reply.items()[0].items()[1].items().iter().map(|row| row.items());
    let rows: Vec<_> = rows.map(|row| (row[0].text(), row[2].int() / 100_000, row[3].int())).collect();
    assert_eq!(rows, [("2-0".into(), 8, 7), ("1-0".into(), 7, 2), ("5-0".into(), 0, 0)]);

    client.pipeline(["XACK s g 1 2 5", "XCLAIM s g ann 0 4 IDLE 599900"]);
    client.call("XREADGROUP GROUP g bob CLAIM 600000 BLOCK 0 STREAMS s >").contains("4-0");
    client.call("XPENDING s g").is("[2, 3-0, 4-0, [[ann, '1'], [bob, '1']]]");
    pair.assert_same_data();
}
