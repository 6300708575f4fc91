//! Seeded schedules of faults against whole shards of machines, on a pretend clock.
//!
//! Throughout, whatever a primary acknowledges or reads must contain every write acknowledged before, and no epoch may
//! have two primaries. Once the faults end, the shard must become whole again.
//!
//! `MOONWAKE_SCHEDULES=100000 cargo test --release --lib simulation` is the long mode, and `MOONWAKE_SEED` picks the
//! first seed.

mod etcd;
mod faults;
mod node;
mod world;

use self::world::World;

/// A mistake in what surrounds the machine, which the checks must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Planted {
    RepliesBeforeConfirmation,
    IgnoresLease,
    OverlooksRestore,
    OverlooksReboot,
    ForgetsRecord,
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_schedule_loses_a_write_or_leaves_the_shard_down() {
    let (first, count) = (number("MOONWAKE_SEED", 0), number("MOONWAKE_SCHEDULES", 150));
    let (mut writes, mut epochs, mut faults) = (0, 0, 0);
    for seed in first..first + count {
        let mut world = World::new(seed, None);
        if let Err(violation) = world.run() {
            panic!("seed {seed}: {violation}\n{}", world.diary.join("\n"));
        }
        (writes, epochs, faults) =
            (writes + world.acknowledged.len(), epochs + world.epochs.len(), faults + world.faults);
    }
    println!("{count} schedules: {faults} faults, {epochs} epochs, {writes} acknowledged writes");
    assert!(count < 100 || epochs as u64 > count * 2, "the faults are too mild");
}

#[test]
fn planted_faults_are_caught() {
    use Planted::*;
    // Each search starts at a seed that is known to show the fault, which keeps the test short.
    let faults = [
        (RepliesBeforeConfirmation, 15),
        (IgnoresLease, 101),
        (OverlooksRestore, 1832),
        (OverlooksReboot, 39),
        (ForgetsRecord, 133),
    ];
    for (planted, first) in faults {
        let is_caught = |seed| World::new(seed, Some(planted)).run().is_err_and(|violation| violation.is_loss());
        let seed = (first..first + 5000).find(|seed| is_caught(*seed));
        println!("{planted:?} is caught at seed {seed:?}");
        assert!(seed.is_some(), "{planted:?} goes unnoticed");
    }
}
