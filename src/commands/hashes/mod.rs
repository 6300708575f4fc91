//! Commands on hashes.
//!
//! Reads hide overdue fields. A write first removes the overdue fields that it names, so that a replica, which sees
//! them as alive, comes to the same result.

mod expiry;
mod field_options;
mod read;
mod write;

use smallvec::SmallVec;

use super::EffectSink;
use super::prelude::*;
use super::tx::bump;
use crate::effects::StockServers;
use crate::store::{Editor, Field, Hash, HashView};

pub const FAMILIES: &[Family] = &[read::FAMILY, write::FAMILY, expiry::FAMILY];

/// A hash whose fields all expire at once is emptied this many at a time, so that no client waits long.
pub const EXPIRY_BATCH: usize = 512;

/// A missing hash reads as an empty one.
#[inline(always)]
pub(super) fn view<'a>(tx: &ReadTx<'a>, key: &[u8]) -> Result<HashView<'a>, Error> {
    let hash = tx.get::<Hash>(key)?.unwrap_or_default();
    if hash.has_overdue() {
        tx.note_overdue(key);
    }
    Ok(hash)
}

/// Runs `change` on a hash in which none of the fields in `names` is overdue.
#[inline]
fn edit<'n, R>(
    tx: &mut WriteTx,
    key: &[u8],
    names: impl IntoIterator<Item = &'n [u8]>,
    change: impl FnOnce(&mut Editor<Hash>, &mut EffectSink) -> Result<R, Error>,
) -> Result<R, Error> {
    let (mut hash, mut effects) = tx.edit_with_effects::<Hash>(key)?;
    if hash.view().is_some_and(HashView::has_overdue) {
        tx.aside(tx.db, |tx| remove_overdue(tx, key, names));
        (hash, effects) = tx.edit_with_effects::<Hash>(key)?;
    }
    change(&mut hash, &mut effects)
}

/// Deletes an overdue key of any type. Of a hash, it removes the overdue fields in `names` and a batch of the others.
pub(super) fn remove_overdue<'n>(tx: &mut WriteTx, key: &[u8], names: impl IntoIterator<Item = &'n [u8]>) {
    let (notes, horizon) = (tx.context().notes, tx.moment.horizon);
    let Ok((mut hash, mut effects)) = tx.edit_with_effects::<Hash>(key) else { return };
    let view = hash.view().unwrap_or_default();
    let named =
        names.into_iter().filter_map(|name| view.unhidden().get(name)).filter(|field| field.is_overdue(horizon));
    let overdue = view.overdue().take(EXPIRY_BATCH).chain(named.map(|field| field.name));
    let overdue = overdue.map(|name| name.with(SmallVec::from_slice));
    let mut overdue: SmallVec<[SmallVec<[u8; 48]>; 8]> = overdue.collect();
    overdue.retain(|name| hash.remove_field(name));
    if !overdue.is_empty() {
        overdue.iter().for_each(|_| bump(&notes.expired_fields));
        hash.notify_fields("hexpired", &overdue);
        effects.add_with(&[b"HDEL", key], overdue.len(), &overdue);
    }
}

/// Refuses to give a field a deadline that a replica would not get.
pub(super) fn check_replicas(effects: &EffectSink) -> Outcome {
    effects.check_replicas("A deadline for a hash field", StockServers::VALKEY_8)
}

/// Replicates a field as it now is, for servers that lack `HSETEX`.
pub(super) fn replicate_field(effects: &mut EffectSink, key: &[u8], Field { name, value, deadline }: Field) {
    let name = &*name.text();
    effects.add(&[b"HSET", key, name, &value.text()]);
    if let Some(deadline) = deadline {
        effects.add(&[b"HPEXPIREAT", key, &NumberText::integer(deadline), b"FIELDS", b"1", name]);
    }
}

#[inline]
fn names_of<'a>(pairs: &'a [[&'a [u8]; 2]]) -> impl Iterator<Item = &'a [u8]> {
    pairs.iter().map(|[name, _]| *name)
}
