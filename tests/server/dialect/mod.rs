//! The corners of Lua 5.1 in which LuaJIT would go its own way.

use crate::support::Server;

#[test]
fn probes_give_what_they_give_on_redis_both_cold_and_hot() {
    let server = Server::start();
    let mut client = server.client();
    for line in include_str!("answers.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (probe, answer) = line.split_once(" => ").unwrap();
        let script = include_str!("harness.lua").replace("error('no probe', ...)", probe);
        assert_eq!(client.eval(&script, "0").text(), answer, "{probe}");
    }
}

#[test]
fn luajits_own_syntax_works() {
    let script =
        "local n = 0b1 for i = 1, 4 do if i == 2 then continue end n += i end goto last ::last:: return n << 1";
    Server::start().client().eval(script, "0").is(18);
}

#[test]
fn valkeys_names_are_in_the_table_that_redis_lacks() {
    let server = Server::start();
    let mut client = server.client();
    client.load(
        "#!lua name=a\nlocal number = server.VALKEY_VERSION_NUM
        server.register_function('f', function() return {number, server.SERVER_NAME, redis.SERVER_NAME or 'none'} end)",
    );
    client.call("FCALL f 0").is("[590080, valkey, none]");
}
