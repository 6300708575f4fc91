//! `INFO`, in the fields that Redis's clients and exporters read. The metrics are the same figures, printed another way.

mod activity;
mod calls;
mod clients;
mod memory;

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use super::health::{Obstacle, obstacle_to_reads, obstacle_to_writes};
use super::prelude::*;
use crate::figures::{Figure, FigureRows, Report};
use crate::protocol::REDIS_VERSION;
use crate::server::housekeeping;

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        open("info", info).flags(Flags::DANGEROUS).help("[section ...]", "Reports on the server."),
        open("memory|stats", memory::stats).arity(Exactly(2)).help("", "Says where the memory goes."),
        open("memory|purge", memory::purge)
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
    ("Server", &[identity, health]),
    ("Clients", &[clients::report]),
    ("Memory", &[memory::report]),
    ("Persistence", &[|server, tx, report| server.persistence.jobs.report(tx, report)]),
    ("Threads", &[activity::threads]),
    ("Stats", &[activity::traffic, activity::work]),
    ("Replication", &[|server, _, report| server.replication.report(report)]),
    ("CPU", &[activity::cpu]),
    ("Modules", &[]),
    ("Commandstats", &[calls::commands]),
    ("Functionstats", &[calls::functions]),
    ("Errorstats", &[calls::errors]),
    ("Latencystats", &[calls::latencies]),
    ("Cluster", &[|_, tx, report| report.field("cluster_enabled", tx.config().cluster_enabled)]),
    ("Keyspace", &[keyspace]),
];

/// Long sections, given only when named or with `all`.
const NOT_BY_DEFAULT: [&str; 4] = ["Threads", "Commandstats", "Functionstats", "Latencystats"];

const MICROS: u32 = 1_000_000;

/// What stays the same while the process runs.
struct Platform {
    system: String,
    executable: String,
    build_id: String,
}

static MACHINE: LazyLock<Platform> = LazyLock::new(|| {
    let names = rustix::system::uname();
    let program = std::fs::metadata("/proc/self/exe").map(|file| (file.size(), file.mtime())).unwrap_or_default();
    Platform {
        system: [names.sysname(), names.release(), names.machine()].map(|name| name.to_string_lossy()).join(" "),
        executable: std::env::current_exe().unwrap_or_default().display().to_string(),
        build_id: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{program:?}").as_bytes())),
    }
});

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
    report.field("redis_build_id", &MACHINE.build_id);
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
    report.field("hz", Figure::no_metric(1000 / housekeeping::PERIOD.as_millis()));
    report.field("threads", config.worker_threads());
    report.field("io_threads_active", server.net.is_spread(config));
    report.field("executable", &MACHINE.executable);
    report.field("config_file", &config.file.as_deref().map(|file| file.to_string_lossy()).unwrap_or_default());
}

fn health(server: &Server, _: &Transaction, report: &mut Report) {
    let word = |it: Option<Obstacle>, metric| Figure::word(it.map_or("none", |it| it.word), it.is_none(), metric);
    report.field("obstacle_to_reads", word(obstacle_to_reads(server), "is_ready"));
    report.field("obstacle_to_writes", word(obstacle_to_writes(server), "takes_writes"));
}

fn keyspace(_: &Server, tx: &Transaction, report: &mut Report) {
    let databases = tx.state().into_iter().flat_map(|state| state.store.databases()).enumerate();
    for (index, database) in databases.filter(|(_, database)| !database.table().is_empty()) {
        let ttl = Figure::time(database.average_ttl(tx.moment().now), 1000, "avg_ttl_seconds");
        let figures = [
            ("keys", database.table().len().into()),
            ("expires", database.volatile_len().into()),
            ("avg_ttl", ttl),
            ("subexpiry", database.partly_volatile_len().into()),
        ];
        report.row(&FigureRows { field: "db", metric: "db_", label: "db" }, index, &figures);
    }
}
