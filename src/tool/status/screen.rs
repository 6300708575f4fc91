//! A [`StatusReport`] as two tables that fit 80 columns, with the problems and the latest errors.

use anstyle::Style;

use super::errors::LatestError;
use super::report::{FunctionReport, ServerReport, StatusReport};
use crate::engine::unix_millis;
use crate::tool::functions::errors::without_places;
use crate::tool::output::{BAD, Cell, GOOD, NOTICE, STRONG, count, plain, printable, table};

const BUSIEST: usize = 8;
const LATEST: usize = 5;
const FRAMES: usize = 3;

pub fn render(report: &StatusReport) -> String {
    let heading = ["SERVER", "ROLE", "LINK", "LAG", "MEMORY", "KEYS", "OPS/S", "BUSY"];
    let mut lines = table(&heading, 3, report.servers.iter().map(server_row));
    lines.extend(report.shards.iter().map(ToString::to_string));
    lines.extend(report.problems.iter().map(|problem| format!("{BAD}{problem}{BAD:#}")));
    lines.push(String::new());
    let is_ours =
        |server: &ServerReport| server.version.as_ref().is_some_and(|version| version.starts_with("moonwake"));
    let all_answered = report.servers.iter().all(|server| server.error.is_none());
    if !report.functions.is_empty() {
        let heading = ["BUSIEST FUNCTIONS", "CALLS", "CALLS/S", "ERRORS", "CRASHES", "UNDONE", "MEAN", "P99"];
        lines.extend(table(&heading, 1, report.functions.iter().take(BUSIEST).map(function_row)));
    } else if all_answered && report.servers.iter().any(is_ours) {
        lines.push("No function has been called yet.".into());
    } else if all_answered {
        lines.push("These servers keep no figures for each function.".into());
    }
    if !report.latest_errors.is_empty() {
        lines.push(format!("\n{STRONG}LATEST ERRORS{STRONG:#}"));
        lines.extend(report.latest_errors.iter().take(LATEST).flat_map(error_lines));
    }
    lines.join("\n")
}

fn error_lines(error: &LatestError) -> impl Iterator<Item = String> {
    let (verb, style) = if error.crashed { ("crashed", BAD) } else { ("returned", NOTICE) };
    let age = match unix_millis().saturating_sub(error.unix_ms) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    };
    let (name, times) = (printable(&error.function), count(error.count as usize, "time", "times"));
    let text = if error.traceback.is_empty() { error.error.clone() } else { without_places(&error.error) };
    let heading = format!("{name} {style}{verb}{style:#} {times}, last {age} ago: {}", printable(&text));
    [heading].into_iter().chain(error.traceback.iter().take(FRAMES).map(|frame| format!("  {frame}")))
}

fn server_row(server: &ServerReport) -> Vec<Cell> {
    let link = match server.link {
        _ if server.stuck.is_some() => ("stuck".into(), BAD),
        _ if server.error.is_some() => ("no answer".into(), BAD),
        Some(state @ "up") => (state.into(), GOOD),
        Some(state @ "syncing") => (state.into(), NOTICE),
        Some(state) => (state.into(), BAD),
        None => plain(None),
    };
    let lag: Vec<_> =
        server.lag_bytes.map(bytes).into_iter().chain(server.lag_seconds.map(|s| format!("{s} s"))).collect();
    vec![
        plain(Some("  ".repeat(server.depth) + &server.address)),
        plain(Some(server.role.into())),
        link,
        plain((!lag.is_empty()).then(|| lag.join(", "))),
        plain(server.memory_bytes.map(bytes)),
        plain(server.keys.map(|keys| keys.to_string())),
        plain(server.ops_per_second.map(|rate| rate.to_string())),
        plain(server.busy.map(|share| format!("{:.0}%", 100.0 * share))),
    ]
}

fn function_row(function: &FunctionReport) -> Vec<Cell> {
    let unwelcome = |count: u64| (count.to_string(), if count > 0 { NOTICE } else { Style::new() });
    vec![
        plain(Some(printable(&function.name))),
        plain(Some(function.calls.to_string())),
        plain(function.calls_per_second.map(|rate| format!("{rate:.0}"))),
        unwelcome(function.errors),
        (function.crashes.to_string(), if function.crashes > 0 { BAD } else { Style::new() }),
        unwelcome(function.undone),
        plain(Some(format!("{:.1} µs", function.usec as f64 / function.calls as f64))),
        plain(Some(format!("{} µs", function.p99_usec))),
    ]
}

fn bytes(count: u64) -> String {
    match count.max(1).ilog2() / 10 {
        0 => format!("{count} B"),
        power => format!("{:.1} {}iB", count as f64 / 1024f64.powi(power as i32), &" KMGTPE"[power as usize..][..1]),
    }
}
