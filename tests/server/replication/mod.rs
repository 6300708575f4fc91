//! Replication between our own servers.

mod effects;
mod failover;
mod keeping;
mod resync;
mod roles;
mod scripts;
mod tokens;
mod waits;

use crate::support::{Client, Proxy, Server, wait_caught_up};

/// A pair whose link runs through a proxy. It carries no heartbeats, so a test can count its bytes.
struct Proxied {
    primary: Server,
    replica: Server,
    proxy: Proxy,
}

impl Proxied {
    fn with(args: &str) -> Self {
        let primary = Server::with(&format!("--repl-ping-replica-period 3600 --repl-timeout 7200 {args}"));
        let proxy = Proxy::to(primary.port());
        let replica = Server::with(&format!("--repl-timeout 7200 {args} --replicaof 127.0.0.1 {}", proxy.port()));
        in_step(&primary, &replica);
        Self { primary, replica, proxy }
    }

    fn clients(&self) -> (Client, Client) {
        (self.primary.client(), self.replica.client())
    }
}

fn in_step(primary: &Server, replica: &Server) {
    wait_caught_up(&mut primary.client(), &mut replica.client());
}

fn follow(replica: &Server, primary: &Server) {
    replica.client().call(format!("REPLICAOF 127.0.0.1 {}", primary.port())).is("OK");
}

fn replica_of(primary: &Server) -> Server {
    let replica = Server::builder().replica_of(primary).start();
    in_step(primary, &replica);
    replica
}

/// How many full and how many partial resyncs a server has given.
fn resyncs(server: &Server) -> [i64; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| server.client().info_int(field))
}
