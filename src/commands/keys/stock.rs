//! Commands that Redis and Valkey put in their logs and streams, and that clients cannot call here.

use std::ops::RangeInclusive;

use super::{delete, dump};
use crate::cluster::{SLOTS, key_slot};
use crate::commands::WriteFn;
use crate::commands::prelude::*;

pub fn stock_command(args: Args) -> Option<WriteFn> {
    let second = Keyword::new(args.get(1)?);
    Some(match (&*Keyword::new(args[0]), &*second, args.len()) {
        (b"RESTORE-ASKING", _, 4..) => dump::restore,
        (b"CLUSTER", b"FLUSHSLOT", 3..) => |tx, args, _| remove_slots(tx, &[[args[2]; 2]]),
        (b"TRIMSLOTS", b"RANGES", 5..) => |tx, args, _| remove_slots(tx, args[3..].as_chunks().0),
        // The start and end of a slot's move, whose keys come as ordinary writes; and a change of encoding.
        (b"CLUSTER", b"SYNCSLOTS", _) | (b"PFDEBUG", ..) => |_, _, _| Ok(()),
        _ => return None,
    })
}

fn remove_slots(tx: &mut WriteTx, ranges: &[[&[u8]; 2]]) -> Outcome {
    let ranges = ranges.iter().map(|[first, last]| Ok(parse::integer(first)?..=parse::integer(last)?));
    let ranges = ranges.collect::<Result<Vec<RangeInclusive<i64>>, Error>>()?;
    let is_named = |slot: u16| ranges.iter().any(|slots| slots.contains(&slot.into()));
    let all = tx.reader().keyspace().table();
    let keys: Vec<Box<[u8]>> = if all.is_by_slot() {
        let slots = (0..SLOTS).filter(|slot| is_named(*slot));
        slots.flat_map(|slot| all.of_slot(slot).iter()).map(|record| record.key().into()).collect()
    } else {
        all.iter().map(Record::key).filter(|key| is_named(key_slot(key))).map(Box::from).collect()
    };
    keys.iter().for_each(|key| _ = delete(&mut tx.open(key)));
    Ok(())
}
