//! `INFO`, in the fields that Redis's clients and exporters read, and `MEMORY STATS`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;
use super::sampling::commands_processed;
use crate::engine::{CommandStats, Counter, State, Stats, Subscription, upkeep};
use crate::protocol::REDIS_VERSION;
use crate::scripting::{ProgramKind, Summary};
use crate::store::reclaim;

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Server,
    commands: &[
        open("info", info).flags(Flags::DANGEROUS).help("[section ...]", "Reports on the server."),
        open("memory|stats", memory_stats).arity(Exactly(2)).help("", "Says where the memory goes."),
        open("memory|purge", memory_purge)
            .arity(Exactly(2))
            .help("", "Gives free memory back to the system now, and starts to defragment the rest."),
        restricted("module|list", list_modules)
            .arity(Exactly(2))
            .help("", "Returns an empty list, for tools that ask."),
    ],
};

/// Adds to a section. While a script is busy there is no access to the data, and it leaves out what needs that.
type Part = fn(&Server, &Transaction, &mut Report);

const SECTIONS: &[(&str, &[Part])] = &[
    ("Server", &[identity]),
    ("Clients", &[clients]),
    ("Memory", &[memory]),
    ("Persistence", &[crate::server::persistence::info]),
    ("Stats", &[stats]),
    ("Replication", &[replication]),
    ("CPU", &[cpu]),
    ("Modules", &[]),
    ("Commandstats", &[command_stats]),
    ("Functionstats", &[function_stats]),
    ("Errorstats", &[error_stats]),
    ("Cluster", &[|_, tx, report| report.field("cluster_enabled", u8::from(tx.config().cluster_enabled))]),
    ("Keyspace", &[keyspace]),
];

/// Long sections, given only when named or with `all`.
const NOT_BY_DEFAULT: [&str; 2] = ["Commandstats", "Functionstats"];

#[derive(Default)]
pub struct Report {
    pub text: String,
}

impl Report {
    pub fn new(server: &Server, tx: &Transaction, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut report = Self::default();
        tx.settle_stats();
        for (title, parts) in SECTIONS.iter().filter(|(title, _)| is_wanted(title)) {
            report.text += &format!("{}# {title}\r\n", if report.text.is_empty() { "" } else { "\r\n" });
            parts.iter().for_each(|part| part(server, tx, &mut report));
        }
        report
    }

    /// Always adds exactly one line, whatever text a user has put in the name or the value.
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        self.text += &name.to_string().replace(|c: char| c.is_control() || "#:".contains(c), "_");
        self.text += &format!(":{}\r\n", value.to_string().replace(char::is_control, "_"));
    }

    /// A number of bytes, and the same for people.
    fn size(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let power = (bytes.max(1).ilog2() / 10) as usize;
        let (scaled, unit) = (bytes as f64 / (1u64 << (10 * power)) as f64, &"BKMGTPE"[power..=power]);
        self.field(format!("{name}_human"), format!("{scaled:.*}{unit}", if power == 0 { 0 } else { 2 }));
    }
}

fn info(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let asks_for = |name: &str| args[1..].iter().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let (all, default) = (asks_for("all") || asks_for("everything"), args.len() == 1 || asks_for("default"));
    let is_wanted = |title: &str| all || asks_for(title) || default && !NOT_BY_DEFAULT.contains(&title);
    tx.publish_effects();
    reply.verbatim(*b"txt", Report::new(&peer.server, tx, is_wanted).text.as_bytes());
    Ok(())
}

fn list_modules(_: &mut Peer, _: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(0);
    Ok(())
}

