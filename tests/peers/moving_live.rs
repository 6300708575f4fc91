//! Moving in from a running Redis or Valkey, with `moonwake migrate`.

use crate::support::{
    Client, Program, Ran, Server, Workspace, add_field_deadlines, fill_with_every_type, wait_until, while_writing,
};

const PASSWORD: &str = "it's a $ecret";

fn logged_in(server: &Server, user: &str, password: &str) -> Client {
    let mut client = server.client();
    client.call(["AUTH", user, password]).is("OK");
    client
}

/// The commands of the guide's steps, in order.
fn steps() -> Vec<&'static str> {
    let section = include_str!("../../docs/moving.md").split("\n## ").find(|it| it.starts_with("The steps")).unwrap();
    section.split("```").skip(1).step_by(2).flat_map(|block| block.trim().lines().skip(1)).map(str::trim).collect()
}

fn follow_the_guide(peer: &Program, user: &str) {
    let users = format!(
        "requirepass \"{PASSWORD}\"\nuser admin on \">{PASSWORD}\" ~* &* +@all\nuser app on >pw ~app:* +@all -@dangerous\n\
         repl-diskless-sync-delay 0\nnotify-keyspace-events Ex\ndatabases 20\nbind 127.0.0.1\n"
    );
    let (old, work) = (peer.builder().config(&users).start(), Workspace::new());
    let other = peer.builder().config(format!("{users}masterauth \"{PASSWORD}\"")).replica_of(&old).start();
    let mut new = Server::builder().config("").prepare();
    let ports = [old.port(), new.port()];
    let run = |line: &str| {
        let line = line.replace("old:6379", &format!("127.0.0.1:{}", ports[0]));
        let line = line.replace("new:6379", &format!("127.0.0.1:{}", ports[1]));
        let cli = Program::peer_binary("REDIS", "redis-cli");
        let cli = format!("{} --user {user} -p {}", cli.display(), ports[0]);
        let mut shell = work.shell(&line.replace("redis-cli -h old -p 6379", &cli));
        shell.envs([("MOONWAKE_PASSWORD", PASSWORD), ("REDISCLI_AUTH", PASSWORD)]);
        let ran = Ran::of(shell.envs((user != "default").then_some(("MOONWAKE_USER", user))));
        assert!(!ran.out.contains("ecret") && !ran.err.contains("ecret"), "{ran:?}");
        ran
    };
    let mut client = logged_in(&old, user, PASSWORD);
    fill_with_every_type(&mut client);
    add_field_deadlines(&mut client);
    client.call("INCREX limit BYINT 1 UBOUND 5 EX 600");
    logged_in(&other, user, PASSWORD).wait_for_info("master_link_status", "up");

    let [first_check, "moonwake-server moonwake.conf", set_login, check, verify, switch] = steps()[..] else {
        panic!("the steps have changed")
    };
    let written = while_writing(client, || {
        run(first_check).exits(1).says("CONFIG SET masterauth").says("user app on").says("1 problem");
        std::fs::copy(work.path("moonwake.conf"), new.config_path()).unwrap();
        new.start_again();
        logged_in(&new, user, PASSWORD).wait_for_info("master_link_status", "up");
        run(set_login).exits(0).says("OK");
        run(check).exits(0);
        run(verify).exits(0);
        run(switch).exits(0).says("follows it too");
    });
    let mut client = logged_in(&new, user, PASSWORD);
    client.call("INCR counter").is(written + 1);
    client.call("CONFIG GET notify-keyspace-events").is("[notify-keyspace-events, xE]");
    client.call("INCREX limit BYINT 1 UBOUND 5 EX 600").succeeds();
    logged_in(&new, "app", "pw").call("SET other 1").fails_with("NOPERM");
    new.client().call("GET counter").fails_with("NOAUTH");
    for replica in [&old, &other] {
        let mut replica = logged_in(replica, user, PASSWORD);
        replica.wait_for_reply("GET counter", &(written + 1).to_string());
        assert_eq!(replica.info_int("master_port"), i64::from(new.port()));
    }
    run(verify).exits(0);
    run("moonwake migrate switch redis://new:6379 redis://old:6379").exits(0);
    logged_in(&old, user, PASSWORD).call("INCR counter").is(written + 2);
}

#[test]
fn the_guide_moves_redis_with_an_acl_user() {
    follow_the_guide(&Program::Redis, "admin");
}

