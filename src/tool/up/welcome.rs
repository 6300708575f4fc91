//! What `up` prints once everything runs.

use super::DEFAULT_PORT;
use super::fleet::Fleet;
use super::layout::Arrangement;
use crate::tool::functions::Libraries;
use crate::tool::output::{STRONG, say};

pub fn list_processes(Fleet { layout, etcd, servers }: &Fleet) {
    for server in servers {
        let role = if server.is_primary() { "primary" } else { "replica" };
        let shard = if let Arrangement::Cluster(_) = layout.arrangement {
            layout.shard_name(server.shard) + " "
        } else {
            String::new()
        };
        let process = server.process.id().unwrap_or_default();
        say!("{STRONG}{shard}{role}{STRONG:#}  redis://127.0.0.1:{}  (process {process})", server.port);
    }
    if let Some(etcd) = etcd {
        say!("The coordinator is {}.", etcd.url);
    }
    if layout.arrangement == Arrangement::Failover {
        say!("Every node is also a Sentinel, for the master `{}`.", layout.shard_name(0));
    }
}

pub fn suggest_commands(fleet: &Fleet, libraries: &Libraries, is_watching: bool) {
    let program =
        if std::env::var_os("CARGO_MANIFEST_DIR").is_some() { "cargo run -q --release --" } else { "moonwake" };
    let url =
        |option, port| if port == DEFAULT_PORT { String::new() } else { format!("{option} redis://127.0.0.1:{port}") };
    let port_of = |is_primary| {
        let mut first_shard = fleet.servers.iter().filter(|server| server.shard == 0);
        first_shard.find(|server| server.is_primary() == is_primary).map_or(fleet.layout.first_port, |it| it.port)
    };
    let (primary, replica) = (port_of(true), port_of(false));
    let has = |name| libraries.values().flat_map(|library| &library.functions).any(|function| function == name);
    say!("\nIn another terminal, try:");
    if has("rl_allow") && has("rl_peek") {
        say!("  {program} call{} rl_allow user:1 , 2 60", url(" --url", primary));
        say!("  {program} call{} rl_peek user:1", url(" --url", replica));
    } else if libraries.is_empty() && !is_watching {
        say!("  {program} functions deploy FOLDER redis://127.0.0.1:{primary}");
    } else {
        say!("  {program} call{} FUNCTION KEY... , ARG...", url(" --url", primary));
    }
    say!("  {program} status{} --watch", url("", primary));
    if fleet.layout.has_coordinator() && fleet.layout.replicas > 0 {
        say!("  {program} failover{}", url("", primary));
    }
}