fn identity(server: &Server, tx: &Transaction, report: &mut Report) {
    let (config, system, uptime) = (tx.config(), rustix::system::uname(), server.admin.started.elapsed().as_secs());
    report.field("redis_version", REDIS_VERSION);
    report.field("moonwake_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", if config.cluster_enabled { "cluster" } else { "standalone" });
    report.field("os", [system.sysname(), system.release(), system.machine()].map(|it| it.to_string_lossy()).join(" "));
    report.field("arch_bits", usize::BITS);
    report.field("multiplexing_api", "epoll");
    report.field("process_id", std::process::id());
    report.field("run_id", &server.admin.run_id);
    report.field("tcp_port", if config.port == 0 { config.tls_port } else { config.port });
    report.field("server_time_usec", tx.unix_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("threads", config.worker_threads());
    report.field("io_threads_active", u8::from(server.net.is_spread(config)));
    report.field("executable", std::env::current_exe().unwrap_or_default().display());
    report.field("config_file", config.file.clone().unwrap_or_default().display());
}

fn clients(_: &Server, tx: &Transaction, report: &mut Report) {
    let (mut connected, mut suspended, mut subscribed, mut watching, mut input, mut output) = (0, 0, 0, 0, 0, 0);
    tx.publish_activity();
    for client in tx.engine.clients.all() {
        input = client.traffic.unread.get().max(input);
        output = (client.traffic.unsent.get() + client.mail_len() as u64).max(output);
        suspended += usize::from(client.is_suspended.load(Relaxed));
        let details = client.details.lock();
        connected += usize::from(details.role != crate::engine::Role::Replica);
        subscribed += usize::from(details.activity.is_subscribed());
        watching += usize::from(details.activity.watches > 0);
    }
    report.field("connected_clients", connected);
    report.field("maxclients", tx.config().maxclients);
    report.field("client_recent_max_input_buffer", input);
    report.field("client_recent_max_output_buffer", output);
    report.field("tracking_clients", tx.engine.invalidation.client_count());
    report.field("pubsub_clients", subscribed);
    report.field("watching_clients", watching);
    let Ok(state) = tx.state() else { return };
    report.field("blocked_clients", state.blocked.client_count() + suspended);
    report.field("total_blocking_keys", state.blocked.key_count());
    report.field("total_blocking_keys_on_nokey", state.blocked.keys_waking_on_loss());
}

/// Where the memory goes, in bytes.
struct Memory {
    used: usize,
    /// The part of it that counts against `maxmemory`.
    counted: usize,
    peak: usize,
    resident: usize,
    clients: usize,
    lua: usize,
}

impl Memory {
    fn measure(server: &Server, tx: &Transaction) -> Self {
        let (engine, allocated) = (&server.engine, crate::memory::used());
        let counted = tx.state().map_or(allocated, |state| state.counted_memory(engine));
        let used = allocated.max(counted);
        let pages = std::fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').nth(1)?.parse().ok());
        Self {
            used,
            counted,
            peak: server.admin.samples.lock().peak_memory(used),
            resident: pages.unwrap_or(0) * rustix::param::page_size(),
            clients: engine.clients.all().iter().map(|client| client.memory()).sum(),
            lua: engine.scripts.watchdog.memory_used(),
        }
    }

    fn fragmentation(&self) -> f64 {
        self.resident as f64 / self.used.max(1) as f64
    }
}

fn memory(server: &Server, tx: &Transaction, report: &mut Report) {
    let (memory, system) = (Memory::measure(server, tx), rustix::system::sysinfo());
    report.size("used_memory", memory.used);
    report.size("used_memory_rss", memory.resident);
    report.size("used_memory_peak", memory.peak);
    report.field("used_memory_peak_perc", format!("{:.2}%", 100.0 * memory.used as f64 / memory.peak.max(1) as f64));
    report.size("total_system_memory", system.totalram as usize * system.mem_unit as usize);
    report.size("used_memory_lua", memory.lua);
    report.size("used_memory_vm_total", memory.lua);
    report.size("maxmemory", tx.config().maxmemory);
    report.field("maxmemory_policy", tx.config().maxmemory_policy.name());
    report.field("mem_fragmentation_ratio", format!("{:.2}", memory.fragmentation()));
    report.field("mem_fragmentation_bytes", memory.resident as i64 - memory.used as i64);
    report.field("mem_not_counted_for_evict", memory.used - memory.counted);
    report.field("mem_clients_normal", memory.clients);
    report.field("mem_allocator", "mimalloc");
    report.field("lazyfree_pending_objects", reclaim::waiting());
    let Ok(State { store, catalogue, .. }) = tx.state() else { return };
    report.field("used_memory_dataset", store.data_bytes());
    report.size("used_memory_scripts", catalogue.scripts().bytes());
    report.field("number_of_cached_scripts", catalogue.scripts().count());
    report.field("number_of_functions", catalogue.libraries.function_count());
    report.field("number_of_libraries", catalogue.libraries.iter().len());
}

fn memory_purge(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    upkeep::purge(&mut tx.exclusive()?);
    reply.ok();
    Ok(())
}

fn memory_stats(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (memory, databases) = (Memory::measure(&peer.server, tx), tx.state()?.store.databases());
    let figures = [
        ("peak.allocated", memory.peak),
        ("total.allocated", memory.used),
        ("clients.normal", memory.clients),
        ("lua.caches", tx.state()?.catalogue.scripts().bytes()),
        ("overhead.hashtable.main", databases.iter().map(|database| database.table().overhead()).sum()),
        ("keys.count", databases.iter().map(|database| database.table().len()).sum()),
    ];
    reply.map(figures.len() + 1);
    figures.into_iter().for_each(|(name, value)| integer_field(reply, name, value as i64));
    reply.bulk(b"fragmentation");
    reply.double(memory.fragmentation());
    Ok(())
}

fn replication(server: &Server, _: &Transaction, report: &mut Report) {
    server.replication.write_info(&mut report.text);
}

fn stats(server: &Server, tx: &Transaction, report: &mut Report) {
    let engine = tx.engine;
    let total = |counter: fn(&Stats) -> &Counter| engine.stats().map(|stats| counter(stats).get()).sum::<u64>();
    let (traffic, [commands, received, sent]) = (engine.clients.totals(), server.admin.samples.lock().rates());
    report.field("total_connections_received", traffic.accepted);
    report.field("total_commands_processed", commands_processed(engine));
    report.field("instantaneous_ops_per_sec", commands.round());
    report.field("total_net_input_bytes", traffic.received);
    report.field("total_net_output_bytes", traffic.sent);
    report.field("instantaneous_input_kbps", format!("{:.2}", received / 1024.0));
    report.field("instantaneous_output_kbps", format!("{:.2}", sent / 1024.0));
    report.field("rejected_connections", traffic.rejected);
    let syncs = server.replication.resyncs();
    report.field("sync_full", syncs.full);
    report.field("sync_partial_ok", syncs.partial);
    report.field("sync_partial_err", syncs.refused_partial);
    report.field("sync_snapshots", syncs.snapshots);
    report.field("expired_subkeys", total(|stats| &stats.expired_fields));
    report.field("expired_keys", total(|stats| &stats.expired_keys));
    report.field("evicted_keys", total(|stats| &stats.evicted_keys));
    report.field("evicted_scripts", engine.scripts.evicted());
    // Dashboards expect these, and they count what never happens here.
    ["evicted_clients", "total_forks", "latest_fork_usec"].into_iter().for_each(|name| report.field(name, 0));
    report.field("keyspace_hits", total(|stats| &stats.hits));
    report.field("keyspace_misses", total(|stats| &stats.misses));
    for (what, count) in ["keys", "items", "prefixes"].into_iter().zip(engine.invalidation.sizes()) {
        report.field(format!("tracking_total_{what}"), count);
    }
    report.field("total_error_replies", total(|stats| &stats.error_replies));
    for (reason, count) in ["auth", "cmd", "key", "channel"].into_iter().zip(engine.denials.lock().totals) {
        report.field(format!("acl_access_denied_{reason}"), count);
    }
    let Ok(state) = tx.state() else { return };
    for (name, kind) in
        ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"].into_iter().zip(Subscription::ALL)
    {
        report.field(name, state.channels.of(kind).len());
    }
}

fn cpu(_: &Server, _: &Transaction, report: &mut Report) {
    // The fields after the program's name, which may hold spaces, start with the third.
    let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let ticks = status.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).map(|it| it.parse().unwrap_or(0.0));
    for (name, ticks) in ["used_cpu_user", "used_cpu_sys"].into_iter().zip(ticks) {
        report.field(name, format!("{:.6}", ticks / rustix::param::clock_ticks_per_second() as f64));
    }
}

