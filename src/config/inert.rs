//! Redis's and Valkey's settings that change nothing here, known so that their config files load.

use super::kinds::{AnyBytes, AnyOf, Integer, SettingType, Size, Words, YesNo};
use super::settings::is_list;
use super::table::{Effect, Setting, Traits};

/// Checks `text` and gives its usual spelling.
fn normalise<T: Default>(kind: impl SettingType<T>, text: &[u8]) -> Result<Vec<u8>, String> {
    let mut value = T::default();
    kind.read(text, &mut value)?;
    Ok(kind.show(&value))
}

macro_rules! stored {
    ($($kind:expr => $type:ty { $($name:literal $(| $alias:literal)* = $default:literal,)* })*) => {
        &[$($(Setting {
            names: &[$name $(, $alias)*],
            default: $default,
            summary: "",
            traits: Traits::LIVE,
            effect: Effect::Stored,
            is_list: is_list::<$type, _>(&$kind),
            read: |config, text| normalise::<$type>($kind, text).map(|text| drop(config.stored.insert($name, text))),
            show: |config| config.stored.get($name).cloned().unwrap_or_else(|| $default.into()),
            describe: || SettingType::<$type>::describe(&$kind),
        },)*)*]
    };
}

macro_rules! fixed {
    ($($name:literal $(| $alias:literal)* = $default:literal, $reason:literal;)*) => {
        &[$(Setting {
            names: &[$name $(, $alias)*],
            default: $default,
            summary: $reason,
            // Two of these are passphrases, and hiding the others costs nothing.
            traits: Traits::LIVE.union(Traits::SECRET),
            effect: Effect::Fixed,
            is_list: true,
            read: |_, text| match text.eq_ignore_ascii_case($default.as_bytes()) {
                true => Ok(()),
                false => Err(concat!("only \"", $default, "\" is supported: ", $reason).into()),
            },
            show: |_| $default.into(),
            describe: String::new,
        },)*]
    };
}

