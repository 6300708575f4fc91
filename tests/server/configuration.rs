//! Config files, `CONFIG`, and the server as a Unix process.

use std::fs;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Client, PATIENCE, Pair, Server, wait_until};

#[test]
fn a_bad_setting_stops_start_up_with_one_line() {
    let output = Server::builder().config("# Mine\nmaxmemory lots\n").fails_to_start();
    assert!(output.contains(":2: 'maxmemory': argument must be a memory value"), "{output}");
    assert_eq!(output.lines().count(), 1, "{output}");
}

#[test]
fn config_set_changes_all_or_nothing() {
    let server = Server::start();
    let mut client = server.client();
    client.call("CONFIG SET maxmemory 1gb LUA-TIME-LIMIT 7").is("OK");
    client.call("CONFIG SET maxmemory 2gb timeout soon").contains("(possibly related to argument 'timeout')");
    client.call("CONFIG SET maxmemory 2gb databases 1").contains("can't set immutable config");
    client.call("CONFIG SET maxmemory 2gb tls-replication yes").contains("tls-ca-cert-file");
    client.call("CONFIG SET nonsense 1").fails_with("ERR Unknown option");
    client.call("CONFIG GET maxmemory busy-* maxmemor?").is("[maxmemory, '1073741824', busy-reply-threshold, '7']");
    client.call("CONFIG GET nonsense").is("[]");
}

#[test]
fn a_rewritten_file_brings_back_settings_and_users() {
    let mut server = Server::builder().config("# Keep me\ntimeout 100\n").start();
    let mut client = server.client();
    client.call(["CONFIG", "SET", "timeout", "200", "masterauth", "a \"b\"\nport 1"]).is("OK");
    client.call("ACL SETUSER app on >secret (+get ~k)").is("OK");
    client.call("CONFIG REWRITE").is("OK");
    assert!(fs::read_to_string(server.config_path()).unwrap().starts_with("# Keep me\ntimeout 200\n"));
    server.restart();
    let mut client = server.client();
    client.call("CONFIG GET masterauth").is("[masterauth, a \"b\"\nport 1]");
    client.pipeline(["AUTH app secret", "GET k"])[1].is("nil");
}

#[test]
fn a_rewrite_copes_with_an_included_file() {
    let how = Server::builder().file("users.conf", "user app on nopass +get ~*").config("include users.conf\n");
    let mut server = how.args("--dir data").prepare();
    fs::create_dir(server.dir().join("data")).unwrap();
    server.start_again();
    server.client().pipeline(["ACL SETUSER app +set", "CONFIG REWRITE"])[1].is("OK");
    server.restart();
    let mut client = server.client();
    client.call("ACL DRYRUN app SET k v").is("OK");
    client.call("ACL DELUSER app").is(1);
    client.call("CONFIG REWRITE").contains("users.conf:1: this user was deleted");
}

