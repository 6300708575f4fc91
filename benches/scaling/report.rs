//! The measured table and, apart from it, the projection.

use crate::common::table::{markdown, whole};
use crate::measure::Point;

const PROJECTED_REPLICAS: [f64; 4] = [1.0, 4.0, 8.0, 16.0];

const MODEL: &str = "\
These figures were not measured. The model gives each replica one core of its own and the same writes, and assumes \
that neither the network nor the clients limit it. Reads/s are then the replicas times the reads per CPU-second \
measured with one replica and one thread, which already pay for applying the writes.";

pub fn tables(conditions: &str, points: &[Point]) -> String {
    let heading = [
        "Server",
        "Threads",
        "Replicas",
        "Writes",
        "Reads/s",
        "Reads per CPU-s",
        "p50 / p99 / p99.9 µs",
        "Lag p50 / max µs",
        "Primary ns per write",
        "Of that, per replica",
    ];
    let measured: Vec<_> = [heading.map(String::from).into()].into_iter().chain(points.iter().map(measured)).collect();
    let mut text =
        format!("### Measured\n\n{conditions} Rows marked * had more threads than cores.\n\n{}", markdown(&measured));

    let bases = points.iter().filter(|point| point.replicas == 1 && point.threads == 1);
    let heading =
        ["Server".into(), "Writes".into()].into_iter().chain(PROJECTED_REPLICAS.map(|n| format!("Reads/s with {n}")));
    let projected: Vec<_> = [heading.collect()].into_iter().chain(bases.map(projected)).collect();
    if projected.len() > 1 {
        text += &format!("\n### Projected\n\n{MODEL}\n\n{}", markdown(&projected));
    }
    text
}

fn measured(point: &Point) -> Vec<String> {
    vec![
        point.server.name().into(),
        point.threads.to_string(),
        format!("{}{}", point.replicas, if point.shares_cores { "*" } else { "" }),
        format!("{}%", point.write_percent),
        whole(point.reads_per_second),
        whole(point.reads_per_cpu_second),
        point.latency_micros.map(whole).join(" / "),
        point.lag_micros.map_or("-".into(), |lags| lags.map(whole).join(" / ")),
        whole(point.primary_nanos_per_write),
        point.primary_nanos_per_write_and_replica.map_or("-".into(), |nanos| format!("{nanos:.0}")),
    ]
}

fn projected(base: &Point) -> Vec<String> {
    let rates = PROJECTED_REPLICAS.map(|replicas| whole(replicas * base.reads_per_cpu_second));
    [base.server.name().into(), format!("{}%", base.write_percent)].into_iter().chain(rates).collect()
}
