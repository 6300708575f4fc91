//! Passwords, users and their rules.

use std::fs;

use crate::support::{Client, Server};

/// A client logged in as a new user with these rules.
fn user(server: &Server, name: &str, rules: &str) -> Client {
    server.client().call(format!("ACL SETUSER {name} on >secret {rules}")).is("OK");
    let mut client = server.client();
    client.call(format!("AUTH {name} secret")).is("OK");
    client
}

#[test]
fn requirepass_shuts_out_those_without_it() {
    let server = Server::with("--requirepass secret");
    let mut client = server.client();
    client.call("GET k").fails_with("NOAUTH");
    client.call("HELLO 3").fails_with("NOAUTH");
    client.call("AUTH wrong").fails_with("WRONGPASS");
    client.call("HELLO 3 AUTH default wrong SETNAME never").fails_with("WRONGPASS");
    client.call("HELLO 3 AUTH default secret SETNAME app").contains("proto: 3");
    client.call("CLIENT GETNAME").is("app");
    client.call("RESET").is("+RESET");
    client.call("GET k").fails_with("NOAUTH");
    client.call("AUTH secret").is("OK");

    client.call("CONFIG SET requirepass other").is("OK");
    server.client().call("AUTH secret").fails_with("WRONGPASS");
    client.call("CONFIG SET requirepass ''").is("OK");
    server.client().call("PING").is("PONG");
    server.client().call("AUTH other").fails_with("ERR AUTH <password> called without any password configured");
}

#[test]
fn rules_cover_commands_keys_and_channels() {
    let server = Server::start();
    let mut app = user(&server, "app", "+@all -@dangerous -incr %R~read:* %W~write:* ~both:* &news.* (+incr ~count)");
    app.call("FLUSHALL").is("(error) NOPERM User app has no permissions to run the 'flushall' command");
    app.call("CONFIG GET port").contains("'config|get'");
    app.call("GET read:1").is("nil");
    app.call("SET read:1 v").is("(error) NOPERM No permissions to access a key");
    app.call("SET write:1 v").is("OK");
    app.call("SET write:1 v GET").fails_with("NOPERM");
    app.call("EXISTS write:1").is(1);
    app.call("MSET both:1 v other v").fails_with("NOPERM");
    app.call("INCR count").is(1);
    app.call("INCR both:2").fails_with("NOPERM");
    app.call("PUBLISH news.today hello").is(0);
    app.call("PUBLISH gossip hello").is("(error) NOPERM No permissions to access a channel");
    app.call("PSUBSCRIBE news.t*").fails_with("NOPERM");
}

#[test]
fn sort_cannot_read_keys_by_pattern() {
    let server = Server::start();
    let mut app = user(&server, "app", "+@all ~list");
    app.call("RPUSH list 1").is(1);
    app.call("SORT list BY nosort GET #").is("['1']");
    app.call("SORT list GET secret:*").fails_with("ERR GET option of SORT denied");
    app.call("SORT list LIMIT 0 1 BY secret:*").fails_with("ERR BY option of SORT denied");
}

#[test]
fn rules_hold_inside_scripts_and_functions() {
    let server = Server::start();
    server
        .client()
        .load("#!lua name=lib\nredis.register_function('put', function(_, a) return redis.call('SET', a[1], 1) end)");
    let mut app = user(&server, "app", "+@scripting +set ~mine");
    app.call("FCALL put 0 mine").is("OK");
    app.call("FCALL put 0 theirs").fails_with("ERR ACL failure in script: No permissions to access a key");
    app.eval("return redis.call('GET', 'mine')", "0").contains("no permissions to run the 'get' command");
    app.eval("return 1", "1 theirs").fails_with("NOPERM");
    app.eval("return {redis.acl_check_cmd('set', 'mine', 1), redis.acl_check_cmd('get', 'mine')}", "0").is("[1, nil]");
    assert_eq!(server.client().call("ACL LOG").items()[1].field("context").text(), "lua");
}

#[test]
fn rules_are_checked_again_at_exec() {
    let server = Server::start();
    let mut app = user(&server, "app", "+@all ~*");
    app.pipeline(["MULTI", "SET a 1", "INCR a"]);
    server.client().call("ACL SETUSER app -incr").is("OK");
    app.call("EXEC").contains("[OK, (error) NOPERM ACLs rules changed");
    app.call("GET a").is("'1'");
}

#[test]
fn a_blocked_client_that_lost_its_key_gets_no_data() {
    let server = Server::start();
    let (mut app, mut admin) = (user(&server, "app", "+@all ~*"), server.client());
    app.send("BLPOP jobs 0");
    admin.wait_for_info("blocked_clients", 1);
    admin.call("ACL SETUSER app resetkeys").is("OK");
    admin.call("RPUSH jobs one").is(1);
    app.read().fails_with("NOPERM");
    admin.call("LLEN jobs").is(1);
    admin.call("ACL LOG").contains("cmd=blpop user=app");
}

