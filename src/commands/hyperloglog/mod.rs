//! HyperLogLogs: strings in Redis's format that estimate how many distinct items were added.
//!
//! A read cannot change data, so `PFCOUNT` leaves the storing of a fresh count in the header to the upkeep after it.

mod dense;
mod estimate;
mod sketch;
mod sparse;

use estimate::{Registers, place};
use sketch::Sketch;

use crate::commands::prelude::*;
use crate::store::{Editor, Str};

pub const FAMILIES: &[Family] = &[Family {
    group: Topic::HyperLogLog,
    commands: &[
        Command::write("pfadd", pfadd)
            .arity(AtLeast(2))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key [item ...]", "Adds items to a HyperLogLog."),
        Command::read("pfcount", pfcount)
            .arity(AtLeast(2))
            .flags(Flags::CACHES)
            .keys(&[Keys::from(1, KeyAccess::Read)])
            .help("key [key ...]", "Estimates how many distinct items the HyperLogLogs hold between them."),
        Command::write("pfmerge", pfmerge)
            .arity(AtLeast(2))
            .keys(&[Keys::at(1, KeyAccess::ReadWrite), Keys::from(2, KeyAccess::Read)])
            .deny_oom()
            .help("destination [source ...]", "Adds the items of HyperLogLogs to another."),
    ],
}];

const CORRUPT: Error = Error::fixed("INVALIDOBJ Corrupted HLL object detected");

fn pfadd(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let longest_sparse = tx.config.hll_sparse_max_bytes;
    let mut string = tx.edit::<Str>(args[1])?;
    let mut places = args[2..].iter().map(|item| place(item));
    let mut sketch = Sketch::read_or_new(string.view())?;
    let changed = if sketch.is_dense() {
        raise_in_place(&mut string, places)
    } else {
        places.try_for_each(|(index, rank)| sketch.raise(index, rank, longest_sparse))?;
        sketch.into_changed().map(|bytes| string.set(&bytes)).is_some()
    };
    if changed {
        string.notify(EventClasses::STRING, "pfadd");
    }
    reply.integer(changed.into());
    Ok(())
}

/// Spares a dense sketch the copy that a sparse one is changed in.
fn raise_in_place(string: &mut Editor<Str>, places: impl Iterator<Item = (usize, u8)>) -> bool {
    let mut changed = false;
    for (index, rank) in places {
        let cell = dense::RegisterBits::of(index);
        let Some(mut bytes) = string.string().run_at(cell.bytes().start).first_chunk::<2>().copied() else { continue };
        if cell.get(&bytes) < rank {
            cell.set(&mut bytes, rank);
            string.write(cell.bytes().start, &bytes);
            changed = true;
        }
    }
    if changed {
        let marked = string.string().run_at(sketch::STALE.0)[0] | sketch::STALE.1;
        string.write(sketch::STALE.0, &[marked]);
    }
    changed
}

fn pfcount(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = match args[1..] {
        [key] => match tx.get::<Str>(key)?.map(Sketch::read).transpose()? {
            None => 0,
            Some(sketch) => match sketch.stored_count() {
                Some(count) => count,
                None => sketch.count().inspect(|&count| {
                    tx.notes.fresh_count.set(Some(count));
                    tx.note_overdue(key);
                })?,
            },
        },
        ref keys => {
            let mut registers = [0; _];
            merge(tx, keys, &mut registers)?;
            estimate::from_registers(&registers)
        }
    };
    reply.integer(count as i64);
    Ok(())
}

/// Brings the count in the header up to date, if the key is a HyperLogLog.
pub(super) fn store_count(tx: &mut WriteTx, key: &[u8], count: u64) {
    if let Ok((mut string, mut effects)) = tx.edit_with_effects::<Str>(key)
        && Sketch::read(string.string()).is_ok()
    {
        string.write(sketch::COUNT.start, &count.to_le_bytes());
        effects.add(&[b"PFCOUNT", key]);
    }
}

/// Raises `registers` to those of each key. Gives whether any is dense.
fn merge(tx: &ReadTx, keys: Args, registers: &mut Registers) -> Result<bool, Error> {
    let mut any_dense = false;
    for key in keys {
        if let Some(sketch) = tx.get::<Str>(key)?.map(Sketch::read).transpose()? {
            sketch.merge_into(registers)?;
            any_dense |= sketch.is_dense();
        }
    }
    Ok(any_dense)
}

fn pfmerge(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let longest_sparse = tx.config.hll_sparse_max_bytes;
    let mut registers = [0; _];
    let any_dense = merge(&tx.reader(), &args[1..], &mut registers)?;
    let mut string = tx.edit::<Str>(args[1])?;
    let mut sketch = Sketch::read_or_new(string.view())?;
    if any_dense {
        sketch.make_dense(&registers);
    } else {
        let mut raised = registers.iter().enumerate().filter(|(_, rank)| **rank > 0);
        raised.try_for_each(|(index, rank)| sketch.raise(index, *rank, longest_sparse))?;
    }
    string.set(&sketch.into_stale());
    string.notify(EventClasses::STRING, "pfadd");
    reply.ok();
    Ok(())
}
