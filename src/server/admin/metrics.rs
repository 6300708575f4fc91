//! `metrics-port`: the figures of `INFO` for Prometheus, and paths for health checks.
//!
//! It is served by the control thread, which no command or script can hold up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Server;
use super::health::{Obstacle, obstacle_to_reads, obstacle_to_writes};
use super::info::describe;
use crate::engine::Session;
use crate::figures::Report;
use crate::server::net::listeners::pause_after_failure;

const MAX_REQUEST_LEN: usize = 16 * 1024;
const MAX_TIME: Duration = Duration::from_secs(30);
/// For each address. The oldest makes way, so that idle connections cannot shut a health check out.
const MAX_CONNECTIONS: usize = 64;
/// A scrape that has not got the keyspace lock by then goes without the figures that need it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub async fn serve(server: Arc<Server>, listener: TcpListener) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                connections.retain(|connection| !connection.is_finished());
                connections.push_back(tokio::spawn(timeout(MAX_TIME, converse(server.clone(), socket))));
                let surplus = connections.len().saturating_sub(MAX_CONNECTIONS);
                connections.drain(..surplus).for_each(|oldest| oldest.abort());
            }
            Err(error) => pause_after_failure(&error).await,
        }
    }
}

async fn converse(server: Arc<Server>, socket: TcpStream) -> hyper::Result<()> {
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(MAX_REQUEST_LEN);
    http.serve_connection(TokioIo::new(socket), service_fn(|request| answer(&server, request))).await
}

async fn answer(server: &Server, request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
    let verdict = |obstacle: Option<Obstacle>| match obstacle {
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", obstacle.explanation)),
        None => (StatusCode::OK, "OK\n".into()),
    };
    // HAProxy checks with OPTIONS unless it is told otherwise.
    let only_looks = [Method::GET, Method::HEAD, Method::OPTIONS].contains(request.method());
    let (status, body) = match request.uri().path() {
        "/metrics" if only_looks => (StatusCode::OK, scrape(server).await),
        "/livez" if only_looks => verdict(None),
        "/readyz" if only_looks => verdict(obstacle_to_reads(server)),
        "/primary" if only_looks => verdict(obstacle_to_writes(server)),
        _ => (StatusCode::NOT_FOUND, "There is only GET /metrics, /livez, /readyz and /primary.\n".into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8").body(body)
}

async fn scrape(server: &Server) -> String {
    let mut turn = match timeout(LOCK_PATIENCE, server.engine.turn(None)).await {
        Ok(turn) => turn,
        Err(_) => server.engine.stand_by().await,
    };
    let mut report = Report::Metrics(BTreeMap::new());
    describe(server, &turn.transaction(&mut Session::default(), None), |_| true, &mut report);
    drop(turn);
    report.into_text()
}