#[test]
fn clients_are_dropped_with_their_user_or_their_channel() {
    let server = Server::start();
    let (mut gone, mut admin) = (user(&server, "gone", "+@all"), server.client());
    let [mut loser, mut keeper] = ["a", "b"].map(|channel| {
        let mut client = user(&server, "reader", "+@all &a &b");
        client.call(["SUBSCRIBE", channel]).succeeds();
        client
    });
    admin.call("ACL DELUSER gone nobody").is(1);
    gone.is_closed();
    admin.call("ACL SETUSER reader resetchannels &b").is("OK");
    loser.is_closed();
    admin.call("PUBLISH b still").is(1);
    keeper.read().is("[message, b, still]");
}

#[test]
fn a_bad_rule_changes_nothing() {
    let server = Server::start();
    let mut admin = server.client();
    admin.call("ACL SETUSER app on nopass %R~a +get (+set ~b)").is("OK");
    admin.call("ACL SETUSER app off +nonsense").fails_with("ERR Error in ACL SETUSER modifier '+nonsense': Unknown");
    let described = "user app on nopass sanitize-payload %R~a resetchannels -@all +get (~b resetchannels -@all +set)";
    assert_eq!(admin.call("ACL LIST").texts()[0], described);
    admin.call("ACL DRYRUN app GET b").is("User app has no permissions to access the 'b' key");
    admin.call("ACL DRYRUN app SET b 1").is("OK");
}

#[test]
fn the_log_counts_repeated_refusals_together() {
    let server = Server::start();
    let (mut app, mut admin) = (user(&server, "app", "+get"), server.client());
    app.pipeline(["GET k", "AUTH app wrong", "GET k"]);
    let log = admin.call("ACL LOG");
    let summary = |entry: &crate::support::Value| ["count", "reason", "object"].map(|name| entry.field(name).text());
    assert_eq!(log.items().iter().map(summary).collect::<Vec<_>>(), [["2", "key", "k"], ["1", "auth", "AUTH"]]);
    assert_eq!(admin.info_int("acl_access_denied_key"), 2);
}

#[test]
fn an_acl_file_loads_whole_or_not_at_all() {
    let file = "\u{feff}# The shop\r\nuser app on >secret ~* +get\r\n";
    let mut server = Server::builder().file("users.acl", file).args("--aclfile users.acl").start();
    let (mut admin, path) = (server.client(), server.dir().join("users.acl"));
    fs::write(&path, "user new on\nuser other on >top secret").unwrap();
    assert!(!admin.call("ACL LOAD").contains("users.acl:2").text().contains("secret"));
    admin.call("ACL USERS").is("[app, default]");

    admin.call("ACL SETUSER app +set").is("OK");
    admin.call("ACL SAVE").is("OK");
    assert!(!fs::read_to_string(&path).unwrap().contains("secret"));
    server.restart();
    server.client().pipeline(["AUTH app secret", "SET k v"])[1].is("OK");
}

#[test]
fn a_saved_default_user_does_not_cancel_requirepass() {
    let server = Server::builder().config("user default on nopass ~* +@all\nrequirepass secret").start();
    server.client().call("PING").fails_with("NOAUTH");
}

#[test]
fn passwords_are_never_shown() {
    let server = Server::with("--slowlog-log-slower-than 0 --loglevel debug");
    let (mut monitor, mut client) = (server.client(), server.client());
    monitor.call("MONITOR").is("OK");
    client.pipeline([
        "ACL SETUSER app on >hunter2 +@all",
        "CONFIG SET hz 10 masterauth hunter2",
        "CONFIG SET requirepas hunter2",
        "AUTH app hunter2",
        "AUTH hunter2",
        "HELLO 2 AUTH app hunter2",
        "HELLO 9 AUTH app hunter2",
        "ECHO done",
    ]);
    let mut shown = client.call("SLOWLOG GET -1").text() + &client.call("ACL LOG").text() + &server.log();
    assert!(shown.contains("masterauth, (redacted)"), "{shown}");
    while !shown.ends_with("\"done\"") {
        shown += &monitor.read().text();
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn debug_and_file_names_are_out_of_reach_by_default() {
    let server = Server::start();
    let mut client = server.client();
    client.call("DEBUG SLEEP 0").fails_with("ERR DEBUG command not allowed");
    client.call("CONFIG SET dir /").contains("can't set protected config");
    client.call("CONFIG SET dbfilename other.rdb").contains("can't set protected config");
}

#[test]
fn a_user_can_be_kept_to_some_databases() {
    let server = Server::builder().config("user app on nopass ~* db=1,2 +@all -@json -vadd -ft.search").start();
    let mut client = server.client();
    client.call("ACL LIST").contains("db=1,2 +@all -@json -vadd -ft.search");
    client.call("AUTH app any").is("OK");
    ["GET k", "DBSIZE", "SELECT 0"].iter().for_each(|call| _ = client.call(*call).fails_with("NOPERM"));
    client.pipeline(["MULTI", "SELECT 1", "SET k v", "EXEC"])[3].is("[OK, OK]");
    for call in ["FLUSHALL", "SWAPDB 1 0", "MOVE k 0", "COPY k j DB 3"] {
        client.call(call).fails_with("NOPERM No permissions to access database");
    }
    client.eval("redis.call('SELECT', 0)", "0").contains("No permissions to access database");
    client.call("MOVE k 2").is(1);
}
