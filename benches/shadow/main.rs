//! Measures what a shadow costs the live calls. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use common::generator::{Pace, Until};
use common::support::Server;
use common::template::Order;
use common::{load, table};
use moonwake::rdb::payload::dump_libraries;

const KEYS: u64 = 100_000;
const CASES: [(&str, &str); 3] = [
    (include_str!("../../docs/examples/ratelimit.lua"), "FCALL rl_allow 1 rate:<key> 100 60"),
    (include_str!("../../docs/examples/ratelimit.lua"), "FCALL_RO rl_peek 1 rate:<key>"),
    (include_str!("../../docs/examples/bucket.lua"), "FCALL tb_take 1 bucket:<key> 100 1.5"),
];

/// Measures what a shadow costs the live calls.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench shadow --")]
struct Options {
    /// How long each round lasts
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How many rounds to run without a shadow, and in turn with one
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The shadow's share of the time
    #[arg(long, default_value = "4")]
    percent: String,
    #[arg(long, hide = true)]
    bench: bool,
}

fn measure(options: &Options, library: &str, call: &str) -> Result<Vec<String>> {
    let server = Server::with("--appendonly no");
    let (mut client, candidate) = (server.client(), dump_libraries([format!("{library}-- changed")]));
    client.load(library);
    load::fill(&server, call, KEYS)?;
    let mut calls = load::generator(&server, 50, &[call], KEYS, Order::Sweep)?;
    let mut round = || {
        load::cpu_each(
            &server,
            &mut calls,
            Pace::Pipeline(32),
            Until::Elapsed(Duration::from_secs_f64(options.seconds)),
        )
    };
    let (mut pairs, mut sent, mut compared) = (Vec::new(), 0, 0);
    for _ in 0..options.rounds {
        let (_, without) = round()?;
        client.call_with("FUNCTION SHADOW START", &[&candidate, b"86400000", options.percent.as_bytes()]).is("OK");
        let (outcome, with) = round()?;
        let findings = client.call("FUNCTION SHADOW STOP");
        compared += findings.items().iter().map(|function| function.field("compared").int()).sum::<i64>();
        sent += outcome.operations;
        pairs.push((with / without, without, with));
    }
    let (ratio, without, with) = common::median(pairs, |(ratio, ..)| *ratio);
    let (name, share) = (call.split(' ').nth(1).unwrap_or_default(), compared as f64 * 100.0 / sent as f64);
    Ok(vec![
        name.into(),
        format!("{without:.0}"),
        format!("{with:.0}"),
        format!("{:+.1}%", (ratio - 1.0) * 100.0),
        format!("{share:.1}%"),
    ])
}

fn main() -> Result<()> {
    if common::is_wanted() {
        let options = Options::parse();
        let mut rows = vec![
            ["Function", "CPU ns, no shadow", "CPU ns, shadowed", "Cost", "Calls compared"].map(String::from).into(),
        ];
        for (library, call) in CASES {
            rows.push(measure(&options, library, call)?);
        }
        print!("{}", table::markdown(&rows));
    }
    Ok(())
}
