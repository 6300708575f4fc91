//! The servers under test, all started with the same settings.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use super::os;
use super::support::{Builder, Program, Server, wait_caught_up, wait_until};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Contender {
    Redis,
    Valkey,
    Moonwake,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "Redis",
            Self::Valkey => "Valkey",
            Self::Moonwake => "moonwake",
        }
    }

    pub fn is_stock(self) -> bool {
        self != Self::Moonwake
    }
}

/// The options that say which servers run, and how.
#[derive(clap::Args)]
pub struct Field {
    /// The servers to measure. tests/peers/install brings the peers
    #[arg(long, value_delimiter = ',', default_value = "redis,valkey,moonwake")]
    pub servers: Vec<Contender>,
    /// The moonwake-server to measure, in place of the one just built
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// More settings for moonwake-server alone, such as "--threads 1"
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    settings: String,
    /// Turn every server's log off. Otherwise it is on, with an fsync each second
    #[arg(long)]
    no_log: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Field {
    /// A server that may use only `cores`.
    pub fn builder(&self, contender: Contender, cores: &[usize]) -> Builder {
        let builder = match (contender, &self.binary) {
            (Contender::Redis, _) => Program::Redis.builder(),
            (Contender::Valkey, _) => Program::Valkey.builder(),
            (Contender::Moonwake, Some(path)) => Program::At(path.canonicalize().expect("bad --binary")).builder(),
            (Contender::Moonwake, None) => Program::Moonwake.builder(),
        };
        let cores: Vec<_> = cores.iter().map(usize::to_string).collect();
        builder
            .launcher(&format!("taskset -c {}", cores.join(",")))
            .args(if self.no_log { "--appendonly no" } else { "--appendonly yes --appendfsync everysec" })
            .args("--bind 127.0.0.1 --save ''")
            .args(if contender.is_stock() { "--repl-diskless-sync-delay 0" } else { &self.settings })
    }

    /// A server whose pauses are not those of compacting its log.
    pub fn without_compaction(&self, contender: Contender, cores: &[usize]) -> Builder {
        self.builder(contender, cores).args("--auto-aof-rewrite-percentage 0")
    }

    /// The hardware and the durability, for the head of a report.
    pub fn conditions(&self, cores: usize) -> String {
        let log = if self.no_log { "log off" } else { "log on with an fsync each second" };
        format!("{}, {cores} cores; {log}", os::processor_name())
    }
}

/// Starts a replica and waits until it has all the data.
pub fn attach_replica(builder: Builder, primary: &Server) -> Server {
    let replica = builder.replica_of(primary).start();
    wait_caught_up(&mut primary.client(), &mut replica.client());
    replica
}

/// A server's CPU time, once any snapshot or log rewrite has ended and so can be counted.
pub fn settled_cpu_time(server: &Server) -> Duration {
    let mut client = server.client();
    wait_until("background saves have ended", || {
        let info = client.call("INFO persistence").text();
        !["aof_rewrite_in_progress:1", "aof_rewrite_scheduled:1", "rdb_bgsave_in_progress:1"]
            .iter()
            .any(|busy| info.contains(busy))
    });
    os::cpu_time(server.pid())
}
