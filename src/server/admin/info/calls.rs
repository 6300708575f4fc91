//! The sections of `INFO` with a line for each command, function or error code.

use std::collections::BTreeMap;
use std::time::Duration;

use super::MICROS;
use crate::engine::{CommandStats, Transaction};
use crate::figures::{Counter, Figure, FigureRows, Report};
use crate::scripting::{ProgramKind, Summary};
use crate::server::Server;

const COMMANDS: FigureRows = FigureRows { field: "cmdstat_", metric: "command_", label: "command" };
const FUNCTIONS: FigureRows = FigureRows { field: "fnstat_", metric: "function_", label: "function" };

fn total(tx: &Transaction, id: usize, counter: fn(&CommandStats) -> &Counter) -> u64 {
    tx.engine.stats().map(|stats| counter(&stats.commands[id]).get()).sum()
}

pub fn commands(_: &Server, tx: &Transaction, report: &mut Report) {
    for id in tx.engine.commands_in_use() {
        let (calls, micros) = (total(tx, id, |it| &it.calls), total(tx, id, |it| &it.nanos) / 1000);
        let figures = [
            ("calls", Figure::counter(calls)),
            ("usec", Figure::counter(Figure::time(micros, MICROS, "seconds"))),
            ("usec_per_call", Figure::no_metric(Figure::decimal(micros as f64 / calls.max(1) as f64, 2))),
            ("rejected_calls", Figure::counter(total(tx, id, |it| &it.rejected))),
            ("failed_calls", Figure::counter(total(tx, id, |it| &it.failed))),
        ];
        report.row(&COMMANDS, tx.engine.table.entries()[id].spec.name, &figures);
    }
}

/// Percentiles for `INFO`, and histograms for Prometheus.
pub fn latencies(_: &Server, tx: &Transaction, report: &mut Report) {
    let percents = &tx.config().latency_tracking_info_percentiles;
    let names: Vec<_> = percents.iter().map(|percent| format!("p{percent}")).collect();
    for id in tx.engine.commands_in_use() {
        let (name, Some(times)) = (tx.engine.table.entries()[id].spec.name, tx.engine.times_of(id)) else { continue };
        if report.takes_histograms() {
            report.histogram(&COMMANDS, name, &times, Duration::from_nanos(total(tx, id, |it| &it.nanos)));
        } else if !percents.is_empty() {
            let micros = |percent: &f64| Figure::decimal(times.percentile(*percent).as_secs_f64() * 1e6, 3);
            let figures: Vec<_> = names.iter().map(String::as_str).zip(percents.iter().map(micros)).collect();
            report.row(&FigureRows { field: "latency_percentiles_usec_", ..COMMANDS }, name, &figures);
        }
    }
}

pub fn functions(_: &Server, tx: &Transaction, report: &mut Report) {
    for program in tx.state().into_iter().flat_map(|state| state.catalogue.programs()) {
        let Summary { calls, errors, crashes, undone, total, p50, p99 } = program.statistics.summary();
        let micros = |time: Duration, metric| Figure::time(time.as_nanos().div_ceil(1000), MICROS, metric);
        if calls > 0 || program.kind == ProgramKind::Function {
            let figures = [
                ("calls", Figure::counter(calls)),
                ("errors", Figure::counter(errors)),
                ("undone", Figure::counter(undone)),
                ("usec", Figure::counter(micros(total, "seconds"))),
                ("p50_usec", micros(p50, "p50_seconds")),
                ("p99_usec", micros(p99, "p99_seconds")),
                ("crashes", Figure::counter(crashes)),
                ("by_library", u64::from(program.statistics.is_called_by_library()).into()),
            ];
            report.row(&FUNCTIONS, &program.name, &figures);
            if report.takes_histograms() {
                report.histogram(&FUNCTIONS, &program.name, &program.statistics.times(), total);
            }
        }
    }
    if let Some((name, time)) = tx.engine.scripts.watchdog.longest_running() {
        let seconds = [("seconds", Figure::decimal(time.as_secs_f64(), 3))];
        report.row(&FigureRows { field: "running_", metric: "function_running_", ..FUNCTIONS }, name, &seconds);
    }
}

pub fn errors(_: &Server, tx: &Transaction, report: &mut Report) {
    let mut totals = BTreeMap::<_, u64>::new();
    for stats in tx.engine.stats() {
        for (code, count) in stats.errors_by_code.lock().iter() {
            let code = str::from_utf8(code).map_or_else(|_| code.escape_ascii().to_string(), String::from);
            *totals.entry(FigureRows::name(&code)).or_default() += count;
        }
    }
    for (code, count) in totals {
        let count = Figure::counter(count).named("replies_by_code");
        report.row(&FigureRows { field: "errorstat_", metric: "error_", label: "code" }, code, &[("count", count)]);
    }
}
