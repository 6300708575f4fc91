//! `HOTKEYS`.

use crate::support::{Client, Server, wait_until};

fn figure(client: &mut Client, name: &str) -> String {
    let fields = client.call("HOTKEYS GET").items()[0].pairs();
    fields.iter().find(|(field, _)| field.text() == name).map_or("absent".into(), |(_, value)| value.text())
}

#[test]
fn calls_count_towards_their_keys_until_it_is_stopped() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HOTKEYS GET").is("nil");
    client.call("HOTKEYS START METRICS 2 CPU NET COUNT 3").is("OK");
    client.call("HOTKEYS RESET").fails_with("ERR hotkey tracking session in progress");
    client.pipeline(["SET a 1", "GET a", "MULTI", "INCR m", "EXEC", "MSET b 1 c 2"]);
    client.eval("for i = 1, 1e5 do redis.call('get', 'inner') end", "1 slow");
    client.call("HOTKEYS STOP").is("OK");
    client.pipeline(["SET late 1"; 20]);
    assert_eq!(figure(&mut client, "by-net-bytes"), "[slow, 91, a, 59, m, 25]");
    assert!(figure(&mut client, "by-cpu-time-us").starts_with("[slow, "));
    assert_eq!(figure(&mut client, "selected-slots"), "[[0, 16383]]");
    client.call("HOTKEYS STOP").is("nil");
    client.call("HOTKEYS RESET").is("OK");
    client.call("HOTKEYS GET").is("nil");
}

#[test]
fn a_hot_key_stands_out_from_more_keys_than_are_kept() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HOTKEYS START METRICS 1 NET COUNT 1").is("OK");
    client.pipeline((0..20_000).map(|n| if n % 500 == 0 { "GET hot".into() } else { format!("GET cold:{n}") }));
    assert_eq!(figure(&mut client, "by-net-bytes"), format!("[hot, {}]", 40 * 27));
    assert_eq!(figure(&mut client, "by-cpu-time-us"), "absent");
}

#[test]
fn it_keeps_to_its_slots_and_stops_by_itself() {
    let server = Server::with("--cluster-enabled yes");
    let mut client = server.client();
    client.call("HOTKEYS START METRICS 1 NET SLOTS 2 1 1").fails_with("ERR duplicate slot number");
    client.call("HOTKEYS START METRICS 1 NET SLOTS 3 15495 1 2").is("OK");
    client.pipeline(["SET a 1", "SET b 1", "HOTKEYS STOP"]);
    assert_eq!(figure(&mut client, "by-net-bytes"), "[a, 32]");
    assert_eq!(figure(&mut client, "selected-slots"), "[[1, 2], [15495]]");
    client.call("HOTKEYS START METRICS 1 CPU DURATION 1").is("OK");
    wait_until("it has stopped", || figure(&mut client, "tracking-active") == "0");
}
