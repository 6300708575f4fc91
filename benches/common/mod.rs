//! What the benchmarks share: workloads, the load generator, and the servers under test.

// Each benchmark uses a different part of this module.
#![allow(dead_code)]

pub mod contender;
pub mod generator;
pub mod load;
pub mod os;
mod replies;
pub mod report;
#[path = "../../tests/support/mod.rs"]
pub mod support;
pub mod table;
pub mod template;
pub mod workload;

/// `cargo bench` always passes an argument. `cargo test --all-targets` passes none, and wants no benchmark.
pub fn is_wanted() -> bool {
    std::env::args_os().len() > 1
}

/// Whether `name` contains one of `filters`, if there are any.
pub fn is_selected(name: &str, filters: &[String]) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

pub fn median<T>(mut samples: Vec<T>, by: impl Fn(&T) -> f64) -> T {
    samples.sort_by(|left, right| by(left).total_cmp(&by(right)));
    samples.swap_remove(samples.len() / 2)
}
