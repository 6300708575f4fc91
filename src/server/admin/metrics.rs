//! `metrics-port`: the numbers of `INFO`, over HTTP in Prometheus's text format.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::{Report, Server};
use crate::engine::Session;

const MAX_REQUEST_LEN: u64 = 16 * 1024;
const MAX_TIME: Duration = Duration::from_secs(30);
static SCRAPERS: Semaphore = Semaphore::const_new(16);

/// Lines that hold several figures: how the name starts, what its metrics are called, and the label for the rest.
const TABLES: &[(&str, &str, &str)] = &[
    ("cmdstat_", "command", "command"),
    ("fnstat_", "function", "function"),
    ("errorstat_", "error", "code"),
    ("db", "db", "db"),
    ("slave", "replica", "index"),
];

/// Fields, and figures within those lines, that only ever grow.
const COUNTERS: &[&str] = &[
    "acl_access_denied_",
    "calls",
    "errors",
    "evicted_",
    "expired_",
    "failed_calls",
    "keyspace_",
    "rejected_",
    "sync_",
    "total_commands",
    "total_connections",
    "total_error",
    "total_net",
    "undone",
    "used_cpu_",
    "usec",
];

/// Answers one request.
pub async fn serve_metrics(server: Arc<Server>, socket: TcpStream) -> io::Result<()> {
    let _seat = SCRAPERS.try_acquire().map_err(io::Error::other)?;
    tokio::time::timeout(MAX_TIME, answer(&server, socket)).await?
}

async fn answer(server: &Server, mut socket: TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_LEN)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).collect::<Vec<_>>()[..] {
        ["GET", "/metrics", ..] => {
            let (mut turn, mut session) = (server.engine.turn(None).await, Session::default());
            let report = Report::new(server, &turn.transaction(&mut session, None), |_| true);
            drop(turn);
            ("200 OK", render(&report.text))
        }
        _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    let head =
        format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close", body.len());
    socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes()).await?;
    socket.shutdown().await
}

/// Each metric's lines, which must stand together.
#[derive(Default)]
struct Metrics(BTreeMap<String, String>);

fn render(info: &str) -> String {
    let mut metrics = Metrics::default();
    for (name, value) in info.lines().filter_map(|line| line.split_once(':')) {
        match TABLES.iter().find(|(start, ..)| name.starts_with(start) && value.contains('=')) {
            None => metrics.add("", name, "", value),
            Some((start, table, label)) => {
                let figures = value.split(',').filter_map(|figure| figure.split_once('='));
                let is_address = |(figure, _): &(&str, &str)| matches!(*figure, "ip" | "port");
                let (address, figures) = figures.partition::<Vec<_>, _>(is_address);
                let labels = [(*label, &name[start.len()..])].into_iter().chain(address);
                let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
                let labels: Vec<_> = labels.map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
                for (figure, value) in figures {
                    metrics.add(&format!("{table}_"), figure, &format!("{{{}}}", labels.join(",")), value);
                }
            }
        }
    }
    metrics.0.into_values().collect()
}

impl Metrics {
    fn add(&mut self, table: &str, field: &str, labels: &str, text: &str) {
        let flag = |is_set: bool| Some(f64::from(u8::from(is_set)));
        // Prometheus wants base units, and works out rates and means by itself.
        let (name, value) = match (field, text.parse::<f64>().ok()) {
            ("role", _) => ("is_replica".into(), flag(text == "slave")),
            ("state", _) => ("online".into(), flag(text == "online")),
            ("master_link_status", _) => ("master_link_up".into(), flag(text == "up")),
            ("count", number) => ("replies_by_code".into(), number),
            _ if field.ends_with("_status") => (field.replace("_status", "_ok"), flag(text == "ok")),
            _ if ["_id", "replid", "_per_", "kbps", "_days", "arch_bits", "_host"]
                .iter()
                .any(|it| field.contains(it)) =>
            {
                return;
            }
            ("used_memory_vm_total", _) => return,
            ("avg_ttl", number) => ("avg_ttl_seconds".into(), number.map(|millis| millis / 1e3)),
            (_, number) if field.ends_with("usec") => (field.replace("usec", "seconds"), number.map(|it| it / 1e6)),
            (_, number) if field.ends_with("_ms") => (field.replace("_ms", "_seconds"), number.map(|it| it / 1e3)),
            (_, number) if field.ends_with("_sec") => (format!("{field}onds"), number),
            (_, number) => (field.to_owned(), number),
        };
        let Some(value) = value else { return };
        let (name, kind) = match field == "count" || COUNTERS.iter().any(|start| field.starts_with(start)) {
            true => (format!("moonwake_{table}{}_total", name.trim_start_matches("total_")), "counter"),
            false => (format!("moonwake_{table}{name}"), "gauge"),
        };
        let heading = || format!("# HELP {name} The {table}{field} figure of INFO.\n# TYPE {name} {kind}\n");
        *self.0.entry(name.clone()).or_insert_with(heading) += &format!("{name}{labels} {value}\n");
    }
}
