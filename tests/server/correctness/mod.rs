//! The replication correctness suite.
//!
//! A primary, a replica and a chained replica run nondeterministic functions, while their links are cut at random
//! bytes and they are killed, restarted and promoted. A run checks that:
//! - whenever the faults pause, all three come to hold the same data and libraries;
//! - no reader of any server sees half a transaction;
//! - a token is honoured only where its write is visible, and is lost only by an unplanned promotion.
//!
//! A seed fixes the writes, the faults and the cuts, but not how the processes are scheduled.
//!
//!     cargo test --test server correctness                          # quick
//!     SEEDS=1-100 cargo test --test server correctness -- --ignored # long
//!     SEEDS=42 cargo test --test server correctness -- --ignored    # one seed again

mod auditor;
mod chain;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind};

use run::Run;

const QUICK_ROUNDS: usize = 12;
const LONG_ROUNDS: usize = 24;

#[test]
fn quick() {
    // A long run starts with the same rounds, so it also reproduces a quick one.
    (1..=2).for_each(|seed| Run::start(seed, &[]).play(QUICK_ROUNDS));
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    let seeds = std::env::var("SEEDS").unwrap_or("1-100".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let [first, last] = [first, last].map(|seed| seed.parse().expect("SEEDS is a number, or a range such as 1-100"));
    (first..=last).for_each(|seed| Run::start(seed, &[]).play(LONG_ROUNDS));
}

/// Runs the suite with proxies that tamper with the stream, and expects this complaint from some seed.
///
/// What a fault leads to depends on where the links are cut, so a run may also miss it or trip over it in another way.
fn assert_caught(rewrites: &[(&str, &str)], complaint: &str) {
    let mut failures = (1..=20).filter_map(|seed| {
        let run = Run::start(seed, rewrites);
        catch_unwind(AssertUnwindSafe(|| run.play(QUICK_ROUNDS))).err()?.downcast::<String>().ok()
    });
    assert!(failures.any(|message| message.contains(complaint)), "no run complained of {complaint:?}");
}

#[test]
fn a_planted_wrong_write_is_caught() {
    assert_caught(&[("\nRPUSH\r", "\nLPUSH\r")], "differences");
}

#[test]
fn planted_half_transactions_are_caught() {
    assert_caught(&[("$5\r\nMULTI\r\n", "$4\r\nPING\r\n\n"), ("$4\r\nEXEC\r\n", "$4\r\nPING\r\n")], "half a transfer");
}

#[test]
fn a_planted_broken_token_promise_is_caught() {
    assert_caught(&[("SADD\r\n$5\r\nmarks", "SREM\r\n$5\r\nmarks")], "honoured a token");
}
