//! The settings that the server honours. An entry gives the field, its names, its default, its syntax and its traits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::Line;
use super::coordinator::{CoordinatorUrl, EtcdUrl, ShardName};
use super::kinds::Time::{Millis, Seconds};
use super::kinds::{
    AnyBytes, Directory, FileName, FilePath, HostName, INT_MAX, Integer, Octal, SettingType, Size, Words, YesNo,
};
use super::table::{Effect, Setting, Traits};
use super::values::*;

const AT_START: Traits = Traits::empty();
const LIVE: Traits = Traits::LIVE;
const PROTECTED: Traits = LIVE.union(Traits::PROTECTED);
const SECRET: Traits = LIVE.union(Traits::SECRET);

pub const MAX_IDMP_SECONDS: i64 = 86_400;
pub const MAX_IDMP_RECEIPTS: i64 = 10_000;

const PORT: Integer = Integer(0, 65535);
const COUNT: Integer = Integer(0, INT_MAX);

pub(super) const fn is_list<T, K: SettingType<T>>(_: &K) -> bool {
    K::IS_LIST
}

macro_rules! settings {
    ($($section:literal {$(
        #[doc = $summary:literal]
        $field:ident: $type:ty = $($name:literal)|+, $default:literal, $kind:expr, $traits:expr;
    )*})*) => {
        #[derive(Clone)]
        pub struct Config {
            $($(#[doc = $summary] pub $field: $type,)*)*
            /// The config file, as an absolute path.
            pub file: Option<PathBuf>,
            /// The command line sets `replicaof`, so no change to the config file does.
            pub is_replicaof_an_argument: bool,
            /// The `user` lines, without that word, for the access layer to read.
            pub users: Vec<Line>,
            /// Likewise the `rename-command` lines, for the command table.
            pub renames: Vec<Line>,
            pub is_bind_given: bool,
            /// The working directory at start-up.
            pub(super) started_in: PathBuf,
            /// The values given to settings that have no effect.
            pub(super) stored: BTreeMap<&'static str, Vec<u8>>,
        }

        impl Default for Config {
            fn default() -> Self {
                let mut config = Self {
                    $($($field: Default::default(),)*)*
                    file: None,
                    is_replicaof_an_argument: false,
                    users: Vec::new(),
                    renames: Vec::new(),
                    is_bind_given: false,
                    started_in: std::env::current_dir().unwrap_or_default(),
                    stored: BTreeMap::new(),
                };
                for setting in SECTIONS.iter().flat_map(|(_, settings)| *settings) {
                    // Only `dir` can fail, when the working directory is gone; start-up then reports it.
                    let _ = (setting.read)(&mut config, setting.default.as_bytes());
                }
                config
            }
        }

        pub(super) static SECTIONS: &[(&str, &[Setting])] = &[$(($section, &[$(Setting {
            names: &[$($name),+],
            default: $default,
            summary: $summary.trim_ascii(),
            traits: $traits,
            effect: Effect::Honoured,
            is_list: is_list::<$type, _>(&$kind),
            read: |config, text| $kind.read(text, &mut config.$field),
            show: |config| $kind.show(&config.$field),
            describe: || SettingType::<$type>::describe(&$kind),
        }),*])),*];
    };
}

settings! {
    "Network" {
        /// The TCP port; 0 turns plain TCP off.
        port: u16 = "port", "6379", PORT, AT_START;
        /// The interfaces to listen on. `*` is all of IPv4, `::*` all of IPv6, and a leading `-` makes one optional.
        bind: Vec<BindAddress> = "bind", "127.0.0.1 -::1", Interfaces, AT_START;
        /// A Unix socket to listen on.
        unixsocket: Option<PathBuf> = "unixsocket", "", FilePath, AT_START;
        /// The Unix socket's permissions; 0 leaves them to the umask.
        unixsocketperm: u32 = "unixsocketperm", "0", Octal, AT_START;
        /// How many connections may wait to be accepted.
        tcp_backlog: i32 = "tcp-backlog", "511", COUNT, AT_START;
        /// The idle time before TCP probes a new connection; 0 sends no probes.
        tcp_keepalive: Duration = "tcp-keepalive", "300", Seconds(0), LIVE;
        /// Closes a client that has been idle this long, unless it is blocked, subscribed or a replica; 0 never does.
        timeout: Duration = "timeout", "0", Seconds(0), LIVE;
        /// The most connections at once.
        maxclients: usize = "maxclients", "10000", Integer(1, INT_MAX), LIVE;
        /// The longest argument, and the longest string value.
        proto_max_bulk_len: usize = "proto-max-bulk-len", "512mb", Size(1 << 20), LIVE;
        /// The most input held for one client.
        client_query_buffer_limit: usize = "client-query-buffer-limit", "1gb", Size(1 << 20), LIVE;
        /// The most unsent output for a client of each class, at once (hard) or for some seconds (soft); 0 is no limit.
        client_output_buffer_limit: BufferLimits = "client-output-buffer-limit",
            "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", LimitsByClass, LIVE;
        /// The memory for all clients' buffers, above which the largest clients are closed; 0 is no limit.
        maxmemory_clients: MemoryShare = "maxmemory-clients", "0", SizeOrPercent, LIVE;
    }
    "Process" {
        /// Threads for sockets and commands; 0 means one for each core that the process may use.
        threads: usize = "threads" | "io-threads", "0", Integer(0, 1024), AT_START;
        /// Spreads a primary's connections over all its threads and hands every request over, even under light load.
        io_threads_always_active: bool = "io-threads-always-active", "no", YesNo, LIVE;
        /// Goes into the background once the server is ready.
        daemonize: bool = "daemonize", "no", YesNo, AT_START;
        /// Tells systemd when the server is ready and when it stops.
        supervised: Supervised = "supervised", "no", Supervised::KIND, AT_START;
        /// A file that holds the process id while the server runs.
        pidfile: Option<PathBuf> = "pidfile", "", FilePath, AT_START;
        /// Where the log goes; empty means standard output.
        logfile: Option<PathBuf> = "logfile", "", FilePath, AT_START;
        /// How much is logged.
        loglevel: LogLevel = "loglevel", "notice", LogLevel::KIND, LIVE;
        /// Keeps keys, and errors that may quote data, out of the log. What scripts log themselves stays.
        hide_user_data_from_log: bool = "hide-user-data-from-log", "no", YesNo, LIVE;
        /// Sends the log to `/dev/log` as well.
        syslog_enabled: bool = "syslog-enabled", "no", YesNo, AT_START;
        /// The program's name there.
        syslog_ident: Option<Vec<u8>> = "syslog-ident", "redis", AnyBytes, AT_START;
        /// The facility there.
        syslog_facility: SyslogFacility = "syslog-facility", "local0", SyslogFacility::KIND, AT_START;
        /// How long a shutdown waits for replicas to catch up.
        shutdown_timeout: Duration = "shutdown-timeout", "10", Seconds(0), LIVE;
        /// The `SHUTDOWN` options that SIGINT stands for.
        shutdown_on_sigint: ShutdownFlags = "shutdown-on-sigint", "default", ShutdownFlags::KIND, LIVE;
        /// The `SHUTDOWN` options that SIGTERM stands for.
        shutdown_on_sigterm: ShutdownFlags = "shutdown-on-sigterm", "default", ShutdownFlags::KIND, LIVE;
    }
    "Data and memory" {
        /// The number of databases.
        databases: usize = "databases", "16", Integer(1, 65536), AT_START;
        /// The memory above which keys are evicted or writes refused; 0 is no limit.
        maxmemory: usize = "maxmemory", "0", Size(0), LIVE;
        /// Which keys are evicted at `maxmemory`.
        maxmemory_policy: MaxmemoryPolicy = "maxmemory-policy", "noeviction", MaxmemoryPolicy::KIND, LIVE;
        /// How many keys are compared to choose one to evict.
        maxmemory_samples: usize = "maxmemory-samples", "5", Integer(1, 64), LIVE;
        /// How slowly a key's use counter grows under an LFU policy.
        lfu_log_factor: u32 = "lfu-log-factor", "10", COUNT, LIVE;
        /// The idle minutes that take one off a key's use counter; 0 means never.
        lfu_decay_time: u32 = "lfu-decay-time", "1", COUNT, LIVE;
        /// Which keyspace notifications are published.
        notify_keyspace_events: EventClasses = "notify-keyspace-events", "", EventLetters, LIVE;
        /// The most keys remembered for clients that cache; 0 is no limit.
        tracking_table_max_keys: usize = "tracking-table-max-keys", "1000000", Integer(0, i64::MAX), LIVE;
        /// The most entries in a stream's node, which is the unit of `~` trimming; 0 is no limit.
        stream_node_max_entries: usize = "stream-node-max-entries", "100", Integer(0, i64::MAX), LIVE;
        /// The most bytes in a stream's node; 0 is no limit.
        stream_node_max_bytes: usize = "stream-node-max-bytes", "4096", Size(0), LIVE;
        /// The seconds for which `XADD IDMP` recognises a repeat, unless `XCFGSET` says otherwise.
        stream_idmp_duration: u32 = "stream-idmp-duration", "100", Integer(1, MAX_IDMP_SECONDS), LIVE;
        /// Likewise, how many of each producer's latest entries it recognises.
        stream_idmp_maxsize: u32 = "stream-idmp-maxsize", "100", Integer(1, MAX_IDMP_RECEIPTS), LIVE;
        /// The size past which a HyperLogLog changes to the dense form.
        hll_sparse_max_bytes: usize = "hll-sparse-max-bytes", "3000", Size(0), LIVE;
    }
    "Scripts" {
        /// How long a script runs before other clients get `BUSY` and may kill it; 0 means never.
        busy_reply_threshold: Duration = "busy-reply-threshold" | "lua-time-limit", "5000", Millis(0), LIVE;
        /// The most memory for one Lua state, with what its script stores; 0 is no limit.
        lua_memory_limit: usize = "lua-memory-limit", "1gb", Size(0), LIVE;
        /// Whose order `pairs`, `cjson.encode` and `cmsgpack.pack` follow: that of Redis 8.8 or of Valkey 9.1.
        lua_key_order: KeyOrder = "lua-key-order", "redis", KeyOrder::KIND, AT_START;
    }
    "Durability" {
        /// The data directory. Other relative paths start from it.
        dir: PathBuf = "dir", ".", Directory, Traits::PROTECTED;
        /// The snapshot's file name.
        dbfilename: String = "dbfilename", "dump.rdb", FileName, PROTECTED;
        /// Whose format a snapshot or `DUMP` takes when it has a hash field with a deadline. Otherwise both load it.
        rdb_dialect: RdbDialect = "rdb-dialect", "redis", RdbDialect::KIND, LIVE;
        /// Takes a snapshot after so many seconds with so many changes; empty means never.
        save: Vec<SavePoint> = "save", "3600 1 300 100 60 10000", SavePoints, LIVE;
        /// Refuses writes while snapshots at `save` points are failing.
        stop_writes_on_bgsave_error: bool = "stop-writes-on-bgsave-error", "yes", YesNo, LIVE;
        /// Logs every write before it is acknowledged.
        appendonly: bool = "appendonly", "yes", YesNo, LIVE;
        /// When the log is forced to the disk.
        appendfsync: AppendFsync = "appendfsync", "everysec", AppendFsync::KIND, LIVE;
        /// The name of a Redis append-only file to import.
        appendfilename: String = "appendfilename", "appendonly.aof", FileName, AT_START;
        /// The name of a Redis append-only directory to import.
        appenddirname: String = "appenddirname", "appendonlydir", FileName, AT_START;
        /// Compacts the log once it has grown by this share; 0 means never.
        auto_aof_rewrite_percentage: u64 = "auto-aof-rewrite-percentage", "100", COUNT, LIVE;
        /// The size below which the log is not compacted.
        auto_aof_rewrite_min_size: u64 = "auto-aof-rewrite-min-size", "64mb", Size(0), LIVE;
    }
    "Replication" {
        /// The primary to follow. The `REPLICAOF` command changes it.
        replicaof: Option<Address> = "replicaof" | "slaveof", "", HostAndPort, AT_START;
        /// The user that a replica logs in as.
        masteruser: Option<Vec<u8>> = "masteruser" | "primaryuser", "", AnyBytes, SECRET;
        /// The password that a replica logs in with.
        masterauth: Option<Vec<u8>> = "masterauth" | "primaryauth", "", AnyBytes, SECRET;
        /// Refuses clients' writes on a replica.
        replica_read_only: bool = "replica-read-only" | "slave-read-only", "yes", YesNo, LIVE;
        /// Answers reads while the link to the primary is down.
        replica_serve_stale_data: bool = "replica-serve-stale-data" | "slave-serve-stale-data", "yes", YesNo, LIVE;
        /// Sentinel promotes the lowest first, and never one with 0.
        replica_priority: u32 = "replica-priority" | "slave-priority", "100", COUNT, LIVE;
        /// Whether Sentinel tells clients about this replica.
        replica_announced: bool = "replica-announced", "yes", YesNo, LIVE;
        /// The address that a replica gives its primary, in place of the connection's.
        replica_announce_ip: Option<String> = "replica-announce-ip" | "slave-announce-ip", "", HostName, LIVE;
        /// The port that a replica gives its primary; 0 means the one it listens on.
        replica_announce_port: u16 = "replica-announce-port" | "slave-announce-port", "0", PORT, LIVE;
        /// How much of the stream is kept for replicas that reconnect.
        repl_backlog_size: usize = "repl-backlog-size", "16mb", Size(1), LIVE;
        /// How long a primary keeps the backlog with no replica attached; 0 means for ever.
        repl_backlog_ttl: Duration = "repl-backlog-ttl", "3600", Seconds(0), LIVE;
        /// The silence after which either end drops the link.
        repl_timeout: Duration = "repl-timeout", "60", Seconds(1), LIVE;
        /// How often a primary sends a heartbeat.
        repl_ping_replica_period: Duration = "repl-ping-replica-period" | "repl-ping-slave-period", "10", Seconds(1), LIVE;
        /// How long a full sync waits for more replicas to share its snapshot.
        repl_diskless_sync_delay: Duration = "repl-diskless-sync-delay", "0", Seconds(0), LIVE;
        /// Ends that wait once this many replicas are there; 0 never does.
        repl_diskless_sync_max_replicas: usize = "repl-diskless-sync-max-replicas", "0", COUNT, LIVE;
        /// Refuses writes with fewer healthy replicas than this.
        min_replicas_to_write: usize = "min-replicas-to-write" | "min-slaves-to-write", "0", COUNT, LIVE;
        /// A replica is healthy if it has acknowledged within this time; 0 turns the check off.
        min_replicas_max_lag: Duration = "min-replicas-max-lag" | "min-slaves-max-lag", "10", Seconds(0), LIVE;
    }
    "Failover" {
        /// The etcd that chooses the primary, and the name that this deployment has there. `etcds://` uses TLS.
        coordinator: Option<CoordinatorUrl> = "coordinator", "", EtcdUrl, AT_START;
        /// The shard that this server belongs to. Sentinel clients give it as the master's name.
        shard: String = "shard", "main", ShardName, AT_START;
        /// How long a primary is silent before it is replaced. A silent replica is left behind in half of that.
        failover_timeout: Duration = "failover-timeout", "2000", Millis(200), AT_START;
        /// The user that logs in to etcd.
        coordinator_user: Option<Vec<u8>> = "coordinator-user", "", AnyBytes, AT_START;
        /// That user's password.
        coordinator_password: Option<Vec<u8>> = "coordinator-password", "", AnyBytes, Traits::SECRET;
        /// The authorities that etcd's certificate is checked against; empty means the system's.
        coordinator_ca_cert_file: Option<PathBuf> = "coordinator-ca-cert-file", "", FilePath, AT_START;
        /// The certificate chain that is shown to etcd, in PEM.
        coordinator_cert_file: Option<PathBuf> = "coordinator-cert-file", "", FilePath, AT_START;
        /// The private key of that certificate.
        coordinator_key_file: Option<PathBuf> = "coordinator-key-file", "", FilePath, AT_START;
    }
    "Cluster clients" {
        /// Applies Redis Cluster's key rules. With a `coordinator` shards form a cluster; without, there is one shard.
        cluster_enabled: bool = "cluster-enabled", "no", YesNo, AT_START;
        /// The slots that a shard claims when it first joins, such as `0-5460 9000`, if they have no owner.
        shard_slots: Option<Vec<u8>> = "shard-slots", "", Words, AT_START;
        /// The address that cluster clients are given for this server.
        cluster_announce_ip: Option<String> = "cluster-announce-ip", "", HostName, LIVE;
        /// The port that cluster clients are given; 0 means the one it listens on.
        cluster_announce_port: u16 = "cluster-announce-port", "0", PORT, LIVE;
        /// The port that cluster clients are given when they come by TLS; 0 means `tls-port`.
        cluster_announce_tls_port: u16 = "cluster-announce-tls-port", "0", PORT, LIVE;
    }
    "Access" {
        /// The password of the user `default`.
        requirepass: Option<Vec<u8>> = "requirepass", "", AnyBytes, SECRET;
        /// Refuses other machines while the user `default` has no password.
        protected_mode: bool = "protected-mode", "yes", YesNo, LIVE;
        /// A file of users, for `ACL LOAD` and `ACL SAVE`.
        aclfile: Option<PathBuf> = "aclfile", "", FilePath, AT_START;
        /// The channels that a new user may use.
        acl_pubsub_default: DefaultChannels = "acl-pubsub-default", "resetchannels", DefaultChannels::KIND, LIVE;
        /// The most entries in `ACL LOG`.
        acllog_max_len: usize = "acllog-max-len", "128", Integer(0, i64::MAX), LIVE;
        /// Who may run `DEBUG`.
        enable_debug_command: Permission = "enable-debug-command", "no", Permission::KIND, AT_START;
        /// Who may change `dbfilename` with `CONFIG SET`.
        enable_protected_configs: Permission = "enable-protected-configs", "no", Permission::KIND, AT_START;
    }
    "TLS" {
        /// The port for TLS clients; 0 turns it off.
        tls_port: u16 = "tls-port", "0", PORT, AT_START;
        /// The server's certificate chain, in PEM.
        tls_cert_file: Option<PathBuf> = "tls-cert-file", "", FilePath, LIVE;
        /// The server's private key, in PEM.
        tls_key_file: Option<PathBuf> = "tls-key-file", "", FilePath, LIVE;
        /// The certificate chain that a replica shows its primary, if not the server's.
        tls_client_cert_file: Option<PathBuf> = "tls-client-cert-file", "", FilePath, LIVE;
        /// The private key of that certificate.
        tls_client_key_file: Option<PathBuf> = "tls-client-key-file", "", FilePath, LIVE;
        /// The authorities that clients' and primaries' certificates are checked against.
        tls_ca_cert_file: Option<PathBuf> = "tls-ca-cert-file", "", FilePath, LIVE;
        /// A directory of such authorities.
        tls_ca_cert_dir: Option<PathBuf> = "tls-ca-cert-dir", "", FilePath, LIVE;
        /// Whether clients must show a certificate.
        tls_auth_clients: ClientCertificates = "tls-auth-clients", "yes", ClientCertificates::KIND, LIVE;
        /// Whether a replica reaches its primary over TLS.
        tls_replication: bool = "tls-replication", "no", YesNo, LIVE;
        /// Whether `MIGRATE` reaches its target over TLS. It needs `tls-replication`, which a cluster's links follow.
        tls_cluster: bool = "tls-cluster", "no", YesNo, LIVE;
        /// The versions allowed; empty means both.
        tls_protocols: TlsVersions = "tls-protocols", "", TlsVersions::KIND, LIVE;
    }
    "Monitoring" {
        /// Serves Prometheus metrics and health checks over HTTP on the `bind` interfaces; 0 turns it off.
        metrics_port: u16 = "metrics-port", "0", PORT, AT_START;
        /// The microseconds from which a command enters `SLOWLOG`; -1 turns it off.
        slowlog_log_slower_than: i64 = "slowlog-log-slower-than" | "commandlog-execution-slower-than",
            "10000", Integer(-1, i64::MAX), LIVE;
        /// The most entries in `SLOWLOG`.
        slowlog_max_len: usize = "slowlog-max-len" | "commandlog-slow-execution-max-len",
            "128", Integer(0, i64::MAX), LIVE;
        /// The time from which a command is recorded for `LATENCY`; 0 turns it off.
        latency_monitor_threshold: Duration = "latency-monitor-threshold", "0", Millis(0), LIVE;
        /// Whether each command has a histogram of its times. Functions always have one.
        latency_tracking: bool = "latency-tracking", "yes", YesNo, LIVE;
        /// Those that `INFO latencystats` gives.
        latency_tracking_info_percentiles: Vec<f64> = "latency-tracking-info-percentiles",
            "50 99 99.9", Percentiles, LIVE;
    }
}

impl Config {
    /// Whether the server is part of a cluster that can have several shards.
    #[inline]
    pub fn has_shards(&self) -> bool {
        self.cluster_enabled && self.coordinator.is_some()
    }

    /// `threads`, with 0 resolved.
    pub fn worker_threads(&self) -> usize {
        /// Finding out reads several files, which takes longer than all of `INFO`.
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        match self.threads {
            0 => *CORES,
            threads => threads,
        }
    }
}
