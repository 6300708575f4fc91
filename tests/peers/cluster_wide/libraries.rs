use super::{library, node, shards};
use crate::support::{Client, EtcdCluster, Shard, wait_until};

fn primary(shard: &Shard) -> Client {
    shard.client(shard.primary())
}

fn names(client: &mut Client) -> String {
    Vec::from_iter(client.call("FUNCTION LIST").items().iter().map(|it| it.field("library_name").text())).join(" ")
}

fn wait_for_names(client: &mut Client, expected: &str) {
    wait_until(&format!("the libraries are {expected}"), || names(client) == expected);
}

#[test]
fn a_change_on_any_primary_is_everywhere_when_it_is_answered() {
    let etcd = EtcdCluster::start(1);
    let all = shards(&etcd, [1, 2, 1], "--requirepass pw --masterauth pw", Some("AUTH pw"));
    let mut clients = all.each_ref().map(primary);
    let mut replica = all[1].client(1 - all[1].primary());
    for round in 0..6 {
        clients[round % 3].load(&library("one", &format!("v{round}")));
        clients.iter_mut().chain([&mut replica]).for_each(|it| it.call("FCALL one 0").is(format!("v{round}")));
    }
    // Larger than a request to etcd may be.
    let large = library("large", "yes") + &format!("-- {}\n", "x".repeat(100)).repeat(20_000);
    clients[1].load(&large);
    clients[2].call("FCALL large 0").is("yes");
    clients[0].call(["FUNCTION", "LOAD", "#!lua name=bad\nlocal ="]).fails_with("ERR Error compiling");
    clients[0].pipeline(["MULTI", "FUNCTION FLUSH", "EXEC"])[2].text().find("inside MULTI").unwrap();
    clients[2].call("FUNCTION DELETE large").is("OK");
    let dump = clients[0].call("FUNCTION DUMP");
    clients[1].call("FUNCTION FLUSH").is("OK");
    assert_eq!(clients.each_mut().map(names), ["", "", ""]);
    assert_eq!(etcd.ctl(&["get", "--prefix", "--keys-only", "/test/libraries/sources"]), "");
    clients[2].call_with("FUNCTION RESTORE", &[dump.bytes()]).is("OK");
    assert_eq!(clients.each_mut().map(names), ["one", "one", "one"]);

    // Changes that race end in one order, and none is lost.
    for (index, client) in clients.iter_mut().enumerate() {
        client.send(["FUNCTION", "LOAD", "REPLACE", &library("one", &format!("from{index}"))]);
        client.send(["FUNCTION", "LOAD", &library(&format!("own{index}"), "")]);
    }
    clients.iter_mut().for_each(|client| (0..2).for_each(|_| _ = client.read().succeeds()));
    let winner = clients[0].call("FCALL one 0").text();
    for client in &mut clients {
        assert_eq!((names(client), client.call("FCALL one 0").text()), ("one own0 own1 own2".into(), winner.clone()));
    }
}

#[test]
fn a_change_that_is_sent_to_every_primary_succeeds_once_on_each() {
    let etcd = EtcdCluster::start(1);
    let all = shards(&etcd, [1, 1, 1], "", None);
    let (mut clients, source) = (all.each_ref().map(primary), library("one", "yes"));
    let dump = moonwake::rdb::payload::dump_libraries([&source, &library("two", "")]);
    let commands: [(&[&[u8]], _, _); 4] = [
        (&[b"FUNCTION", b"LOAD", source.as_bytes()], "one", "ERR Library 'one' already exists"),
        (&[b"FUNCTION", b"DELETE", b"one"], "OK", "ERR Library not found"),
        (&[b"FUNCTION", b"RESTORE", &dump], "OK", "ERR Library one already exists"),
        (&[b"FUNCTION", b"DELETE", b"two"], "OK", "ERR Library not found"),
    ];
    for is_at_once in [false, true] {
        for (command, answer, refusal) in commands {
            if is_at_once {
                clients.iter_mut().for_each(|client| client.send(command));
            }
            clients.iter_mut().for_each(|it| if is_at_once { it.read() } else { it.call(command) }.is(answer));
            clients.iter_mut().for_each(|client| _ = client.call(command).fails_with(refusal));
        }
        clients[0].call("FUNCTION FLUSH").is("OK");
    }
    clients[0].load(&source);
    clients[1].call(["FUNCTION", "LOAD", &library("one", "other")]).fails_with("ERR Library 'one' already exists");
}

#[test]
fn libraries_outlast_a_failover_a_shard_that_was_down_and_the_loss_of_etcd() {
    let mut etcd = EtcdCluster::start(1);
    let [mut a, mut b] = shards(&etcd, [2, 1], "", None);
    primary(&a).load(&library("old", ""));
    etcd.snapshot();
    b.nodes[0].kill();
    primary(&a).load(&library("new", ""));
    primary(&a).call("FUNCTION DELETE old").is("OK");
    let first = a.primary();
    a.nodes[first].terminate();
    let mut client = a.client(a.primary_among([1 - first].into_iter()));

    etcd.restore();
    client.load(&library("new", ""));
    client.call("FUNCTION DELETE new").fails_with("ERR The cluster's libraries are kept in etcd");
    etcd.start_again();
    b.nodes[0].start_again();
    wait_for_names(&mut primary(&b), "new");
    assert_eq!(names(&mut client), "new");

    etcd.wipe();
    etcd.start_again();
    let c = Shard::of(&etcd, node("c"), 1);
    wait_for_names(&mut primary(&c), "new");
    primary(&c).load(&library("newest", ""));
    wait_for_names(&mut primary(&b), "new newest");
}

#[test]
fn a_shard_brings_its_libraries_into_the_cluster() {
    let etcd = EtcdCluster::start(1);
    let join = |shard: &str, libraries: [String; 2]| {
        let mut server = node(shard).start();
        libraries.iter().for_each(|source| server.client().load(source));
        server.set_args(&format!("--cluster-enabled yes --shard {shard} --coordinator {}", etcd.url("test")));
        server.restart();
        server
    };
    let a = join("a", [library("both", "a"), library("first", "")]);
    wait_until("etcd has them", || etcd.ctl(&["get", "/test/libraries/manifest"]).contains("first"));
    let b = join("b", [library("both", "b"), library("second", "")]);
    for server in [&a, &b] {
        wait_for_names(&mut server.client(), "both first second");
        server.client().call("FCALL both 0").is("a");
    }
    assert_eq!(std::fs::read_to_string(b.dir().join("discarded-both.lua")).unwrap(), library("both", "b"));
}