pub(super) static STORED: &[Setting] = stored! {
    YesNo => bool {
        "activedefrag" = "no",
        "activerehashing" = "yes",
        "always-show-logo" = "no",
        "aof-disable-auto-gc" = "no",
        "aof-rewrite-incremental-fsync" = "yes",
        "aof-use-rdb-preamble" = "yes",
        "cluster-allow-pubsubshard-when-down" = "yes",
        "cluster-allow-reads-when-down" = "no",
        "cluster-allow-replica-migration" = "yes",
        "cluster-require-full-coverage" = "yes",
        "cluster-slot-stats-enabled" = "no",
        "crash-log-enabled" = "yes",
        "crash-memcheck-enabled" = "yes",
        "disable-thp" = "yes",
        "dual-channel-replication-enabled" = "no",
        "dynamic-hz" = "yes",
        "enable-debug-assert" = "no",
        "extended-redis-compatibility" = "no",
        "io-threads-do-reads" = "no",
        "jemalloc-bg-thread" = "yes",
        "key-memory-histograms" = "no",
        "lazyexpire-nested-arbitrary-keys" = "yes",
        "lazyfree-lazy-eviction" = "no",
        "lazyfree-lazy-expire" = "no",
        "lazyfree-lazy-server-del" = "no",
        "lazyfree-lazy-user-del" = "no",
        "lazyfree-lazy-user-flush" = "no",
        "lua-replicate-commands" = "yes",
        "no-appendfsync-on-rewrite" = "no",
        "rdb-del-sync-files" = "no",
        "rdb-save-incremental-fsync" = "yes",
        "rdbchecksum" = "yes",
        "rdbcompression" = "yes",
        "repl-disable-tcp-nodelay" = "no",
        "repl-diskless-sync" = "yes",
        "repl-rdb-channel" = "yes",
        "replica-lazy-flush" | "slave-lazy-flush" = "no",
        "set-proc-title" = "yes",
        "tls-prefer-server-ciphers" = "no",
        "tls-session-caching" = "yes",
        "use-exit-on-panic" = "no",
        "vset-force-single-threaded-execution" = "no",
    }
    Integer(0, i64::MAX) => i64 {
        "active-defrag-cycle-max" = "25",
        "active-defrag-cycle-min" = "1",
        "active-defrag-cycle-us" = "500",
        "active-defrag-max-scan-fields" = "1000",
        "active-defrag-threshold-lower" = "10",
        "active-defrag-threshold-upper" = "100",
        "active-expire-effort" = "1",
        "array-slice-size" = "4096",
        "array-sparse-kmax" = "10",
        "array-sparse-kmin" = "5",
        "cluster-announce-bus-port" = "0",
        "cluster-blacklist-ttl" = "60",
        "cluster-compatibility-sample-ratio" = "0",
        "cluster-manual-failover-timeout" = "5000",
        "cluster-message-gossip-perc" = "10",
        "cluster-migration-barrier" = "1",
        "cluster-node-timeout" = "15000",
        "cluster-ping-interval" = "0",
        "cluster-port" = "0",
        "cluster-replica-validity-factor" | "cluster-slave-validity-factor" = "10",
        "cluster-slot-migration-log-max-len" = "1000",
        "cluster-slot-migration-max-archived-tasks" = "32",
        "cluster-slot-migration-sync-buffer-drain-timeout" = "60000",
        "cluster-slot-migration-write-pause-timeout" = "10000",
        "commandlog-large-reply-max-len" = "128",
        "commandlog-large-request-max-len" = "128",
        "events-per-io-thread" = "2",
        "hash-max-listpack-entries" | "hash-max-ziplist-entries" = "512",
        "hz" = "10",
        "list-compress-depth" = "0",
        "list-max-ziplist-entries" = "512",
        "list-max-ziplist-value" = "64",
        "lookahead" = "16",
        "max-new-connections-per-cycle" = "10",
        "max-new-tls-connections-per-cycle" = "1",
        "maxmemory-eviction-tenacity" = "10",
        "min-io-threads-avoid-copy-reply" = "7",
        "prefetch-batch-max-size" = "16",
        "rdma-rx-size" = "1048576",
        "set-max-intset-entries" = "512",
        "set-max-listpack-entries" = "128",
        "tls-session-cache-size" = "20480",
        "tls-session-cache-timeout" = "300",
        "watchdog-period" = "0",
        "zset-max-listpack-entries" | "zset-max-ziplist-entries" = "128",
    }
    Integer(i32::MIN as i64, i64::MAX) => i64 {
        "commandlog-reply-larger-than" = "1048576",
        "commandlog-request-larger-than" = "1048576",
        "key-load-delay" = "0",
        "list-max-listpack-size" | "list-max-ziplist-size" = "-2",
        "rdb-key-save-delay" = "0",
        "rdma-completion-vector" = "-1",
        "slot-migration-max-failover-repl-bytes" = "0",
    }
    Size(0) => i64 {
        "active-defrag-ignore-bytes" = "104857600",
        "cluster-link-sendbuf-limit" = "0",
        "cluster-slot-migration-handoff-max-lag-bytes" = "1048576",
        "hash-max-listpack-value" | "hash-max-ziplist-value" = "64",
        "loading-process-events-interval-bytes" = "2097152",
        "min-string-size-avoid-copy-reply" = "16384",
        "min-string-size-avoid-copy-reply-threaded" = "65536",
        "replica-full-sync-buffer-limit" = "0",
        "set-max-listpack-value" = "64",
        "zset-max-listpack-value" | "zset-max-ziplist-value" = "64",
    }
    AnyBytes => Option<Vec<u8>> {
        "aof-rewrite-cpulist" | "aof_rewrite_cpulist" = "",
        "bgsave-cpulist" | "bgsave_cpulist" = "",
        "bio-cpulist" | "bio_cpulist" = "",
        "cluster-announce-human-nodename" = "",
        "cluster-config-file" = "nodes.conf",
        "cluster-config-save-behavior" = "sync",
        "debug-context" = "",
        "proc-title-template" = "{title} {listen-addr} {server-mode}",
        "tls-dh-params-file" = "",
    }
    Words => Option<Vec<u8>> {
        "ignore-warnings" = "",
        "oom-score-adj-values" = "0 200 800",
        "rdma-bind" = "",
    }
    AnyOf(&["no", "yes", "local"]) => String { "enable-module-command" = "no", }
    AnyOf(&["no", "yes", "clients"]) => String { "sanitize-dump-payload" = "no", }
    AnyOf(&["ignore", "panic", "panic-on-replicas"]) => String { "propagation-error-behavior" = "ignore", }
    AnyOf(&["disabled", "on-empty-db", "swapdb", "flushdb", "flush-before-load"]) => String { "repl-diskless-load" = "disabled", }
};

