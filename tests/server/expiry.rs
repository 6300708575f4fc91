//! Keys that expire.

use crate::support::{Server, Tap};

#[test]
fn keys_that_nobody_reads_are_removed_in_every_database() {
    let server = Server::start();
    let mut client = server.client();
    for db in [0, 7] {
        client.call(format!("SELECT {db}")).is("OK");
        client.pipeline((0..5000).map(|n| format!("SET k{n} v PX {}", if n % 100 == 0 { 1_000_000 } else { 50 })));
    }
    client.wait_for_info("expired_keys", 9900);
    client.call("DBSIZE").is("50");
}

#[test]
fn a_command_that_meets_an_overdue_key_streams_its_removal_first() {
    let server = Server::with("--enable-debug-command yes");
    let mut client = server.client();
    client.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "SET read v PX 1", "SET count 5 PX 1", "SADD kept a"]);
    client.pipeline(["MULTI", "SADD source b", "PEXPIRE source 1", "EXEC"]);
    client.wait_for_reply("KEYS *", "[kept]");
    let mut tap = Tap::attach(&server);
    client.call("GET read").is("nil");
    client.call("INCR count").is("1");
    client.call("SUNIONSTORE target kept source").is("1");
    assert_eq!(
        tap.writes().join("; "),
        "DEL read; MULTI; DEL count; INCR count; EXEC; MULTI; DEL source; SUNIONSTORE target kept source; EXEC"
    );
}

#[test]
fn a_few_overdue_keys_and_fields_are_found_among_many_that_last() {
    let server = Server::with("--enable-debug-command yes --appendonly no");
    let mut client = server.client();
    client.call("DEBUG POPULATE 100000").is("OK");
    client.pipeline((0..20_000).map(|n| format!("SET later{n} v EX 10000")));
    client.pipeline((0..300).flat_map(|n| [format!("SET k{n} v PX 20"), format!("HSETEX h{n} PX 20 FIELDS 1 f v")]));
    client.wait_for_reply("DBSIZE", "120000");
}
