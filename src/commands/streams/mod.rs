//! Commands on streams and their consumer groups.

mod add;
mod claim;
mod delete;
mod delivery;
mod groups;
mod ids;
mod info;
mod read;
mod repeats;
mod trim;

use super::prelude::*;
use crate::store::stream::StreamEntry;

pub const FAMILIES: &[Family] = &[
    add::FAMILY,
    repeats::FAMILY,
    trim::FAMILY,
    delete::FAMILY,
    read::FAMILY,
    groups::FAMILY,
    claim::FAMILY,
    info::FAMILY,
];

/// Answers with an id and its fields.
#[inline]
fn reply_entry(reply: &mut dyn Reply, entry: StreamEntry) {
    reply.array(2);
    reply_id_and_fields(reply, entry);
}

#[inline]
fn reply_id_and_fields(reply: &mut dyn Reply, entry: StreamEntry) {
    let fields = entry.fields();
    reply.bulk(&entry.id.text());
    reply.array(fields.len() * 2);
    for (name, value) in fields {
        reply.item(name);
        reply.item(value);
    }
}

#[inline]
fn reply_entries<'a>(reply: &mut dyn Reply, entries: impl Iterator<Item = StreamEntry<'a>>) {
    let (array, mut len) = (reply.open_array(), 0);
    entries.for_each(|entry| {
        reply_entry(reply, entry);
        len += 1;
    });
    reply.close_array(array, len);
}

#[cold]
fn no_key_or_group(key: &[u8], group: &[u8], after: &str) -> Error {
    Error::new([b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'", after.as_bytes()].concat())
}

#[cold]
fn no_group(key: &[u8], group: &[u8]) -> Error {
    Error::new([b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"].concat())
}

#[cold]
fn bad_subcommand(command: &str, subcommand: &[u8]) -> Error {
    let before = "ERR unknown subcommand or wrong number of arguments for '";
    Error::quoting(before, subcommand, &format!("'. Try {command} HELP."))
}
