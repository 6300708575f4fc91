//! Cluster clients send a change of the libraries to every primary, and need success from each.
//!
//! So a `LOAD`, `RESTORE` or `DELETE` that fails only because another shard has made that very change succeeds, once
//! on each primary. A second time it fails, as it would on Redis.

use std::collections::HashSet;

use super::manifest::{Authorship, LibraryManifest};
use crate::protocol::{Error, Keyword};
use crate::rdb::payload::read_libraries;
use crate::scripting::{LibraryHeader, sha1_hex};

/// The changes, by library and edition, that this server has been asked for too.
#[derive(Default)]
pub struct Repeats(HashSet<(String, u64)>);

impl Repeats {
    /// Whether a command that failed so is to succeed.
    pub fn excuse(&mut self, words: &[Vec<u8>], error: &Error, manifest: &LibraryManifest, shard: &str) -> bool {
        let is_clash = error.text().ends_with(b"already exists") || error.text().ends_with(b"Library not found");
        is_clash && self.note(words, manifest, shard)
    }

    /// Returns whether the command repeats only changes that are new to this shard's clients.
    pub fn note(&mut self, words: &[Vec<u8>], manifest: &LibraryManifest, shard: &str) -> bool {
        let deletion = |name: &str| manifest.deletions.iter().find(|(deleted, _)| deleted == name).map(|(_, it)| it);
        let latest = |name: &str| manifest.libraries.get(name).map(|it| &it.stamp).or_else(|| deletion(name));
        self.0.retain(|(name, edition)| latest(name).is_some_and(|stamp| stamp.edition == *edition));

        let loaded = |source: &Vec<u8>| -> Option<(String, &Authorship)> {
            let name = LibraryHeader::parse(source)
                .ok()
                .map(|header| header.name)
                .filter(|name| manifest.has(name, &sha1_hex(source)))?;
            latest(&name).map(|stamp| (name, stamp))
        };
        let changes: Option<Vec<_>> = match &*Keyword::new(&words[1]) {
            b"LOAD" => words.last().and_then(loaded).map(|change| vec![change]),
            b"RESTORE" => read_libraries(&words[2]).ok().and_then(|sources| sources.iter().map(loaded).collect()),
            b"DELETE" => deleted_name(words).and_then(|name| Some(vec![(name.clone(), deletion(&name)?)])),
            _ => None,
        };
        let Some(changes) = changes else { return false };
        let is_new =
            |(name, stamp): (String, &Authorship)| self.0.insert((name, stamp.edition)) && stamp.shard != shard;
        changes.into_iter().map(is_new).filter(|is_new| !is_new).count() == 0
    }
}

/// The library that the command deletes, if it is a `FUNCTION DELETE`.
pub fn deleted_name(words: &[Vec<u8>]) -> Option<String> {
    words[1].eq_ignore_ascii_case(b"delete").then(|| String::from_utf8_lossy(&words[2]).into_owned())
}
