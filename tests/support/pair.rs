//! A primary with one replica.

use super::{Builder, Client, Server, assert_same_data, wait_until};

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
}

impl Pair {
    /// Two of our servers, already in step.
    #[track_caller]
    pub fn start() -> Self {
        Self::with("")
    }

    /// The same, both with these arguments.
    #[track_caller]
    pub fn with(args: &str) -> Self {
        Self::of(Server::builder().args(args), Server::builder().args(args))
    }

    #[track_caller]
    pub fn with_library(code: &str) -> Self {
        let pair = Self::start();
        pair.primary.client().load(code);
        pair.wait_caught_up();
        pair
    }

    /// Any two servers: `Pair::of(Program::Redis.builder(), Server::builder())`.
    #[track_caller]
    pub fn of(primary: Builder, replica: Builder) -> Self {
        let primary = primary.start();
        // A stock primary would wait five seconds for more replicas.
        primary.client().call("CONFIG SET repl-diskless-sync-delay 0");
        let pair = Self { replica: replica.replica_of(&primary).start(), primary };
        pair.wait_caught_up();
        // A stock primary may not notice until its next tick that the snapshot has been sent.
        let mut primary = pair.primary.client();
        wait_until("the replica is online", || primary.info("slave0").contains("state=online"));
        pair
    }

    /// A client of the primary and one of the replica.
    pub fn clients(&self) -> (Client, Client) {
        (self.primary.client(), self.replica.client())
    }

    #[track_caller]
    pub fn wait_caught_up(&self) {
        wait_caught_up(&mut self.primary.client(), &mut self.replica.client());
    }

    /// Waits for the replica, then compares all data and libraries.
    #[track_caller]
    pub fn assert_same_data(&self) {
        self.wait_caught_up();
        assert_same_data(&self.primary, &self.replica);
    }
}

/// Waits until the replica has applied all that the primary has done so far.
#[track_caller]
pub fn wait_caught_up(primary: &mut Client, replica: &mut Client) {
    let offset = primary.info_int("master_repl_offset");
    wait_until("the replica has caught up", || {
        replica.try_info("master_link_status").as_deref() == Some("up")
            && replica.info("master_replid") == primary.info("master_replid")
            && replica.info_int("slave_repl_offset") >= offset
    });
}
