//! The server's CPU per operation at a small size and at a large one.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::Options;
use crate::common::generator::{Pace, Until};
use crate::common::load::{cpu_each, fill, generator};
use crate::common::support::Server;
use crate::common::table::{Rows, heading, whole};
use crate::common::template::Order;

/// One thing that grows. In its commands, `<size>` stands for the size.
#[derive(Clone, Copy)]
struct Dimension<'r> {
    name: &'static str,
    sizes: [u64; 2],
    /// From the size: the range of `<key>`, the connections and the pipeline.
    shape: fn(u64) -> (u64, usize, u64),
    /// Each is sent for every `<key>`.
    setup: &'static [&'static str],
    rows: &'r [(&'r str, &'r [&'r str])],
}

const LOAD_LIBRARY: &str = r##"FUNCTION LOAD REPLACE "#!lua name=lib<key>\n redis.register_function('count<key>',
    function(keys) return redis.call('INCRBY', keys[1], <seq> % 7) end)""##;

const DIMENSIONS: [Dimension; 5] = [
    Dimension {
        name: "keys",
        sizes: [100_000, 10_000_000],
        shape: |size| (size, 50, 32),
        setup: &["SET key:<key> <text:24>"],
        rows: &[
            ("GET", &["GET key:<key>"]),
            ("SET", &["SET key:<key> <text:24>"]),
            ("EVAL of a GET", &[r#"EVAL "return redis.call('GET', KEYS[1])" 1 key:<key>"#]),
        ],
    },
    Dimension {
        name: "value-bytes",
        sizes: [1_000, 1_000_000],
        shape: |_| (200, 50, 1),
        setup: &["SET key:<key> <text:<size>>"],
        rows: &[
            ("GET", &["GET key:<key>"]),
            ("SET", &["SET key:<key> <text:<size>>"]),
            ("EVAL of a GET", &[r#"EVAL "return #redis.call('GET', KEYS[1])" 1 key:<key>"#]),
            ("EVAL of a SETRANGE", &[r#"EVAL "return redis.call('SETRANGE', KEYS[1], 500, 'x')" 1 key:<key>"#]),
            ("RENAME, and back", &["MULTI", "RENAME key:<key> other", "RENAME other key:<key>", "EXEC"]),
        ],
    },
    Dimension {
        name: "members",
        sizes: [1_000, 1_000_000],
        shape: |size| (size, 50, 32),
        setup: &[
            "HSET hash field:<key> <rand>",
            "SADD set member:<key>",
            "ZADD sorted <rand> member:<key>",
            "RPUSH list item:<key>",
            "XADD stream <seq>-0 field <rand>",
        ],
        rows: &[
            ("HSET", &["HSET hash field:<key> <rand>"]),
            ("SREM, SADD", &["SREM set member:<key>", "SADD set member:<key>"]),
            ("ZADD", &["ZADD sorted <rand> member:<key>"]),
            ("ZRANK", &["ZRANK sorted member:<key>"]),
            (
                "EVAL of a ZADD",
                &[r#"EVAL "return redis.call('ZADD', KEYS[1], unpack(ARGV))" 1 sorted <rand> member:<key>"#],
            ),
            ("LINDEX", &["LINDEX list <key>"]),
            ("RPUSH, LPOP", &["RPUSH list item:<key>", "LPOP list"]),
            ("XRANGE of 5", &["XRANGE stream <key> + COUNT 5"]),
            ("XADD, capped", &["XADD stream MAXLEN ~ <size> * field <rand>"]),
        ],
    },
    Dimension {
        name: "libraries",
        sizes: [1, 1_000],
        shape: |size| (size, 50, 32),
        setup: &[LOAD_LIBRARY],
        rows: &[
            ("FCALL", &["FCALL count<key> 1 counter"]),
            ("FUNCTION LOAD, FCALL", &[LOAD_LIBRARY, "FCALL count<key> 1 counter"]),
        ],
    },
    Dimension {
        name: "connections",
        sizes: [50, 5_000],
        shape: |size| (100_000, size as usize, 1),
        setup: &["SET key:<key> <text:24>"],
        rows: &[("GET", &["GET key:<key>"]), ("SET", &["SET key:<key> <text:24>"])],
    },
];

/// Its rows are the lines of `commands.txt`. They are many, so each gets a small share of the time.
const COMMANDS: Dimension = Dimension {
    name: "commands",
    sizes: [200, 200_000],
    shape: |size| (size, 1, 16),
    setup: &[
        "SETRANGE text <key>0 x",
        "SET key:<key> 1",
        "HSET hash field:<key> <rand>",
        "HSETEX timed EX 9<rand> FIELDS 1 field:<key> 1",
        "RPUSH list item:<key>",
        "SADD set member:<key>",
        "SADD few member:1 member:2 other",
        "ZADD sorted <rand> member:<key>",
        "ZADD words 0 word:<key>",
        "GEOADD places 13.<rand> 52.<rand> place:<key>",
        "PFADD seen visitor:<key>",
        "XADD stream <seq> field <rand>",
        r#"EVAL "redis.pcall('XGROUP', 'CREATE', KEYS[1], 'workers', 0)" 1 stream"#,
        "XREADGROUP GROUP workers first COUNT 1 STREAMS stream >",
    ],
    rows: &[],
};
const COMMAND_SHARE: f64 = 0.04;

pub fn measure(options: &Options, cores: &[usize]) -> Result<Rows> {
    let mut rows = heading(&["From small to large", "Operation", "Server", "Small, CPU ns", "Large", "Growth"]);
    let lines = include_str!("commands.txt").lines().filter(|line| !line.starts_with('#'));
    let operations: Vec<_> = lines.map(|line| (line, Vec::from_iter(line.split("; ")))).collect();
    let commands: Vec<_> = operations.iter().map(|(line, commands)| (*line, &commands[..])).collect();
    let all = DIMENSIONS.map(|dimension| (dimension, 1.0)).into_iter();
    let all = all.chain([(Dimension { rows: &commands, ..COMMANDS }, COMMAND_SHARE)]);
    for (dimension, share) in all.filter(|(dimension, _)| options.wants(&format!("cost/{}", dimension.name))) {
        let [small, large] = dimension.sizes;
        let sizes = [small, options.scaled(large).max(small)];
        let title = format!("{}: {} to {}", dimension.name, whole(sizes[0] as f64), whole(sizes[1] as f64));
        let mut costs = Vec::new();
        for &contender in &options.field.servers {
            let builder = options.field.without_compaction(contender, &cores[..1]);
            let [small, large] =
                sizes.map(|size| dimension.costs(&builder.clone().start(), size, options.seconds * share));
            costs.push((contender, small?, large?));
        }
        for (row, (name, _)) in dimension.rows.iter().enumerate() {
            rows.extend(costs.iter().map(|(contender, small, large)| {
                let (small, large) = (small[row], large[row]);
                let growth = format!("{:.1}x", large / small);
                vec![title.clone(), name.to_string(), contender.name().into(), whole(small), whole(large), growth]
            }));
        }
    }
    Ok(rows)
}

impl Dimension<'_> {
    /// Nanoseconds for an operation of each row.
    fn costs(&self, server: &Server, size: u64, seconds: f64) -> Result<Vec<f64>> {
        let (keys, connections, depth) = (self.shape)(size);
        let sized = |line: &&str| line.replace("<size>", &size.to_string());
        self.setup.iter().try_for_each(|line| fill(server, &sized(line), keys))?;
        let cost = |lines: &[&str]| {
            let lines: Vec<_> = lines.iter().map(sized).collect();
            let mut load = generator(server, connections, &lines, keys, Order::Random)?;
            let (pace, time) = (Pace::Pipeline(depth), Duration::from_secs_f64(seconds));
            load.run(pace, Until::Elapsed(time / 5))?;
            cpu_each(server, &mut load, pace, Until::Elapsed(time))
        };
        self.rows.iter().map(|(name, lines)| Ok(cost(lines).context(name.to_string())?.1)).collect()
    }
}
