//! Lua tables behave as they do on Redis, or on Valkey. `tests/peers/tables.rs` recorded the answers.

use crate::support::Server;
use crate::support::tables::{HOT, RecordedTables, TableProgram};

fn replay(settings: &str, expected: fn(&RecordedTables) -> &str) {
    let server = Server::with(settings);
    let mut client = TableProgram::client_of(&server);
    for line in include_str!("cases/tables.jsonl").lines() {
        let recorded: RecordedTables = serde_json::from_str(line).unwrap();
        recorded.program.send(&mut client, HOT);
        assert_eq!(TableProgram::read_answer(&mut client), expected(&recorded), "{}", recorded.program.functions);
    }
}

#[test]
fn programs_give_the_answers_of_redis() {
    replay("", |recorded| &recorded.redis);
}

#[test]
fn programs_give_the_answers_of_valkey_when_set_to() {
    replay("--lua-key-order valkey", |recorded| &recorded.valkey);
}

#[test]
fn leaving_compiled_code_does_not_repeat_assignments_that_went_to_newindex() {
    let functions = "function(x, y, k)
        local t = setmetatable({n = k, b = {}, queue = 1.5, priority = 1.5, name = false, ts = 1.5, expires_at = 's',
            y = 7, count = 1.5, job = 't', id = nil, state = x, worker = false, x = y,
            a_name_that_is_longer_than_thirty_two_bytes = 2, a = y}, forgetful)
        for i = 1, 9 do t[#t + 1] = y end
        local n = 0 for key in pairs(t) do n = n + 1 if n % 7 == 0 then t[key] = nil end end
        t[2], t[6] = 7, nil
        t[3] = x
        return {t}
    end, function() end";
    let (server, program) = (Server::start(), TableProgram { functions: functions.into(), keys: 0, args: 0 });
    let mut client = TableProgram::client_of(&server);
    let [cold, hot] = [0, 2 * HOT].map(|rounds| {
        program.send(&mut client, rounds);
        TableProgram::read_answer(&mut client)
    });
    assert_eq!(hot, cold);
}

#[test]
fn a_recycled_list_keeps_nothing_of_its_last_use() {
    let server = Server::start();
    let mut client = server.client();
    let script = "local before = #ARGV ARGV[#ARGV + 1] = 'more' ARGV[3] = nil return {before, #ARGV}";
    for reply in client.pipeline(vec![vec!["EVAL", script, "0", "a", "b", "c"]; 300]) {
        reply.is("[3, 4]");
    }
}

#[test]
fn deleted_keys_leave_the_order_to_the_script_and_not_to_the_collector() {
    let server = Server::start();
    let script = "local t, order = {}, {}
        for i = 1, 50 do t['old' .. i] = i end
        for i = 1, 50, 2 do t['old' .. i] = nil end
        if ARGV[1] then collectgarbage() end
        for i = 1, 20 do t['new' .. i], t['old' .. i] = i, i end
        for key in pairs(t) do order[#order + 1] = key end
        return order";
    let mut client = server.client();
    let expected = client.eval(script, "0").texts();
    assert_eq!(expected.len(), 55);
    (0..20).for_each(|_| assert_eq!(client.eval(script, "0 collect").texts(), expected));
}

#[test]
fn unpack_passes_a_quarter_of_a_million_values_on_to_a_command() {
    let server = Server::start();
    let mut client = server.client();
    let script = "local items = {}
        for i = 1, ARGV[1] do items[i] = i end
        local function push(...) return select(2, pcall(redis.call, 'RPUSH', KEYS[1], ...)) end
        return {push(unpack(items)), #{unpack(items)}, #cmsgpack.pack(unpack(items)) > #items}";
    client.eval(script, "1 list 250000").is("[250000, 250000, 1]");
    client.call("LRANGE list -2 -1").is("['249999', '250000']");
    client.eval(script, "1 list 250001").contains("too many results to unpack");
    let failing = "local function fail(...)\n error('deep') end local t = {} t[70000] = 1 fail(unpack(t, 1, 70000))";
    client.eval(failing, "0").contains("user_script:2: deep");
}

#[test]
fn the_json_array_mark_belongs_to_one_array_and_can_be_inherited() {
    let server = Server::start();
    let script = "cjson.decode_array_with_array_mt(true)
        local lists = cjson.decode('[[],[]]')
        local heir = setmetatable({}, {__index = getmetatable(lists)})
        return {tostring(getmetatable(lists[1]) == getmetatable(lists[2])), cjson.encode(setmetatable({1, nil, 3}, heir)),
          cjson.encode(setmetatable({}, heir))}";
    server.client().eval(script, "0").is("['false', [1,null,3], '[]']");
}

#[test]
fn a_replica_warns_if_its_primary_has_another_key_order() {
    const WARNING: &str = "has lua-key-order valkey and this server redis";
    let primary = Server::with("--lua-key-order valkey");
    primary.client().call("CONFIG SET lua-key-order redis").fails_with("ERR");
    for (order, warns) in [("redis", true), ("valkey", false)] {
        let replica = Server::builder().args(&format!("--lua-key-order {order}")).replica_of(&primary).start();
        replica.wait_for_log("Following");
        assert_eq!((replica.log().contains(WARNING), replica.log().contains("lua-key-order")), (warns, warns));
    }
}
