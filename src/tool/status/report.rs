//! The figures that `status` shows. The fields are those of its JSON.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use serde::Serialize;

use super::errors::{self, LatestError};
use super::problems;
use super::shards::{self, ShardReport};
use super::stuck::Stuck;
use crate::tool::connection::Fields;
use crate::tool::topology::TopologyMember;

#[derive(Serialize)]
pub struct StatusReport {
    pub servers: Vec<ServerReport>,
    /// Empty without a coordinator.
    pub shards: Vec<ShardReport>,
    /// Empty if the topology is healthy.
    pub problems: Vec<String>,
    /// Summed over all servers, busiest first: since the last refresh if there was one, or else since the start.
    pub functions: Vec<FunctionReport>,
    /// Of all servers: crashes first, and then the newest.
    pub latest_errors: Vec<LatestError>,
    #[serde(skip)]
    taken: Instant,
}

#[derive(Serialize)]
pub struct ServerReport {
    pub address: String,
    pub role: &'static str,
    pub follows: Option<String>,
    /// How many links from the top.
    #[serde(skip)]
    pub depth: usize,
    /// Why it could not be asked.
    pub error: Option<String>,
    /// What keeps it from answering.
    pub stuck: Option<Stuck>,
    pub version: Option<String>,
    /// `up`, `syncing` or `down`.
    pub link: Option<&'static str>,
    pub offset: Option<u64>,
    pub lag_bytes: Option<u64>,
    /// Zero when it lacks nothing. Otherwise the longest that it is known to have been behind.
    pub lag_seconds: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub keys: Option<u64>,
    pub ops_per_second: Option<u64>,
    /// The share of the last two seconds for which its executor was busy.
    pub busy: Option<f64>,
    /// Its primary's offsets that it has yet to reach, and when each was seen. The oldest dates its lag.
    #[serde(skip)]
    owed: VecDeque<(Instant, u64)>,
}

/// An hour's refreshes. Later ones are not noted, which can only understate the lag.
const MAX_OWED: usize = 3600;

#[derive(Default, Serialize)]
pub struct FunctionReport {
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    /// The errors that it did not return, but raised.
    pub crashes: u64,
    pub undone: u64,
    pub usec: u64,
    /// Of its latest calls, on the server where it is highest.
    pub p99_usec: u64,
    pub calls_per_second: Option<f64>,
}

impl StatusReport {
    pub fn new(members: &[TopologyMember], previous: Option<&Self>, max_lag: u64) -> Self {
        let mut servers = Vec::new();
        for member in members {
            let address = member.target.to_string();
            let earlier = previous.and_then(|report| report.servers.iter().find(|server| server.address == address));
            servers.push(ServerReport::new(member, member.primary.map(|at| &servers[at]), earlier));
        }
        let shards = shards::of(members);
        let of_servers = members.iter().zip(&servers).flat_map(|(it, server)| problems::of(it, server, max_lag));
        let problems = shards.iter().filter_map(ShardReport::problem).chain(of_servers).collect();
        let (functions, latest_errors) = (functions(members, previous), errors::latest(members));
        Self { servers, shards, problems, functions, latest_errors, taken: Instant::now() }
    }
}

