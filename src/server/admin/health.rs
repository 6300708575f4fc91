//! Whether the server can serve, and take writes. It needs no lock, so it is known whatever the server is busy with.

use crate::engine::Conditions;
use crate::server::Server;

/// What keeps a server from something.
#[derive(Clone, Copy)]
pub struct Obstacle {
    pub word: &'static str,
    pub explanation: &'static str,
}

const fn obstacle(condition: Conditions, word: &'static str, explanation: &'static str) -> (Conditions, Obstacle) {
    (condition, Obstacle { word, explanation })
}

const UNSURE: Obstacle = Obstacle { word: "unsure", explanation: "This server may no longer be the primary." };

const TO_READS: &[(Conditions, Obstacle)] = &[
    obstacle(Conditions::LOADING, "loading", "The server is loading its data."),
    obstacle(Conditions::BUSY, "busy", "A script has run for longer than busy-reply-threshold."),
    obstacle(
        Conditions::REPLICA.union(Conditions::LINK_DOWN),
        "link-down",
        "This replica is not following its primary.",
    ),
    (Conditions::NOT_SERVING, UNSURE),
];

const TO_WRITES: &[(Conditions, Obstacle)] = &[
    obstacle(Conditions::REPLICA, "replica", "This is a replica."),
    obstacle(Conditions::DISK_FAILED, "disk-failed", "The disk has failed or is full."),
    obstacle(Conditions::TOO_FEW_REPLICAS, "too-few-replicas", "There are fewer replicas than min-replicas-to-write."),
    obstacle(Conditions::WRITES_PAUSED, "paused", "Writes are paused."),
];

fn first_of(obstacles: &[(Conditions, Obstacle)], server: &Server) -> Option<Obstacle> {
    let conditions = server.engine.status.conditions();
    obstacles.iter().find(|(cause, _)| conditions.contains(*cause)).map(|(_, obstacle)| *obstacle)
}

pub fn obstacle_to_reads(server: &Server) -> Option<Obstacle> {
    first_of(TO_READS, server)
}

pub fn obstacle_to_writes(server: &Server) -> Option<Obstacle> {
    // A process that has been frozen has lost its lease before any condition says so.
    let lapse = || (!server.replication.is_serving()).then_some(UNSURE);
    obstacle_to_reads(server).or_else(|| first_of(TO_WRITES, server)).or_else(lapse)
}