#[test]
fn a_daemon_writes_its_pid_and_its_log() {
    let mut server = Server::builder().args("--daemonize yes --pidfile server.pid --logfile daemon.log").prepare();
    server.spawn();
    assert!(server.wait_for_exit().success());
    let pidfile = server.dir().join("server.pid");
    let pid = fs::read_to_string(&pidfile).unwrap();
    let reported = Client::connect(server.port()).info("process_id");
    kill_process(Pid::from_raw(reported.parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert_eq!(pid.trim(), reported);
    wait_until("the pid file is gone", || !pidfile.exists());
    assert!(fs::read_to_string(server.dir().join("daemon.log")).unwrap().contains("Ready to accept"));
}

#[test]
fn a_daemon_that_cannot_listen_fails_in_the_foreground() {
    let first = Server::start();
    let output = Server::builder().args(&format!("--daemonize yes --port {}", first.port())).fails_to_start();
    assert!(output.contains(&first.port().to_string()), "{output}");
}

#[test]
fn systemd_hears_when_the_server_is_ready() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let launcher = format!("env NOTIFY_SOCKET={}", path.display());
    let _server = Server::builder().launcher(&launcher).args("--supervised systemd --daemonize yes").start();
    let mut message = [0; 256];
    let len = systemd.recv(&mut message).unwrap();
    assert!(message[..len].ends_with(b"READY=1\n"));
}

#[test]
fn the_log_follows_its_level_and_keeps_text_on_one_line() {
    let server = Server::start();
    let mut client = server.client();
    client.eval("redis.log(redis.LOG_VERBOSE, 'unheard')", "0");
    client.call("CONFIG SET loglevel verbose").is("OK");
    client.eval("redis.log(redis.LOG_VERBOSE, 'one\\ntwo\\27[31m')", "0");
    server.wait_for_log(r"- one\ntwo\u{1b}[31m");
    assert!(!server.log().contains("unheard"));
}

#[test]
fn a_renamed_command_has_one_name_for_callers_and_its_own_in_the_log_and_on_replicas() {
    let renames = "rename-command FLUSHALL \"\"\nrename-command SET a-long-and-secret-name\nrename-command BLPOP take\n\
                   rename-command CONFIG settings\nrename-command PFDEBUG \"\"\nrename-command DEL \"\"\n";
    let mut pair = Pair::of(Server::builder().config(renames), Server::builder());
    let (mut client, mut waiter) = (pair.primary.client(), pair.primary.client());
    for gone in ["FLUSHALL", "SET k v", "CONFIG GET port", "a-long-anX-secret-name k v", "\"\""] {
        client.call(gone).fails_with("ERR unknown command");
    }
    client.call("COMMAND INFO flushall").is("[nil]");
    client.eval("return redis.call('SET', 'k', 'v')", "0").contains("Unknown Redis command");
    client.eval("return redis.call('A-long-and-secret-name', 'k', 'v')", "0").is("OK");
    client.pipeline(["a-long-and-secret-name gone v", "PEXPIREAT gone 1", "settings REWRITE"])[2].is("OK");
    waiter.send("take list 0");
    client.wait_for_info("blocked_clients", 1);
    client.call("RPUSH list a b").is(2);
    waiter.read().is("[list, a]");
    pair.wait_caught_up();
    pair.primary.crash_and_restart();
    pair.primary.client().call("FLUSHALL").fails_with("ERR unknown command");
    for server in [&pair.primary, &pair.replica] {
        let replies = server.client().pipeline(["MGET k gone", "LRANGE list 0 -1"]);
        assert_eq!([replies[0].text(), replies[1].text()], ["[v, nil]", "[b]"]);
    }
}

#[test]
fn a_bad_rename_stops_start_up() {
    for (line, cause) in [("rename-command GTE x", "no command 'GTE'"), ("rename-command GET set", "is taken")] {
        let output = Server::builder().config(line).fails_to_start();
        assert!(output.contains(":1: 'rename-command'") && output.contains(cause), "{output}");
    }
}

#[test]
fn a_server_that_expects_other_machines_says_when_they_cannot_reach_it() {
    let cases =
        [("requirepass x", true), ("protected-mode no", true), ("requirepass x\nbind 127.0.0.1", false), ("", false)];
    for (config, warns) in cases {
        let mut server = Server::builder().config(config).prepare();
        server.spawn();
        server.wait_for_log("Ready to accept");
        assert_eq!(server.log().contains("No other machine or pod can reach"), warns, "{config}");
    }
}

#[test]
fn user_data_can_be_kept_out_of_the_log() {
    let source = Server::start();
    source.client().pipeline(["SET secret-key a-value-that-gets-cut", "SAVE"]);
    let mut snapshot = fs::read(source.dir().join("dump.rdb")).unwrap();
    snapshot.truncate(snapshot.len() - 15);
    for (hides, shown) in [("no", "secret-key"), ("yes", "*redacted*")] {
        let how = Server::builder().file("dump.rdb", &snapshot).args(&format!("--hide-user-data-from-log {hides}"));
        let output = how.fails_to_start();
        assert!(output.contains(&format!("key \"{shown}\"")), "{output}");
    }
}

#[test]
fn the_largest_clients_are_closed_at_maxmemory_clients() {
    let server = Server::with("--maxmemory 100mb --maxmemory-clients 3%");
    let [mut small, mut exempt, mut large] = [(); 3].map(|()| server.client());
    exempt.call("CLIENT NO-EVICT ON").is("OK");
    for (client, len) in [(&mut exempt, 5_000_000), (&mut small, 200_000)] {
        client.call("MULTI").is("OK");
        client.call_with("SET k", &[&vec![b'x'; len]]).is("QUEUED");
    }
    large.call("MULTI").is("OK");
    let value = "x".repeat(100_000);
    assert!((0..40).any(|_| large.try_call(["SET", "k", &value]).is_err()));
    [small, exempt].iter_mut().for_each(|client| client.call("EXEC").is("[OK]"));
    assert_eq!(server.client().info_int("evicted_clients"), 1);
}

#[test]
fn the_names_that_a_client_holds_count_against_maxmemory_clients() {
    let server = Server::with("--maxmemory-clients 1mb");
    let mut observer = server.client();
    let kinds = [
        ("WATCH", "UNWATCH"),
        ("SUBSCRIBE", "RESET"),
        ("PSUBSCRIBE", "PUNSUBSCRIBE {name}"),
        ("CLIENT TRACKING ON BCAST PREFIX", "CLIENT TRACKING OFF"),
    ];
    for (evicted, (hold, release)) in kinds.into_iter().enumerate() {
        let (mut client, mut names) = (server.client(), (0..).map(|n| format!("{n:04}{}", "x".repeat(20_000))));
        for name in names.by_ref().take(100) {
            client.pipeline([format!("{hold} {name}"), release.replace("{name}", &name)]);
        }
        let memory = client.call("CLIENT INFO").text();
        let memory = memory.split(' ').find_map(|field| field.strip_prefix("tot-mem=")?.parse::<usize>().ok());
        assert!(memory.unwrap() < 500_000, "{hold}");
        names.take(100).for_each(|name| drop(client.try_call(format!("{hold} {name}"))));
        observer.wait_for_info("evicted_clients", evicted + 1);
    }
}
