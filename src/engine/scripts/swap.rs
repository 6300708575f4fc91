//! `FUNCTION RESTORE payload SWAP digest [library ...]`: a release that cannot overwrite one that it has not seen.
//!
//! It makes the libraries named, or all if none is, equal to the payload's. Those that already are stay loaded, with
//! their statistics and local variables. Replicas and the log get commands that any server knows.

use hashbrown::HashMap;

use super::functions::{install, libraries, load_library, read_payload};
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::rdb::payload::dump_libraries;
use crate::scripting::{Libraries, Library, LibraryHeader, OnClash, sha1_hex};

/// What `SWAP` is given for libraries with these sources, in name order.
pub fn swap_digest<'a>(sources: impl Iterator<Item = &'a [u8]>) -> String {
    sha1_hex(sources.map(sha1_hex).collect::<String>().as_bytes())
}

pub(super) fn swap(tx: &mut Transaction, payload: &[u8], digest: &[u8], names: Args, reply: &mut dyn Reply) -> Outcome {
    let covers = |name: &str| names.is_empty() || names.contains(&name.as_bytes());
    let live = libraries(tx)?.clone();
    let covered = live.iter().filter(|library| covers(&library.name));
    if !swap_digest(covered.map(Library::source)).as_bytes().eq_ignore_ascii_case(digest) {
        return Err(Error::fixed("CHANGED The libraries are not those that the digest stands for"));
    }
    replace(tx, live, covers, read_payload(payload)?)?;
    reply.ok();
    Ok(())
}

/// Puts `sources` in the place of those of the `live` libraries that are covered.
pub(super) fn replace(
    tx: &mut Transaction,
    live: Libraries,
    covers: impl Fn(&str) -> bool,
    sources: Vec<Vec<u8>>,
) -> Outcome {
    let covered = live.iter().filter(|library| covers(&library.name));
    let mut dropped: HashMap<_, _> = covered.map(|library| (library.name.as_str(), library)).collect();
    let mut loaded = Vec::new();
    for source in sources {
        let LibraryHeader { name, .. } = LibraryHeader::parse(&source)?;
        if !covers(&name) {
            return Err(Error::new(format!("ERR Library '{name}' is in the payload, but not among those named")));
        }
        if dropped.remove(name.as_str()).is_none_or(|old| old.source() != source) {
            loaded.push(load_library(tx, &source)?);
        }
    }

    // Removals come first, so that a function can move out of a library that goes.
    let mut next = live.clone();
    let payload = (!loaded.is_empty()).then(|| dump_libraries(loaded.iter().map(Library::source)));
    let mut effects: Vec<Vec<&[u8]>> = Vec::new();
    for name in dropped.into_keys() {
        next = next.without(name.as_bytes()).unwrap_or(next);
        effects.push(vec![b"FUNCTION", b"DELETE", name.as_bytes()]);
    }
    effects.extend(payload.as_deref().map(|payload| vec![b"FUNCTION", &b"RESTORE"[..], payload, b"REPLACE"]));
    let next = next.with(loaded, OnClash::Replace)?;
    effects.into_iter().try_for_each(|effect| install(tx, next.clone(), &effect))?;
    drop(live);
    tx.worker.interpreter.sweep();
    Ok(())
}