#[test]
fn the_guide_moves_valkey_with_a_password() {
    follow_the_guide(&Program::Valkey, "default");
}

#[test]
fn check_lists_what_would_break_and_changes_nothing() {
    let source =
        Program::Redis.builder().args("--oom-score-adj yes --databases 32 --maxmemory-policy allkeys-lru").start();
    let (target, mut client) = (Server::with("--lua-key-order valkey --requirepass pw"), source.client());
    client.load("#!lua name=vectors\nredis.register_function('f', function(k) return redis.call('VCARD', k[1]) end)");
    client.pipeline(["ACL SETUSER app on >pw +@read", "SELECT 20", "ARSET sparse 5 value"]);
    let before = ["rdb_changes_since_last_save", "number_of_cached_scripts"].map(|name| client.info(name));
    let ran = Workspace::new().run(format!("migrate check {} redis://:pw@127.0.0.1:{}", source.url(), target.port()));
    let (problems, _) = ran.exits(1).out.split_once("To know").unwrap();
    for problem in [
        "commands: ARSET is not in moonwake",
        "the type array: 1 key, such as db20 \"sparse\"",
        "libraries: vectors:2: unknown command VCARD",
        "oom-score-adj is refused",
        "it needs databases 32",
        "it needs maxmemory-policy allkeys-lru",
        "it needs lua-key-order redis",
        "app is missing on the target",
        "default is off on the target, or has other passwords",
        "CONFIG SET masterauth",
    ] {
        assert!(problems.contains(problem), "no {problem:?} in {problems}");
    }
    assert_eq!(before, ["rdb_changes_since_last_save", "number_of_cached_scripts"].map(|name| client.info(name)));
}

#[test]
fn a_plain_peer_passes_and_a_managed_one_says_what_was_not_checked() {
    for peer in [Program::Redis, Program::Redis74, Program::Valkey] {
        let (plain, work) = (peer.start(), Workspace::new());
        let report = work.run(format!("migrate check --json {}", plain.url())).exits(0).json();
        assert_eq!(report["not_checked"].as_array().unwrap().len(), 0);
        assert_eq!(report["config"].to_string().contains("lua-key-order valkey"), peer == Program::Valkey);

        let managed = peer.builder().config("rename-command CONFIG \"\"\nuser default on >pw ~* +@all -acl").start();
        let ran = work.run(format!("migrate check --save new.conf redis://:pw@127.0.0.1:{}", managed.port()));
        ran.exits(0).says("Not checked\n  settings:").says("\n  users:").says("\n  masterauth:");
        let target = Server::builder().config(work.read("new.conf")).start();
        target.client().call("PING").fails_with("NOAUTH");
        logged_in(&target, "default", "pw");
    }
}

#[test]
fn a_switch_that_is_not_let_in_leaves_the_old_primary_writing() {
    for peer in Program::PEERS {
        let old = peer.builder().args("--repl-diskless-sync-delay 0").start();
        let new = Server::builder().args("--requirepass pw").replica_of(&old).start();
        let mut client = old.client();
        wait_until("it is online", || client.try_info("slave0").is_some_and(|link| link.contains("online")));
        client.call("ACL SETUSER default >pw").is("OK");
        logged_in(&new, "default", "pw").wait_for_info("master_link_status", "up");
        let [from, to] = [&old, &new].map(|server| format!("redis://:pw@127.0.0.1:{}", server.port()));
        Workspace::new().run(format!("migrate switch --timeout 1 {from} {to}")).exits(1).says("did not take over");
        client.call("SET k v").is("OK");
    }
}

#[test]
fn a_switch_takes_along_the_replicas_that_the_old_primary_drops() {
    for peer in Program::PEERS {
        let old = peer.builder().args("--repl-diskless-sync-delay 0").start();
        let (new, mut client) = (Server::builder().replica_of(&old).start(), old.client());
        wait_until("it is online", || client.try_info("slave0").is_some_and(|link| link.contains("online")));
        client.call("CONFIG SET repl-diskless-sync-delay 600").is("OK");
        let syncing = peer.builder().replica_of(&old).start();
        client.wait_for_info("connected_slaves", 2);
        Workspace::new().run(format!("migrate switch {} {}", old.url(), new.url())).exits(0);
        assert_eq!(syncing.client().info("master_port"), new.port().to_string());
    }
}
