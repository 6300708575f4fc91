//! `INFO`, in the fields that Redis's clients and exporters read, and `MEMORY STATS`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::prelude::*;
use super::sampling::commands_processed;
use crate::engine::{CommandStats, Counter, State, Stats, Subscription, upkeep};
use crate::figures::{Figure, Report, Rows};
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
    ("Persistence", &[|server, tx, report| server.persistence.jobs.report(tx, report)]),
    ("Stats", &[stats]),
    ("Replication", &[|server, _, report| server.replication.report(report)]),
    ("CPU", &[cpu]),
    ("Modules", &[]),
    ("Commandstats", &[command_stats]),
    ("Functionstats", &[function_stats]),
    ("Errorstats", &[error_stats]),
    ("Cluster", &[|_, tx, report| report.field("cluster_enabled", tx.config().cluster_enabled)]),
    ("Keyspace", &[keyspace]),
];

/// Long sections, given only when named or with `all`.
const NOT_BY_DEFAULT: [&str; 2] = ["Commandstats", "Functionstats"];

const MICROS: u32 = 1_000_000;

/// What stays the same while the process runs.
struct Machine {
    system: String,
    executable: String,
    memory: usize,
    /// Opening it costs more than the rest of its section.
    page_counts: Option<File>,
}

static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
    let (names, sizes) = (rustix::system::uname(), rustix::system::sysinfo());
    Machine {
        system: [names.sysname(), names.release(), names.machine()].map(|name| name.to_string_lossy()).join(" "),
        executable: std::env::current_exe().unwrap_or_default().display().to_string(),
        memory: sizes.totalram as usize * sizes.mem_unit as usize,
        page_counts: File::open("/proc/self/statm").ok(),
    }
});

fn resident_pages() -> Option<usize> {
    let mut text = [0; 128];
    let len = MACHINE.page_counts.as_ref()?.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..len]).ok()?.split(' ').nth(1)?.parse().ok()
}

pub fn describe(server: &Server, tx: &Transaction, is_wanted: impl Fn(&str) -> bool, report: &mut Report) {
    tx.settle_stats();
    for (title, parts) in SECTIONS.iter().filter(|(title, _)| is_wanted(title)) {
        report.section(title);
        parts.iter().for_each(|part| part(server, tx, report));
    }
}

fn info(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let asks_for = |name: &str| args[1..].iter().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let (all, default) = (asks_for("all") || asks_for("everything"), args.len() == 1 || asks_for("default"));
    let is_wanted = |title: &str| all || asks_for(title) || default && !NOT_BY_DEFAULT.contains(&title);
    tx.publish_effects();
    let mut report = Report::Info(String::with_capacity(8192));
    describe(&peer.server, tx, is_wanted, &mut report);
    reply.verbatim(*b"txt", report.into_text().as_bytes());
    Ok(())
}

fn list_modules(_: &mut Peer, _: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(0);
    Ok(())
}

fn identity(server: &Server, tx: &Transaction, report: &mut Report) {
    let (config, uptime) = (tx.config(), server.admin.started.elapsed().as_secs());
    report.field("redis_version", REDIS_VERSION);
    report.field("moonwake_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", if config.cluster_enabled { "cluster" } else { "standalone" });
    report.field("os", &MACHINE.system);
    report.field("arch_bits", Figure::no_metric(usize::BITS));
    report.field("multiplexing_api", "epoll");
    report.field("process_id", Figure::no_metric(std::process::id()));
    report.field("run_id", &server.admin.run_id);
    report.field("tcp_port", if config.port == 0 { config.tls_port } else { config.port });
    report.field("server_time_usec", Figure::time(tx.unix_micros(), MICROS, "server_time_seconds"));
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", Figure::no_metric(uptime / 86_400));
    report.field("threads", config.worker_threads());
    report.field("io_threads_active", server.net.is_spread(config));
    report.field("executable", &MACHINE.executable);
    report.field("config_file", &config.file.as_deref().map(|file| file.to_string_lossy()).unwrap_or_default());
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
        Self {
            used,
            counted,
            peak: server.admin.samples.lock().peak_memory(used),
            resident: resident_pages().unwrap_or(0) * rustix::param::page_size(),
            clients: engine.clients.all().iter().map(|client| client.memory()).sum(),
            lua: engine.scripts.watchdog.memory_used(),
        }
    }

    fn fragmentation(&self) -> f64 {
        self.resident as f64 / self.used.max(1) as f64
    }
}