fn command_stats(_: &Server, tx: &Transaction, report: &mut Report) {
    for entry in tx.engine.table.entries() {
        let total = |counter: fn(&CommandStats) -> &Counter| {
            tx.engine.stats().map(|stats| counter(&stats.commands[entry.id]).get()).sum::<u64>()
        };
        let (calls, micros) = (total(|it| &it.calls), total(|it| &it.nanos) / 1000);
        let (rejected, failed) = (total(|it| &it.rejected), total(|it| &it.failed));
        if calls + rejected + failed > 0 {
            let each = micros as f64 / calls.max(1) as f64;
            report.field(
                format!("cmdstat_{}", entry.spec.name),
                format!("calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}"),
            );
        }
    }
}

fn function_stats(_: &Server, tx: &Transaction, report: &mut Report) {
    for program in tx.state().into_iter().flat_map(|state| state.catalogue.programs()) {
        let Summary { calls, errors, crashes, undone, total, p50, p99 } = program.statistics.summary();
        let [total, p50, p99] = [total, p50, p99].map(|time| time.as_nanos().div_ceil(1000));
        if calls > 0 || program.kind == ProgramKind::Function {
            report.field(
                format!("fnstat_{}", program.name),
                format!("calls={calls},errors={errors},undone={undone},usec={total},p50_usec={p50},p99_usec={p99},crashes={crashes}"),
            );
        }
    }
}

fn error_stats(_: &Server, tx: &Transaction, report: &mut Report) {
    let mut totals = BTreeMap::<_, u64>::new();
    for (code, count) in tx.engine.stats().flat_map(|stats| stats.errors_by_code.lock().clone()) {
        *totals.entry(String::from_utf8_lossy(&code).into_owned()).or_default() += count;
    }
    totals.iter().for_each(|(code, count)| report.field(format!("errorstat_{code}"), format!("count={count}")));
}

fn keyspace(_: &Server, tx: &Transaction, report: &mut Report) {
    let databases = tx.state().into_iter().flat_map(|state| state.store.databases()).enumerate();
    for (index, database) in databases.filter(|(_, database)| !database.table().is_empty()) {
        let (keys, expires, ttl) =
            (database.table().len(), database.volatile_len(), database.average_ttl(tx.moment().now));
        report.field(format!("db{index}"), format!("keys={keys},expires={expires},avg_ttl={ttl}"));
    }
}
