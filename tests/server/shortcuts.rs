//! The shortcuts that make scripts quick change nothing that a script can see.

use crate::support::{Client, Server};

/// Often enough for the script to be compiled, and for the collector to run.
fn always_gives(client: &mut Client, script: &str, expected: &str) {
    for reply in client.pipeline(vec![vec!["EVAL", script, "0"]; 400]) {
        reply.is(expected);
    }
}

#[test]
fn a_loop_over_a_reply_gets_each_items_own_data_whatever_it_does_to_the_list() {
    let server = Server::start();
    let mut client = server.client();
    let fill = "for id = 1, 50 do redis.call('RPUSH', 'ids', id) redis.call('SET', 'user:' .. id .. ':n', id) end";
    client.call(["EVAL", fill, "0"]).succeeds();
    for (meddling, sum) in [
        ("", "1275"),
        ("ids[i + 1] = nil", "1"),
        ("ids[i + 3] = ids[i + 3] and {}", "6"),
        ("ids[i + 1] = ids[i + 1] and string.rep('9', i * 10)", "1"),
        ("ids[i - 1] = nil collectgarbage('step')", "1275"),
        ("redis.call('LRANGE', 'ids', 5, 20)", "1275"),
    ] {
        let script = format!(
            "local ids, sum = redis.call('LRANGE', 'ids', 0, -1), 0
            for i, id in ipairs(ids) do
              {meddling}
              sum = sum + (type(id) == 'string' and redis.call('GET', 'user:' .. id .. ':n') or 0)
            end
            return sum"
        );
        always_gives(&mut client, &script, sum);
    }
}

#[test]
fn a_decoded_table_works_as_a_metatable_and_keeps_the_last_of_equal_keys() {
    let server = Server::start();
    let script = r#"local meta = cjson.decode('{"a":1,"__index":{"x":5},"b":2,"a":3}')
        return {setmetatable({}, meta).x, meta.a, meta.b}"#;
    always_gives(&mut server.client(), script, "[5, 3, 2]");
}

#[test]
fn functions_with_similar_names_are_told_apart_until_they_are_deleted() {
    let server = Server::start();
    let mut client = server.client();
    let names =
        (1..30).flat_map(|len| (0..len).map(move |odd| format!("{}b{}", "a".repeat(odd), "a".repeat(len - odd - 1))));
    let names: Vec<_> = names.collect();
    let register = |name| format!("redis.register_function('{name}', function() return '{name}' end)\n");
    client.load(&format!("#!lua name=many\n{}", names.iter().map(register).collect::<String>()));
    for name in names.iter().chain(&names) {
        client.call(["FCALL", name, "0"]).is(name);
    }
    client.call("FCALL ab 0").is("ab");
    client.call("FUNCTION DELETE many").is("OK");
    client.call("FCALL ab 0").fails_with("ERR Function not found");
}
