//! The ways in which keys come to hold their items.

use anyhow::Result;
use clap::ValueEnum;

use crate::common::generator::{Generator, Pace, Until};
use crate::common::support::Server;
use crate::common::template::{FIRST_TIME, Operations, Order, TIME_STEP};
use crate::shapes::Shape;

const ITEMS_IN_COMMAND: u64 = 1000;
const ITEMS_IN_SCRIPT: u64 = 20_000;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Fill {
    Single,
    Spread,
    Bulk,
    Script,
}

/// `keys` keys of one shape, each with `size` items.
#[derive(Clone, Copy)]
pub struct Dataset {
    pub shape: &'static Shape,
    pub size: u64,
    pub keys: u64,
}

impl Dataset {
    pub fn fill(self, server: &Server, way: Fill) -> Result<()> {
        let (shape, keys, size) = (self.shape, self.keys, self.size);
        let line = format!("{} {}", shape.start, shape.item);
        // With one seed, each bulk command would draw the members that the last one added.
        let mut seed = 0;
        let mut send = |line: &str, keys: u64, members: u64, depth: u64| -> Result<()> {
            seed += 1;
            let operations = Operations::new(&[spelled_out(line)], "", keys, members, Order::Sweep)?.with_seed(seed);
            let mut generator = Generator::connect(&[server.port()], 1, operations)?;
            generator.run(Pace::Pipeline(depth), Until::Sent(keys * members)).map(drop)
        };
        match way {
            Fill::Script => return self.fill_by_script(server, &line),
            Fill::Spread => {
                let swapped = line.replace("<key>", "<was>").replace("<member>", "<key>").replace("<was>", "<member>");
                send(&swapped, size, keys, 200)?;
            }
            Fill::Bulk if shape.is_variadic => {
                for first in (0..size).step_by(ITEMS_IN_COMMAND as usize) {
                    let members = first..size.min(first + ITEMS_IN_COMMAND);
                    let item = |member: u64| {
                        let time = FIRST_TIME + member * TIME_STEP;
                        shape.item.replace("<member>", &member.to_string()).replace("<time>", &time.to_string())
                    };
                    let line = format!("{} {}", shape.start, Vec::from_iter(members.map(item)).join(" "));
                    send(&line, keys, 1, 200u64.div_ceil(size))?;
                }
            }
            Fill::Single | Fill::Bulk => send(&line, keys, size, 200)?,
        }
        shape.finish.iter().try_for_each(|line| send(line, keys, 1, 200u64.div_ceil(size)))
    }

    fn fill_by_script(self, server: &Server, line: &str) -> Result<()> {
        let script = format!(
            "math.randomseed(ARGV[1] + 1) local draw = (function() {} end)()
             for key = tonumber(ARGV[1]), tonumber(ARGV[2]) do for member = 0, {} do {} end {} end",
            include_str!("draw.lua"),
            self.size - 1,
            self.lua_call(line),
            String::from_iter(self.shape.finish.iter().map(|line| self.lua_call(line))),
        );
        let (mut client, step) = (server.client(), ITEMS_IN_SCRIPT.div_ceil(self.size));
        for first in (0..self.keys).step_by(step as usize) {
            let last = self.keys.min(first + step) - 1;
            client.call(["EVAL", &script, "0", &first.to_string(), &last.to_string()]).succeeds();
        }
        Ok(())
    }

    fn lua_call(self, line: &str) -> String {
        let expression = |placeholder: &str| match placeholder.split_once(':') {
            Some((kind, length)) => format!("draw.{kind}({length})"),
            None if placeholder == "rand" => "math.random(0, 999999)".into(),
            None if placeholder == "time" => format!("({FIRST_TIME} + (key * {} + member) * {TIME_STEP})", self.size),
            None => placeholder.into(),
        };
        let piece = |piece: &str| match piece.split_once('>').filter(|(name, _)| !name.contains(' ')) {
            Some((name, rest)) => format!("' .. {} .. '{}", expression(name), rest.replace(' ', "', '")),
            None => piece.replace(' ', "', '"),
        };
        format!("redis.call('{}') ", String::from_iter(spelled_out(line.trim()).split('<').map(piece)))
    }
}

fn spelled_out(line: &str) -> String {
    line.replace("<uuid>", "<hex:8>-<hex:4>-<hex:4>-<hex:4>-<hex:12>")
}
