//! `moonwake migrate` between servers of ours. `tests/peers/moving_live.rs` has it with Redis and Valkey.

use crate::support::{Pair, Ran, Server, Workspace, add_field_deadlines, fill_with_every_type, while_writing};

fn migrate(command: &str, Pair { primary, replica }: &Pair) -> Ran {
    Workspace::new().run(format!("migrate {command} {} {}", primary.url(), replica.url()))
}

#[test]
fn verify_names_each_kind_of_difference_and_no_other_key() {
    let pair = Pair::with("--replica-read-only no");
    let (mut primary, mut replica) = pair.clients();
    fill_with_every_type(&mut primary);
    add_field_deadlines(&mut primary);
    primary.pipeline(["SETRANGE long 3000000 x", "SETRANGE longer 16383 x"]);
    let copies = [("stream600", 5), ("hash600", 2), ("list600", 1)];
    for (key, copy) in copies.into_iter().flat_map(|(key, count)| (0..count).map(move |copy| (key, copy))) {
        primary.call(format!("COPY {key} {key}-{copy}")).is(1);
    }
    migrate("verify", &pair).exits(0).says("ok: all equal in 31 keys and 1 library");

    let changes = [
        ("DEL small", r#"db0 "small": only in A"#),
        (r#"SET "\x1b[2J\xff" 1"#, r#"db0 "\x1b[2J\xff": only in B"#),
        ("SUNIONSTORE medium set3", r#""medium": type string in A, set in B"#),
        ("SETRANGE long 2500000 y", r#""long": value"#),
        ("APPEND longer y", r#""longer": value"#),
        ("PEXPIREAT hash3 4102444800001", r#""hash3": TTL: expires 2100-01-01T00:00:00Z in A"#),
        ("LSET list600 555 other", r#""list600": item 555"#),
        ("RPUSH list600-0 more", r#""list600-0": item 601"#),
        ("SADD set600 extra", r#""set600": member "extra""#),
        ("SREM integers3 70000", r#""integers3": member "70000""#),
        ("ZINCRBY sorted600 0.5 item400", r#""sorted600": member "item400""#),
        ("HSET hash600-0 item500 other", r#""hash600-0": field "item500""#),
        ("HPERSIST hash600-1 FIELDS 1 item2", r#""hash600-1": TTL of field "item2""#),
        ("XDEL stream600-0 400-1", r#""stream600-0": the stream's length or ids"#),
        ("XGROUP SETID stream600-1 group 5-1", r#""stream600-1": consumer groups"#),
        ("XACK stream600-2 group 1-1", r#""stream600-2": consumers of group "group""#),
        ("XCLAIM stream600-3 group other 0 3-1", r#""stream600-3": consumers of group "group""#),
        ("FUNCTION DELETE sample", "library sample: only in A"),
        ("SELECT 9", ""),
        ("PERSIST elsewhere", r#"db9 "elsewhere": TTL: expires 2100-01-01T00:00:00.123Z in A, never in B"#),
    ];
    replica.call("REPLICAOF NO ONE").is("OK");
    changes.iter().for_each(|(change, _)| _ = replica.call(*change).succeeds());
    replica.call("SELECT 0");
    for (mut client, value, pending) in [(primary, "a", "10-1"), (replica, "b", "11-1")] {
        client.call(format!("XADD stream3 9-1 field {value}")).succeeds();
        client.call(format!("XCLAIM stream600-4 group reader 0 {pending} FORCE")).succeeds();
    }
    let ran = migrate("verify", &pair);
    changes.iter().for_each(|(_, line)| _ = ran.says(line));
    ran.says(r#""stream3": stream entries"#).says(r#""stream600-4": pending entries"#);
    ran.exits(1).says("21 differences");
    assert_eq!(migrate("verify --json", &pair).json()["differences"].as_array().unwrap().len(), 21);
}

#[test]
fn verify_tells_a_difference_from_writes_on_their_way() {
    let pair = Pair::with("--replica-read-only no");
    fill_with_every_type(&mut pair.primary.client());
    while_writing(pair.primary.client(), || {
        migrate("verify", &pair).exits(0);
        pair.replica.client().call("HSET hash600 item4 wrong").is(0);
        migrate("verify", &pair).exits(1).says(r#""hash600": field "item4""#).says("1 difference in");
    });
}

#[test]
fn what_cannot_be_read_is_not_taken_for_equal() {
    let (pair, work) = (Pair::start(), Workspace::new());
    let (mut primary, mut replica) = pair.clients();
    primary.call("SET secret 1").is("OK");
    for client in [&mut primary, &mut replica] {
        client.call("ACL SETUSER default -function").is("OK");
    }
    migrate("verify", &pair).exits(0).says("not checked libraries");
    for client in [&mut primary, &mut replica] {
        client.call("ACL SETUSER default -getrange").is("OK");
    }
    migrate("verify", &pair).exits(2).says("getrange");
    work.run(format!("migrate verify {0} {0}", pair.primary.url())).exits(2).says("one server");
}

#[test]
fn a_switch_takes_the_other_replicas_along_and_can_be_repeated() {
    let pair = Pair::start();
    let other = Server::builder().replica_of(&pair.primary).start();
    other.client().wait_for_info("master_link_status", "up");
    migrate("switch", &pair).exits(0).says("is the primary");
    other.client().wait_for_info("master_port", pair.replica.port());
    pair.primary.client().wait_for_info("master_link_status", "up");
    migrate("switch", &pair).exits(0);
    let stranger = Server::start();
    Workspace::new()
        .run(format!("migrate switch {} {}", pair.replica.url(), stranger.url()))
        .exits(1)
        .says("not following");
}
