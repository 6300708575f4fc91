//! The alert rules and the dashboard, on a real Prometheus that scrapes real servers.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{EtcdCluster, Http, Pair, Ran, Server, Workspace, fill_with_every_type, wait_for, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/service/alerts.yml");

const LIBRARY: &str = "#!lua name=lib
redis.register_function('fine', function() return redis.call('GET', 'medium') end)
redis.register_function('broken', function() error('broken') end)
redis.register_function('spin', function() while true do end end)";

fn promtool(args: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.args(args);
    command
}

/// It evaluates the alert rules, and is killed when dropped.
struct Prometheus {
    process: Child,
    http: Http,
    _home: TempDir,
}

impl Prometheus {
    fn scraping(servers: &[Http]) -> Self {
        let (home, http) = (tempfile::tempdir().unwrap(), Http::reserve());
        let address = |http: &Http| format!("127.0.0.1:{}", http.0.number);
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [ALERTS],
            "scrape_configs": [
                {"job_name": "moonwake", "static_configs": [{"targets": Vec::from_iter(servers.iter().map(address))}]},
            ],
        });
        std::fs::write(home.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        command.args(["--web.listen-address", &address(&http)]).current_dir(&home).stdin(Stdio::null());
        let prometheus = Self { process: command.spawn().unwrap(), http, _home: home };
        wait_until("Prometheus is ready", || prometheus.http.request("GET", "/-/ready").0 == 200);
        prometheus
    }

    /// Whether a query gives at least one number.
    fn finds(&self, query: &str) -> bool {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer: Value = serde_json::from_str(&self.http.get(&format!("/api/v1/query?query={encoded}"))).unwrap();
        answer["data"]["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// With Grafana's variables filled in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(include_str!("../../docs/service/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let queries = targets.flatten().map(|target| target["expr"].as_str().unwrap());
    let choices = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let (metric, label) = choices.trim_start_matches("label_values(").trim_end_matches(')').split_once(", ").unwrap();
    let queries = queries.map(|query| query.replace("$instance", ".+").replace("$__rate_interval", "1m"));
    queries.chain([format!(r#"{metric}{{{label}!=""}}"#)]).collect()
}

#[test]
fn each_alert_fires_when_it_should() {
    Ran::of(&mut promtool(&["check", "rules", ALERTS])).exits(0);
    Ran::of(&mut promtool(&["test", "rules", "tests/peers/alerts.yml"])).exits(0);
    let (rules, tests) = (std::fs::read_to_string(ALERTS).unwrap(), include_str!("alerts.yml"));
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_its_metrics() {
    let ports = [(); 4].map(|()| Http::reserve());
    let builder = |at: usize| ports[at].as_metrics_port(Server::builder()).args("--maxmemory 1gb");
    let (pair, stuck) = (Pair::of(builder(0), builder(1)), builder(2).args("--busy-reply-threshold 20").start());
    let etcd = EtcdCluster::start(1);
    let _coordinated = builder(3).args(&format!("--coordinator {}", etcd.url("test"))).start();
    let (mut client, mut caller) = (pair.primary.client(), stuck.client());
    fill_with_every_type(&mut client);
    client.load(LIBRARY);
    caller.load(LIBRARY);
    caller.send("FCALL spin 0");

    let prometheus = Prometheus::scraping(&ports);
    let rules = std::fs::read_to_string(ALERTS).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let mut queries: BTreeSet<_> = words.filter(|word| word.starts_with("moonwake_")).map(String::from).collect();
    queries.extend(dashboard_queries());
    queries.insert(r#"ALERTS{alertname="MoonwakeFunctionStuck", function="spin", alertstate="firing"}"#.into());
    assert!(queries.len() > 50);
    for query in queries {
        wait_until(&format!("Prometheus has something for {query}"), || {
            client.pipeline(["FCALL fine 0", "FCALL broken 0"]);
            prometheus.finds(&query)
        });
    }

    let work = Workspace::new();
    for http in &ports {
        work.write("metrics", http.get("/metrics"));
        Ran::of(promtool(&["check", "metrics"]).stdin(File::open(work.path("metrics")).unwrap())).exits(0);
    }
}

#[test]
fn a_load_balancer_follows_a_failover() {
    let (etcd, ports) = (EtcdCluster::start(1), [(); 2].map(|()| Http::reserve()));
    let node = Server::builder().args(&format!("--coordinator {}", etcd.url("test")));
    let nodes = ports.each_ref().map(|http| http.as_metrics_port(node.clone()).start());
    let succeeds = |at: usize, path| ports[at].request("GET", path).0 == 200;
    let old = wait_for("one is the primary", || (0..2).find(|at| succeeds(*at, "/primary")));
    let new = 1 - old;
    wait_until("the other is in sync", || ports[new].metric("moonwake_shard_in_sync_members") == Some(2.0));
    wait_until("it is a ready replica", || succeeds(new, "/readyz") && !succeeds(new, "/primary"));

    nodes[old].pause();
    wait_until("it has taken over", || succeeds(new, "/primary"));
    nodes[old].resume();
    assert!(!succeeds(old, "/primary"), "a deposed primary asks for writes");
}
