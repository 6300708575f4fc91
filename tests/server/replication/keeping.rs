//! No change of role or of primary loses data unasked.

use std::fs;
use std::path::PathBuf;

use super::{follow, in_step, replica_of};
use crate::support::{Pair, Server, wait_until};

fn role(server: &Server) -> String {
    let mut client = server.client();
    client.try_info("master_port").unwrap_or_else(|| client.info("role"))
}

fn wipe(server: &mut Server) {
    server.kill();
    fs::remove_dir_all(server.dir()).unwrap();
    fs::create_dir(server.dir()).unwrap();
    server.start_again();
}

/// The value of `k` in each snapshot that a server has set aside, oldest first.
fn set_aside(server: &Server) -> Vec<String> {
    let mut paths: Vec<PathBuf> = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with("discarded-"));
    paths.sort();
    let open = |path| Server::builder().file("dump.rdb", fs::read(path).unwrap()).start();
    paths.into_iter().map(|path| open(path).client().call("GET k").text()).collect()
}

fn assert_refuses(replica: &Server) {
    let mut client = replica.client();
    wait_until("it refuses", || client.try_info("replica_last_error").is_some_and(|why| why.contains("unrelated")));
    assert!(replica.log().contains("waits for REPLICAOF"));
    assert_eq!(client.info("master_link_status"), "down");
    client.call("GET k").is("precious");
}

fn pair_with_data(args: &str) -> Pair {
    let pair = Pair::with(args);
    pair.primary.client().pipeline(["SET k precious", "WAIT 1 0"])[1].is(1);
    pair
}

#[test]
fn a_role_outlasts_a_crash_until_the_setting_changes() {
    let Pair { primary, mut replica } = pair_with_data("");
    replica.client().pipeline(["REPLICAOF NO ONE", "SET k newer"]);
    replica.crash_and_restart();
    assert_eq!(role(&replica), "master");
    replica.client().call("GET k").is("newer");
    replica.client().call("CONFIG GET replicaof").is("[replicaof, ]");

    let other = Server::start();
    follow(&replica, &other);
    replica.crash_and_restart();
    assert_eq!(role(&replica), other.port().to_string());
    in_step(&other, &replica);

    replica.set_args("");
    replica.crash_and_restart();
    assert_eq!(role(&replica), "master");
    replica.set_args(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    replica.crash_and_restart();
    in_step(&primary, &replica);
}

#[test]
fn a_rewritten_config_file_is_no_new_order() {
    let primary = Server::start();
    let line = format!("replicaof 127.0.0.1 {}", primary.port());
    let mut by_argument = Server::builder().config(&line).args(&format!("--{line}")).start();
    by_argument.client().pipeline(["REPLICAOF NO ONE", "CONFIG REWRITE"])[1].is("OK");
    by_argument.crash_and_restart();
    assert_eq!(role(&by_argument), "master");

    let mut by_file = Server::builder().config(&line).start();
    by_file.client().pipeline(["REPLICAOF NO ONE", "CONFIG REWRITE", &line])[2].is("OK");
    by_file.crash_and_restart();
    assert_eq!(role(&by_file), primary.port().to_string());
}

#[test]
fn a_damaged_role_file_stops_start_up_by_name() {
    let Pair { primary: _primary, mut replica } = Pair::start();
    replica.kill();
    fs::write(replica.dir().join("role.cbor"), "primary").unwrap();
    assert!(replica.fails_to_start().contains("role.cbor"));
}

#[test]
fn a_primary_that_has_lost_its_files_wipes_no_replica_until_it_is_named_again() {
    let Pair { mut primary, mut replica } = pair_with_data("");
    wipe(&mut primary);
    assert_refuses(&replica);
    replica.crash_and_restart();
    assert_refuses(&replica);
    assert_eq!(set_aside(&replica), [""; 0]);

    follow(&replica, &primary);
    in_step(&primary, &replica);
    replica.client().call("DBSIZE").is(0);
    assert_eq!(set_aside(&replica), ["precious"]);
}

#[test]
fn a_primary_without_a_log_is_followed_all_down_the_chain() {
    let mut pair = Pair::of(Server::builder().args("--appendonly no --save ''"), Server::builder());
    let chained = replica_of(&pair.replica);
    pair.primary.client().call("SET k precious").is("OK");
    in_step(&pair.primary, &chained);
    pair.primary.crash_and_restart();
    in_step(&pair.primary, &chained);
    assert_eq!([set_aside(&pair.replica), set_aside(&chained)], [["precious"], ["precious"]]);
}

#[test]
fn a_chain_follows_an_order_but_not_a_wiped_link() {
    let Pair { mut primary, mut replica } = pair_with_data("");
    let (chained, other) = (replica_of(&replica), Server::start());
    replica.kill();
    wipe(&mut primary);
    wipe(&mut replica);
    assert_refuses(&chained);

    follow(&chained, &replica);
    primary.client().call("SET k later").is("OK");
    in_step(&primary, &chained);
    follow(&replica, &other);
    in_step(&other, &chained);
}

#[test]
fn only_data_that_the_primary_lacks_is_set_aside_and_only_the_latest() {
    let Pair { primary, mut replica } = pair_with_data("--repl-backlog-size 100");
    replica.kill();
    primary.client().call(["SET", "other", &"x".repeat(200)]).is("OK");
    replica.start_again();
    in_step(&primary, &replica);
    assert_eq!((primary.client().info_int("sync_full"), set_aside(&replica)), (2, vec![]));

    for value in ["first", "second", "third"] {
        replica.client().pipeline(["REPLICAOF NO ONE", &format!("SET k {value}")]);
        follow(&replica, &primary);
        in_step(&primary, &replica);
    }
    assert_eq!(set_aside(&replica), ["second", "third"]);
}
