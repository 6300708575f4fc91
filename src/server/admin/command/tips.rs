//! What cluster clients and proxies are told about a command: where to send it, and how to merge the replies.

/// With spaces between them.
pub fn of(command: &str) -> &'static str {
    match command {
        "acl|deluser" | "acl|save" | "acl|setuser" | "client|setinfo" | "client|setname" | "config|resetstat"
        | "config|rewrite" | "config|set" | "script|flush" | "script|load" | "slowlog|reset" => {
            "request_policy:all_nodes response_policy:all_succeeded"
        }
        "client|info"
        | "client|list"
        | "cluster|count-failure-reports"
        | "cluster|getkeysinslot"
        | "cluster|links"
        | "cluster|myshardid"
        | "cluster|replicas"
        | "cluster|slaves"
        | "cluster|bumpepoch"
        | "cluster|info"
        | "cluster|nodes"
        | "cluster|shards"
        | "cluster|slots"
        | "dump"
        | "hpttl"
        | "hrandfield"
        | "hscan"
        | "httl"
        | "lastsave"
        | "migrate"
        | "object|encoding"
        | "object|freq"
        | "object|idletime"
        | "object|refcount"
        | "pttl"
        | "spop"
        | "srandmember"
        | "sscan"
        | "time"
        | "ttl"
        | "xadd"
        | "xautoclaim"
        | "xclaim"
        | "xinfo|consumers"
        | "xpending"
        | "xtrim"
        | "zrandmember"
        | "zscan" => "nondeterministic_output",
        "command" | "command|docs" | "command|info" | "command|list" | "function|list" | "hgetall" | "hkeys"
        | "hvals" | "module|list" | "sdiff" | "sinter" | "smembers" | "sunion" => "nondeterministic_output_order",
        "cluster|slot-stats" => "nondeterministic_output request_policy:all_shards",
        "dbsize" => "request_policy:all_shards response_policy:agg_sum",
        "del" | "exists" | "touch" | "unlink" => "request_policy:multi_shard response_policy:agg_sum",
        "flushall" | "flushdb" | "function|delete" | "function|flush" | "function|load" | "function|restore"
        | "memory|purge" | "ping" => "request_policy:all_shards response_policy:all_succeeded",
        "function|kill" | "script|kill" => "request_policy:all_shards response_policy:one_succeeded",
        "function|stats" | "info" | "memory|stats" => {
            "nondeterministic_output request_policy:all_shards response_policy:special"
        }
        "hotkeys|get" => "nondeterministic_output request_policy:special response_policy:special",
        "hotkeys|reset" | "hotkeys|start" | "hotkeys|stop" => "request_policy:special",
        "keys" => "request_policy:all_shards nondeterministic_output_order",
        "latency|histogram" | "latency|history" | "latency|latest" => {
            "nondeterministic_output request_policy:all_nodes response_policy:special"
        }
        "latency|reset" => "request_policy:all_nodes response_policy:agg_sum",
        "mget" => "request_policy:multi_shard",
        "mset" | "msetex" => "request_policy:multi_shard response_policy:all_succeeded",
        "randomkey" => "request_policy:all_shards response_policy:special nondeterministic_output",
        "scan" => "nondeterministic_output request_policy:special response_policy:special",
        "script|exists" => "request_policy:all_shards response_policy:agg_logical_and",
        "slowlog|get" => "request_policy:all_nodes nondeterministic_output",
        "slowlog|len" => "request_policy:all_nodes response_policy:agg_sum nondeterministic_output",
        "wait" | "waitaof" => "request_policy:all_shards response_policy:agg_min",
        _ => "",
    }
}