impl ServerReport {
    fn new(member: &TopologyMember, primary: Option<&Self>, earlier: Option<&Self>) -> Self {
        let (info, listed) = (member.info.as_ref().ok(), member.link.as_ref());
        let text = |name| info?.text(name);
        let number = |name| info?.number::<u64>(name);
        let stuck = member.info.is_err().then(|| Stuck::on(&member.target)).flatten();
        let seems_replica = stuck.as_ref().map_or(primary.is_some(), |stuck| stuck.is_replica);
        let is_replica = text("role").map_or(seems_replica, |role| role != "master");
        let link = match (text("master_link_status"), listed.and_then(|link| link.text("state"))) {
            _ if !is_replica => None,
            (_, Some("stalled")) => Some("down"),
            (Some("up"), _) | (None, Some("online")) => Some("up"),
            (_, Some(state)) if state != "online" => Some("syncing"),
            _ if text("master_sync_in_progress") == Some("1") => Some("syncing"),
            _ => Some("down"),
        };
        let offset = number("slave_repl_offset").or(number("master_repl_offset")).or_else(|| listed?.number("offset"));
        let lag_bytes = primary.and_then(|primary| Some(primary.offset?.saturating_sub(offset?)));
        let mut owed = earlier.map(|earlier| earlier.owed.clone()).unwrap_or_default();
        owed.extend(primary.and_then(|primary| primary.offset).map(|offset| (Instant::now(), offset)));
        owed.retain(|(_, due)| lag_bytes > Some(0) && offset < Some(*due));
        owed.truncate(MAX_OWED);
        let watched_lag = owed.front().map(|(seen, _)| seen.elapsed().as_secs());
        let reported_lag = match (link, lag_bytes) {
            (Some("up"), Some(0)) => Some(0),
            (Some("up"), _) => listed.and_then(|link| link.number("lag")),
            _ => number("master_link_down_since_seconds"),
        };
        Self {
            address: member.target.to_string(),
            role: if is_replica { "replica" } else { "primary" },
            follows: primary.map(|primary| primary.address.clone()),
            depth: primary.map_or(0, |primary| primary.depth + 1),
            error: member.info.as_ref().err().map(|error| format!("{error:#}")),
            stuck,
            version: info.and_then(version),
            link,
            offset,
            lag_bytes,
            lag_seconds: reported_lag.max(watched_lag),
            owed,
            memory_bytes: number("used_memory"),
            keys: info
                .map(|info| info.records("db").filter_map(|(_, db)| db.number("keys")).fold(0, u64::saturating_add)),
            ops_per_second: number("instantaneous_ops_per_sec"),
            busy: info.and_then(|info| info.number("executor_busy_ratio")),
        }
    }
}

fn version(info: &Fields) -> Option<String> {
    let named = |name| Some(format!("{name} {}", info.text(&format!("{name}_version"))?));
    ["moonwake", "valkey", "redis"].into_iter().find_map(named)
}

fn functions(members: &[TopologyMember], previous: Option<&StatusReport>) -> Vec<FunctionReport> {
    let mut by_name = BTreeMap::<&str, FunctionReport>::new();
    for (name, figures) in members.iter().flat_map(|member| &member.info).flat_map(|info| info.records("fnstat_")) {
        let function = by_name
            .entry(name)
            .or_insert_with(|| FunctionReport { name: name.to_owned(), ..FunctionReport::default() });
        let figure = |name| figures.number::<u64>(name).unwrap_or(0);
        function.calls = function.calls.saturating_add(figure("calls"));
        function.errors = function.errors.saturating_add(figure("errors"));
        function.crashes = function.crashes.saturating_add(figure("crashes"));
        function.undone = function.undone.saturating_add(figure("undone"));
        function.usec = function.usec.saturating_add(figure("usec"));
        function.p99_usec = function.p99_usec.max(figure("p99_usec"));
    }
    let earlier: BTreeMap<_, _> = previous.iter().flat_map(|report| &report.functions).map(|f| (&f.name, f)).collect();
    let mut functions: Vec<_> = by_name.into_values().filter(|function| function.calls > 0).collect();
    for function in &mut functions {
        let new_calls = function.calls.saturating_sub(earlier.get(&function.name).map_or(0, |then| then.calls));
        function.calls_per_second = previous.map(|report| new_calls as f64 / report.taken.elapsed().as_secs_f64());
    }
    functions.sort_by_key(|function| {
        let recent = function.usec.saturating_sub(earlier.get(&function.name).map_or(0, |then| then.usec));
        std::cmp::Reverse((recent, function.usec, function.calls))
    });
    functions
}