fn memory(server: &Server, tx: &Transaction, report: &mut Report) {
    let memory = Memory::measure(server, tx);
    report.size("used_memory", memory.used);
    report.size("used_memory_rss", memory.resident);
    report.size("used_memory_peak", memory.peak);
    report.field("used_memory_peak_perc", &format!("{:.2}%", 100.0 * memory.used as f64 / memory.peak.max(1) as f64));
    report.size("total_system_memory", MACHINE.memory);
    report.size("used_memory_lua", memory.lua);
    report.size("used_memory_vm_total", Figure::no_metric(memory.lua));
    report.size("maxmemory", tx.config().maxmemory);
    report.field("maxmemory_policy", tx.config().maxmemory_policy.name());
    report.field("mem_fragmentation_ratio", Figure::decimal(memory.fragmentation(), 2));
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

fn stats(server: &Server, tx: &Transaction, report: &mut Report) {
    let engine = tx.engine;
    let total = |counter: fn(&Stats) -> &Counter| engine.stats().map(|stats| counter(stats).get()).sum::<u64>();
    let (traffic, [commands, received, sent]) = (engine.clients.totals(), server.admin.samples.lock().rates());
    report.counter("total_connections_received", traffic.accepted);
    report.counter("total_commands_processed", commands_processed(engine));
    report.field("instantaneous_ops_per_sec", Figure::no_metric(commands.round() as u64));
    report.counter("total_net_input_bytes", traffic.received);
    report.counter("total_net_output_bytes", traffic.sent);
    report.field("instantaneous_input_kbps", Figure::no_metric(Figure::decimal(received / 1024.0, 2)));
    report.field("instantaneous_output_kbps", Figure::no_metric(Figure::decimal(sent / 1024.0, 2)));
    report.counter("rejected_connections", traffic.rejected);
    let syncs = server.replication.resyncs();
    report.counter("sync_full", syncs.full);
    report.counter("sync_partial_ok", syncs.partial);
    report.counter("sync_partial_err", syncs.refused_partial);
    report.counter("sync_snapshots", syncs.snapshots);
    report.counter("expired_subkeys", total(|stats| &stats.expired_fields));
    report.counter("expired_keys", total(|stats| &stats.expired_keys));
    report.counter("evicted_keys", total(|stats| &stats.evicted_keys));
    report.counter("evicted_clients", traffic.evicted);
    report.counter("evicted_scripts", engine.scripts.evicted());
    // Dashboards expect these, and they count what never happens here.
    report.field("total_forks", 0);
    report.field("latest_fork_usec", Figure::time(0, MICROS, "latest_fork_seconds"));
    report.counter("keyspace_hits", total(|stats| &stats.hits));
    report.counter("keyspace_misses", total(|stats| &stats.misses));
    let tracking = ["tracking_total_keys", "tracking_total_items", "tracking_total_prefixes"];
    tracking.into_iter().zip(engine.invalidation.sizes()).for_each(|(name, count)| report.field(name, count));
    report.counter("total_error_replies", total(|stats| &stats.error_replies));
    let denials =
        ["acl_access_denied_auth", "acl_access_denied_cmd", "acl_access_denied_key", "acl_access_denied_channel"];
    denials.into_iter().zip(engine.denials.lock().totals).for_each(|(name, count)| report.counter(name, count));
    let Ok(state) = tx.state() else { return };
    for (name, kind) in
        ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"].into_iter().zip(Subscription::ALL)
    {
        report.field(name, state.channels.of(kind).len());
    }
}

fn cpu(_: &Server, _: &Transaction, report: &mut Report) {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) else { return };
    for (name, time) in [("used_cpu_user", usage.user_time()), ("used_cpu_sys", usage.system_time())] {
        report.counter(name, Figure::decimal(time.num_microseconds() as f64 / 1e6, 6));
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
            let figures = [
                ("calls", Figure::counter(calls)),
                ("usec", Figure::counter(Figure::time(micros, MICROS, "seconds"))),
                ("usec_per_call", Figure::no_metric(Figure::decimal(micros as f64 / calls.max(1) as f64, 2))),
                ("rejected_calls", Figure::counter(rejected)),
                ("failed_calls", Figure::counter(failed)),
            ];
            report.row(&Rows { field: "cmdstat_", metric: "command_", label: "command" }, entry.spec.name, &figures);
        }
    }
}

fn function_stats(_: &Server, tx: &Transaction, report: &mut Report) {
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
            report.row(&Rows { field: "fnstat_", metric: "function_", label: "function" }, &program.name, &figures);
        }
    }
}

fn error_stats(_: &Server, tx: &Transaction, report: &mut Report) {
    let mut totals = BTreeMap::<_, u64>::new();
    for (code, count) in tx.engine.stats().flat_map(|stats| stats.errors_by_code.lock().clone()) {
        *totals.entry(String::from_utf8_lossy(&code).into_owned()).or_default() += count;
    }
    for (code, count) in totals {
        let count = Figure::counter(count).named("replies_by_code");
        report.row(&Rows { field: "errorstat_", metric: "error_", label: "code" }, code, &[("count", count)]);
    }
}

fn keyspace(_: &Server, tx: &Transaction, report: &mut Report) {
    let databases = tx.state().into_iter().flat_map(|state| state.store.databases()).enumerate();
    for (index, database) in databases.filter(|(_, database)| !database.table().is_empty()) {
        let ttl = Figure::time(database.average_ttl(tx.moment().now), 1000, "avg_ttl_seconds");
        let figures =
            [("keys", database.table().len().into()), ("expires", database.volatile_len().into()), ("avg_ttl", ttl)];
        report.row(&Rows { field: "db", metric: "db_", label: "db" }, index, &figures);
    }
}
