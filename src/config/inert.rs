//! Redis's settings that change nothing here, known so that its config files load.

use super::kinds::{AnyOf, Integer, SettingType, Size, Text, Words, YesNo};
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
        "aof-rewrite-incremental-fsync" = "yes",
        "aof-use-rdb-preamble" = "yes",
        "cluster-allow-replica-migration" = "yes",
        "cluster-require-full-coverage" = "yes",
        "crash-log-enabled" = "yes",
        "crash-memcheck-enabled" = "yes",
        "disable-thp" = "yes",
        "dynamic-hz" = "yes",
        "enable-debug-assert" = "no",
        "io-threads-do-reads" = "no",
        "jemalloc-bg-thread" = "yes",
        "latency-tracking" = "yes",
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
        "replica-lazy-flush" | "slave-lazy-flush" = "no",
        "set-proc-title" = "yes",
        "tls-prefer-server-ciphers" = "no",
        "tls-session-caching" = "yes",
    }
    Integer(0, i64::MAX) => i64 {
        "active-defrag-cycle-max" = "25",
        "active-defrag-cycle-min" = "1",
        "active-defrag-max-scan-fields" = "1000",
        "active-defrag-threshold-lower" = "10",
        "active-defrag-threshold-upper" = "100",
        "active-expire-effort" = "1",
        "array-slice-size" = "4096",
        "array-sparse-kmax" = "10",
        "array-sparse-kmin" = "5",
        "cluster-announce-bus-port" = "0",
        "cluster-migration-barrier" = "1",
        "cluster-node-timeout" = "15000",
        "cluster-port" = "0",
        "cluster-replica-validity-factor" | "cluster-slave-validity-factor" = "10",
        "hash-max-listpack-entries" | "hash-max-ziplist-entries" = "512",
        "hz" = "10",
        "list-compress-depth" = "0",
        "lookahead" = "16",
        "max-new-connections-per-cycle" = "10",
        "max-new-tls-connections-per-cycle" = "1",
        "maxmemory-eviction-tenacity" = "10",
        "set-max-intset-entries" = "512",
        "set-max-listpack-entries" = "128",
        "tls-session-cache-size" = "20480",
        "tls-session-cache-timeout" = "300",
        "zset-max-listpack-entries" | "zset-max-ziplist-entries" = "128",
    }
    Integer(i32::MIN as i64, i64::MAX) => i64 {
        "list-max-listpack-size" | "list-max-ziplist-size" = "-2",
    }
    Size(0) => i64 {
        "active-defrag-ignore-bytes" = "104857600",
        "cluster-link-sendbuf-limit" = "0",
        "hash-max-listpack-value" | "hash-max-ziplist-value" = "64",
        "replica-full-sync-buffer-limit" = "0",
        "set-max-listpack-value" = "64",
        "zset-max-listpack-value" | "zset-max-ziplist-value" = "64",
    }
    Text => Option<Vec<u8>> {
        "aof-rewrite-cpulist" | "aof_rewrite_cpulist" = "",
        "bgsave-cpulist" | "bgsave_cpulist" = "",
        "bio-cpulist" | "bio_cpulist" = "",
        "cluster-config-file" = "nodes.conf",
        "proc-title-template" = "{title} {listen-addr} {server-mode}",
        "syslog-facility" = "local0",
        "syslog-ident" = "redis",
        "tls-dh-params-file" = "",
    }
    Words => Option<Vec<u8>> {
        "ignore-warnings" = "",
        "latency-tracking-info-percentiles" = "50 99 99.9",
        "oom-score-adj-values" = "0 200 800",
    }
    AnyOf(&["no", "yes", "local"]) => String { "enable-module-command" = "no", }
    AnyOf(&["no", "yes", "clients"]) => String { "sanitize-dump-payload" = "no", }
    AnyOf(&["ignore", "panic", "panic-on-replicas"]) => String { "propagation-error-behavior" = "ignore", }
    AnyOf(&["disabled", "on-empty-db", "swapdb", "flushdb"]) => String { "repl-diskless-load" = "disabled", }
};

pub(super) static FIXED: &[Setting] = fixed! {
    "aof-load-truncated" = "yes", "a torn tail is always cut at the last whole transaction";
    "aof-timestamp-enabled" = "no", "the log holds no timestamps";
    "bind-source-addr" = "", "the system chooses the address of outgoing connections";
    "cluster-announce-hostname" = "", "put the name in cluster-announce-ip";
    "cluster-preferred-endpoint-type" = "ip", "clients are given cluster-announce-ip";
    "hide-user-data-from-log" = "no", "the log may name keys and libraries";
    "locale-collate" = "", "strings are compared by their bytes";
    "maxmemory-clients" = "0", "limit each client with client-query-buffer-limit and client-output-buffer-limit";
    "oom-score-adj" = "no", "set OOMScoreAdjust in the service's unit";
    "replica-ignore-disk-write-errors" = "no", "a replica never goes on without its log";
    "replica-ignore-maxmemory" | "slave-ignore-maxmemory" = "yes", "only a primary evicts";
    "server-cpulist" | "server_cpulist" = "", "pin the process with taskset or CPUAffinity";
    "socket-mark-id" = "0", "sockets are not marked";
    "syslog-enabled" = "no", "the log goes to standard output or logfile";
    "tls-auth-clients-user" = "off", "clients log in with AUTH";
    "tls-ciphers" = "", "only forward-secret AEAD ciphers are offered";
    "tls-ciphersuites" = "", "only forward-secret AEAD ciphers are offered";
    "tls-client-key-file-pass" = "", "keys must not be encrypted";
    "tls-cluster" = "no", "there is no cluster bus";
    "tls-key-file-pass" = "", "keys must not be encrypted";
};
