//! Programs that build and change Lua tables, and what a server makes of them.

mod generator;

use serde::{Deserialize, Serialize};

use super::{Client, Request, Server};

/// Enough for the compiler to take the main path, and then the side paths.
pub const HOT: usize = 180;

#[derive(Serialize, Deserialize)]
pub struct TableProgram {
    /// Two Lua functions. `build(x, y, k)` gives a list that starts with a table, and `alter(t)` changes a list.
    pub functions: String,
    pub keys: usize,
    pub args: usize,
}

/// What the stock servers answered.
#[derive(Serialize, Deserialize)]
pub struct RecordedTables {
    pub program: TableProgram,
    pub redis: String,
    pub valkey: String,
}

impl TableProgram {
    /// Stores what the programs read.
    pub fn client_of(server: &Server) -> Client {
        let mut client = server.client3();
        let fill = "for i = 1, 40 do
              redis.call('RPUSH', 'list', 'item' .. i)
              redis.call('ZADD', 'ranks', i, 'member' .. i)
              redis.call('XADD', 'stream', i .. '-0', 'field', i)
              redis.call('SET', 'key' .. 2 * i, i)
              for size = i, 12 do
                redis.call('HSET', 'hash' .. size, 'field' .. i * size, i)
                redis.call('SADD', 'set' .. size, i * size)
              end
            end";
        client.eval(fill, "0").succeeds();
        client
    }

    /// With `rounds`, the script also runs the program that many more times, and reports any other result.
    pub fn send(&self, client: &mut Client, rounds: usize) {
        let script = include_str!("run.lua")
            .replace("error('no rounds')", &rounds.to_string())
            .replace("error('no program')", &self.functions);
        let input = (0..self.keys + self.args).map(|number| format!("in{number}").into_bytes());
        client.send([["EVAL", &script, &self.keys.to_string()].into_args(), input.collect()].concat());
    }

    pub fn read_answer(client: &mut Client) -> String {
        client.read().succeeds().text()
    }
}
