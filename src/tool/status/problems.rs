//! What makes a topology unhealthy, each as a sentence.

use super::report::ServerReport;
use super::stuck::Stuck;
use crate::tool::connection::Fields;
use crate::tool::output::printable;
use crate::tool::topology::TopologyMember;

/// Fields of `INFO`, the value that means trouble, and the trouble.
const BAD_VALUES: &[(&str, &str, &str)] = &[
    ("loading", "1", "is loading its data"),
    ("aof_last_write_status", "err", "cannot write its log"),
    ("aof_last_bgrewrite_status", "err", "failed to compact its log"),
    ("rdb_last_bgsave_status", "err", "failed to save a snapshot"),
    ("obstacle_to_writes", "too-few-replicas", TOO_FEW_REPLICAS),
    // Stock servers do not say how many they need.
    ("min_slaves_good_slaves", "0", TOO_FEW_REPLICAS),
];

const TOO_FEW_REPLICAS: &str = "has fewer replicas than min-replicas-to-write, and refuses writes";

pub fn of(member: &TopologyMember, server: &ServerReport, max_lag: u64) -> Vec<String> {
    let mut troubles = match (&server.stuck, &member.info) {
        (Some(stuck), _) => vec![stuck_in(stuck)],
        (None, Err(error)) => return vec![printable(&format!("{error:#}"))],
        (None, Ok(info)) => {
            let bad = BAD_VALUES.iter().filter(|(field, value, _)| info.text(field) == Some(value));
            let others = [replication(server, info, max_lag), coordinator(info), memory(info)];
            bad.map(|(.., trouble)| trouble.to_string()).chain(others.into_iter().flatten()).collect()
        }
    };
    troubles.dedup();
    troubles.iter().map(|trouble| format!("{} {}", server.address, printable(trouble))).collect()
}

fn stuck_in(stuck: &Stuck) -> String {
    match stuck.function.as_ref().zip(stuck.seconds) {
        Some((name, seconds)) => format!("is stuck in the function {name}, for {seconds} s: FUNCTION KILL ends it"),
        None => "is stuck in a script: SCRIPT KILL ends it".into(),
    }
}

fn replication(server: &ServerReport, info: &Fields, max_lag: u64) -> Option<String> {
    let cause = info.text("replica_last_error").map(|cause| format!(": {cause}")).unwrap_or_default();
    Some(match server.link {
        None => format!("is a primary, but should follow {}", server.follows.as_ref()?),
        Some("syncing") => "is still copying its primary's data".into(),
        Some("down") => format!("has no working link to its primary{cause}"),
        Some(_) if server.follows.is_none() => "is in a circle of replicas, with no primary".into(),
        Some(_) => format!("is {} s behind its primary", server.lag_seconds.filter(|lag| *lag > max_lag)?),
    })
}

fn coordinator(info: &Fields) -> Option<String> {
    let cause = info.text("coordinator_error").unwrap_or_default();
    (info.text("coordinator_status")? == "down").then(|| format!("cannot reach etcd: {cause}"))
}

/// A server that has keys to evict is meant to be full.
fn memory(info: &Fields) -> Option<String> {
    let [used, uncounted, limit] =
        ["used_memory", "mem_not_counted_for_evict", "maxmemory"].map(|field| info.number::<u64>(field).unwrap_or(0));
    let can_evict = match info.text("maxmemory_policy")? {
        "noeviction" => false,
        policy if policy.starts_with("volatile") => info.records("db").any(|(_, db)| db.text("expires") != Some("0")),
        _ => true,
    };
    (!can_evict && info.text("role") == Some("master") && limit != 0 && used.saturating_sub(uncounted) > limit)
        .then(|| "is over maxmemory, and refuses writes".into())
}