pub(super) static FIXED: &[Setting] = fixed! {
    "aof-load-corrupt-tail-max-size" = "0", "damage stops start-up; moonwake check-data --repair gets past it";
    "aof-load-truncated" = "yes", "a torn tail is always cut at the last whole transaction";
    "aof-timestamp-enabled" = "no", "the log holds no timestamps";
    "availability-zone" = "", "clients are told of no zones";
    "bind-source-addr" = "", "the system chooses the address of outgoing connections";
    "cluster-announce-client-ipv4" = "", "clients are given cluster-announce-ip";
    "cluster-announce-client-ipv6" = "", "clients are given cluster-announce-ip";
    "cluster-announce-client-port" = "0", "clients are given cluster-announce-port";
    "cluster-announce-client-tls-port" = "0", "clients are given cluster-announce-tls-port";
    "cluster-announce-hostname" = "", "put the name in cluster-announce-ip";
    "cluster-databases" = "1", "cluster mode has one database";
    "cluster-preferred-endpoint-type" = "ip", "clients are given cluster-announce-ip";
    "cluster-replica-no-failover" | "cluster-slave-no-failover" = "no", "set replica-priority to 0";
    "hash-seed" = "", "each process picks its own";
    "import-mode" = "no", "a primary always expires keys";
    "locale-collate" = "", "strings are compared by their bytes";
    "log-format" = "legacy", "log lines have one format";
    "log-timestamp-format" = "legacy", "log lines have one format";
    "lua-enable-deprecated-api" | "lua-enable-insecure-api" = "no", "the sandbox cannot be widened";
    "mptcp" = "no", "connections use plain TCP";
    "oom-score-adj" = "no", "set OOMScoreAdjust in the service's unit";
    "rdb-version-check" = "strict", "a snapshot of an unknown version is refused";
    "rdma-port" = "0", "there is no RDMA";
    "repl-mptcp" = "no", "connections use plain TCP";
    "replica-ignore-disk-write-errors" = "no", "a replica never goes on without its log";
    "replica-ignore-maxmemory" | "slave-ignore-maxmemory" = "yes", "only a primary evicts";
    "server-cpulist" | "server_cpulist" = "", "pin the process with taskset or CPUAffinity";
    "slowlog-entry-max-argc" = "32", "an entry has a fixed size";
    "slowlog-entry-max-string-len" = "128", "an entry has a fixed size";
    "socket-mark-id" = "0", "sockets are not marked";
    "tls-auth-clients-user" = "off", "clients log in with AUTH";
    "tls-auto-reload-interval" = "0", "CONFIG SET tls-cert-file loads a renewed certificate";
    "tls-ciphers" = "", "only forward-secret AEAD ciphers are offered";
    "tls-ciphersuites" = "", "only forward-secret AEAD ciphers are offered";
    "tls-client-key-file-pass" = "", "keys must not be encrypted";
    "tls-key-file-pass" = "", "keys must not be encrypted";
    "unixsocketgroup" = "", "the socket takes the group of the process, or of a set-group-ID directory";
};
