//! Three servers in a row, each following the one before it through a proxy.

use crate::support::{Client, Proxy, Server, wait_caught_up, wait_until};

pub struct Node {
    pub server: Server,
    /// What its follower connects to.
    pub proxy: Proxy,
    backlog_size: usize,
}

/// The first node is the primary.
pub struct Chain(pub Vec<Node>);

impl Chain {
    pub fn start(rng: &mut fastrand::Rng, rewrites: &[(&str, &str)]) -> Self {
        let mut chain = Self(Vec::new());
        for place in 0..3 {
            let server = Server::builder().prepare();
            let proxy = Proxy::to(server.port());
            proxy.cut_at_random(rng.u64(..));
            rewrites.iter().for_each(|(from, to)| proxy.rewrite(from, to));
            // A small backlog makes most resyncs full, and a large one makes most partial.
            chain.0.push(Node { server, proxy, backlog_size: rng.choice([2_000, 50_000, 1_000_000]).unwrap() });
            chain.start_node(place);
        }
        chain
    }

    pub fn client(&self, place: usize) -> Client {
        self.0[place].server.client()
    }

    pub fn start_node(&mut self, place: usize) {
        let Node { proxy, backlog_size, .. } = &self.0[place];
        let mut args = format!("--repl-backlog-size {backlog_size} --replica-announce-port {}", proxy.port());
        if place > 0 {
            args += &format!(" --replicaof {}", self.upstream_of(place));
        }
        self.0[place].server.set_args(&args);
        self.0[place].server.start_again();
    }

    pub fn stop_node(&mut self, place: usize, is_crash: bool) {
        self.assert_applied_everything(place);
        if is_crash {
            self.0[place].server.kill();
        } else {
            assert!(self.0[place].server.terminate().success());
        }
    }

    /// A replica that cannot apply a write resyncs, which would hide the fault from the comparison.
    pub fn assert_applied_everything(&self, place: usize) {
        assert_eq!(self.client(place).info("replica_apply_errors"), "0");
    }

    /// Makes a replica the primary, whatever it has missed, and puts the others behind it.
    pub fn promote(&mut self, place: usize, old_primary_crashes: bool) {
        if old_primary_crashes {
            self.stop_node(0, true);
        }
        self.client(place).call("REPLICAOF NO ONE").is("OK");
        self.0.swap(0, place);
        if old_primary_crashes {
            self.start_node(place);
        }
        self.relink();
    }

    /// Swaps the primary and its replica by a planned switch, unless a cut link makes the primary give up.
    pub fn fail_over(&mut self) {
        let mut primary = self.client(0);
        if primary.call("FAILOVER TIMEOUT 2000").is_error() {
            return;
        }
        primary.wait_for_info("master_failover_state", "no-failover");
        if primary.info("role") == "slave" {
            wait_until("the replica is promoted", || self.client(1).info("role") == "master");
            self.0.swap(0, 1);
        }
        self.relink();
    }

    pub fn wait_in_step(&self) {
        (1..3).for_each(|place| wait_caught_up(&mut self.client(0), &mut self.client(place)));
    }

    fn relink(&self) {
        for place in 1..3 {
            self.client(place).call(format!("REPLICAOF {}", self.upstream_of(place))).succeeds();
        }
    }

    fn upstream_of(&self, place: usize) -> String {
        format!("127.0.0.1 {}", self.0[place - 1].proxy.port())
    }
}
