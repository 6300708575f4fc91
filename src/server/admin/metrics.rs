//! `metrics-port`: the numbers of `INFO`, over HTTP in Prometheus's text format.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::Server;
use super::info::describe;
use crate::engine::Session;
use crate::figures::Report;

const MAX_REQUEST_LEN: u64 = 16 * 1024;
const MAX_TIME: Duration = Duration::from_secs(30);
static SCRAPERS: Semaphore = Semaphore::const_new(16);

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
            let mut report = Report::Metrics(BTreeMap::new());
            describe(server, &turn.transaction(&mut session, None), |_| true, &mut report);
            drop(turn);
            ("200 OK", report.into_text())
        }
        _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    let head =
        format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close", body.len());
    socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes()).await?;
    socket.shutdown().await
}
