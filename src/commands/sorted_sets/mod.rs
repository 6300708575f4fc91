//! Commands on sorted sets.

mod bounds;
mod combine;
mod members;
mod pop;
mod ranges;

pub(super) use members::{AddOptions, add};

use super::keys::store_result;
use super::prelude::*;
use crate::protocol::Protocol;
use crate::store::{Member, SortedSet, SortedSetBuilder, SortedSetView, Type};

pub const FAMILIES: &[Family] = &[members::FAMILY, ranges::FAMILY, pop::FAMILY, combine::FAMILY];

/// The set at a key; empty if the key is missing.
#[inline]
pub(super) fn read<'a>(tx: &ReadTx<'a>, key: &[u8]) -> Result<SortedSetView<'a>, Error> {
    Ok(tx.get::<SortedSet>(key)?.unwrap_or_default())
}

/// What replicas get of a command that stores a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Travels {
    AsTyped,
    AsResult,
}

/// Replaces whatever `key` holds with a command's result, and answers with its size.
pub(super) fn store(
    tx: &mut WriteTx,
    key: &[u8],
    result: SortedSetBuilder,
    event: &'static str,
    travels: Travels,
    reply: &mut dyn Reply,
) -> Outcome {
    let len = result.pushed();
    let record = result.finish(key).map_err(|invalid| Error::new(format!("ERR {invalid}")))?;
    let (mut opened, copy) = (tx.open(key), record.as_ref().filter(|_| travels == Travels::AsResult).cloned());
    let existed = opened.exists();
    store_result(&mut opened, record, EventClasses::ZSET, event);
    if existed && travels == Travels::AsResult {
        tx.effect(&[b"DEL", key]);
    }
    copy.inspect(|record| replicate_members(tx, key, SortedSet::view(record, 0)));
    reply.count(len);
    Ok(())
}

fn replicate_members(tx: &mut WriteTx, key: &[u8], set: SortedSetView) {
    const PER_COMMAND: usize = 512;
    for start in (0..set.len()).step_by(PER_COMMAND) {
        let ranks = start..set.len().min(start + PER_COMMAND);
        let members: Vec<_> = set.range(ranks).map(|(member, score)| (NumberText::float(score), member)).collect();
        let pairs = members.iter().flat_map(|(score, member)| [&**score, &**member]);
        tx.effects().add_with(&[b"ZADD", key], 2 * members.len(), pairs);
    }
}

/// Starts a list of `len` members, and returns what answers with each.
#[inline]
fn list(reply: &mut dyn Reply, len: usize, with_scores: bool) -> impl FnMut(&Member, f64) {
    if with_scores {
        reply.pairs(len)
    } else {
        reply.array(len)
    }
    let nested = with_scores && reply.protocol() == Protocol::Resp3;
    move |member, score| {
        if nested {
            reply.array(2);
        }
        reply.bulk(member);
        if with_scores {
            reply.double(score);
        }
    }
}
