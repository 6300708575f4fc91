//! The source's settings, as moonwake would take them.

use super::report::CheckReport;
use super::survey::SourceSurvey;
use crate::config::{Config, Effect, Setting};

/// They describe the source's machine or its role, or are secrets, or their default is better here.
const LEFT_BEHIND: &str = "dir pidfile logfile unixsocket unixsocketperm daemonize supervised threads syslog-ident \
    replicaof masteruser masterauth requirepass aclfile replica-announce-ip replica-announce-port cluster-announce-ip \
    cluster-announce-port cluster-announce-tls-port appendonly appendfilename appenddirname repl-diskless-sync-delay \
    tls-replication metrics-port";
/// A target may have others of its own.
const OF_THE_MACHINE: [&str; 4] = ["port", "bind", "tls-", "protected-mode"];
/// Clients would get other answers if the target differed in these.
const VITAL: [&str; 5] =
    ["notify-keyspace-events", "maxmemory-policy", "cluster-enabled", "lua-key-order", "databases"];

/// What moonwake needs in order to behave as the source does. It holds no secrets.
pub fn carry_over(source: &SourceSurvey, report: &mut CheckReport) -> Config {
    let mut config = Config::default();
    let mut set = |setting: &Setting, value: &[u8]| setting.set(&mut config, value);
    for (name, value) in source.settings.iter().flatten() {
        match Setting::named(name.as_bytes()) {
            // A module's.
            None if name.contains('.') || name.starts_with("search-") || name.starts_with("ts-") => {}
            None => report.note("settings", format!("moonwake has no {name}: leave it out")),
            Some(setting) if setting.effect == Effect::Stored || LEFT_BEHIND.split(' ').any(|it| it == name) => {}
            Some(setting) => {
                if let Err(reason) = set(setting, value) {
                    report.problem("settings", format!("{name} is refused: {reason}"));
                }
            }
        }
    }
    // `INFO` tells these even where `CONFIG` is denied.
    let is_cluster = source.info.is_cluster();
    let order = source.info.text("valkey_version").map(|_| "valkey");
    for (name, value) in [
        ("maxmemory", source.info.text("maxmemory")),
        ("maxmemory-policy", source.info.text("maxmemory_policy")),
        ("cluster-enabled", is_cluster.then_some("yes")),
        ("lua-key-order", order),
        ("tls-replication", source.target().uses_tls().then_some("yes")),
    ] {
        if let Some((setting, value)) = Setting::named(name.as_bytes()).zip(value) {
            let _ = set(setting, value.as_bytes());
        }
    }
    let needed = source.info.databases().map(|(db, _)| db as usize + 1).max().unwrap_or(1);
    config.databases = if is_cluster { Config::default().databases } else { config.databases.max(needed) };
    config.repl_backlog_size = config.repl_backlog_size.max(Config::default().repl_backlog_size);
    if order.is_some() {
        let why = "pairs, cjson.encode and cmsgpack.pack give Valkey's order only under lua-key-order valkey";
        report.note("key order", why);
    }
    if source.info.text("aof_enabled") == Some("0") {
        report.note("settings", "moonwake logs every write, and the source does not: for a cache, set appendonly no");
    }
    config
}

/// The settings in which `config` leaves the defaults.
pub fn changed(config: &Config) -> impl Iterator<Item = &'static Setting> {
    config.differences(&Config::default()).into_iter()
}

pub fn compare(wanted: &Config, source: &SourceSurvey, target: &SourceSurvey, report: &mut CheckReport) {
    let default = Config::default();
    for setting in Setting::all().filter(|it| !OF_THE_MACHINE.iter().any(|start| it.name().starts_with(start))) {
        let (name, value) = (setting.name(), setting.value(wanted));
        let Some(live) = target.setting(name).filter(|live| *live != value) else { continue };
        let is_known = source.settings.is_some() || value != setting.value(&default) || name == "lua-key-order";
        let is_enough =
            || str::from_utf8(live).is_ok_and(|it| it.parse().is_ok_and(|it: usize| it >= wanted.databases));
        if !is_known || name == "databases" && (wanted.cluster_enabled || is_enough()) {
            continue;
        }
        let message =
            format!("the target has {name} \"{}\": it needs {}", live.escape_ascii(), wanted.line_for(setting));
        if VITAL.contains(&name) {
            report.problem(if name == "lua-key-order" { "key order" } else { "settings" }, message);
        } else if value != setting.value(&default) {
            report.note("settings", message + " to be like the source");
        }
    }
}
