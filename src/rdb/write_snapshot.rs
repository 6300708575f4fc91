//! Writes a whole snapshot.

use std::io::{self, Write};
use std::time::SystemTime;

use super::format::opcode;
use super::stream::{PRODUCERS_FIELD, pack_producers, producers_of};
use super::write_value::{layout_of, write_value};
use super::{Aux, Dialect, Writer};
use crate::store::{Database, Record, Snapshot};

/// The aux field that marks a snapshot as written by this server.
pub const VERSION_FIELD: &str = "moonwake-ver";

/// The aux field with a shard's [`Holding`](crate::cluster::Holding).
pub(super) const HOLDING_FIELD: &[u8] = b"moonwake-holding";
/// After this aux field come the keys of a move that has not been committed. Other servers see them as database 1.
pub(super) const INCOMING_FIELD: &[u8] = b"moonwake-incoming";

/// Everything that a snapshot holds.
pub struct Image {
    pub databases: Snapshot,
    /// The source of each function library.
    pub libraries: Vec<Vec<u8>>,
    pub aux: Aux,
}

/// Whether the snapshot needs more than [`Dialect::Common`].
pub fn has_field_deadlines(databases: &[Database]) -> bool {
    databases.iter().any(Database::has_part_with_deadline)
}

/// Writes the common dialect if it can, and otherwise `for_fields`. Memory is let go of as it is written.
pub fn write_snapshot(sink: &mut dyn Write, image: Image, for_fields: Dialect) -> io::Result<()> {
    let Snapshot { databases, holding, incoming } = image.databases;
    let dialect = match (has_field_deadlines(&databases) || has_field_deadlines(incoming.as_slice()), for_fields) {
        (false, _) => Dialect::Common,
        (true, Dialect::Common) => return Err(io::Error::other("RDB version 11 cannot hold a field's deadline")),
        (true, dialect) => dialect,
    };
    let mut out = Writer::to_stream(sink);
    out.bytes(dialect.header().as_bytes());
    write_aux(&mut out, &image.aux);
    holding.inspect(|holding| write_field(&mut out, HOLDING_FIELD, &holding.encode()));
    for source in &image.libraries {
        out.byte(opcode::LIBRARY);
        out.string(source);
    }
    for (index, database) in databases.into_iter().enumerate() {
        if !database.table().is_empty() {
            write_database(&mut out, index, database, dialect)?;
        }
    }
    if let Some(incoming) = incoming {
        write_field(&mut out, INCOMING_FIELD, b"");
        write_database(&mut out, 1, incoming, dialect)?;
    }
    out.byte(opcode::END);
    out.checksum();
    out.finish()
}

fn write_aux(out: &mut Writer, more: &Aux) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
    let own =
        [("redis-ver", crate::protocol::REDIS_VERSION), (VERSION_FIELD, env!("CARGO_PKG_VERSION")), ("ctime", &now)];
    let own = own.into_iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    for (name, value) in own.chain(more.iter().map(|(name, value)| (&name[..], &value[..]))) {
        write_field(out, name, value);
    }
}

fn write_field(out: &mut Writer, name: &[u8], value: &[u8]) {
    out.byte(opcode::AUX);
    out.string(name);
    out.string(value);
}

fn write_database(out: &mut Writer, index: usize, database: Database, dialect: Dialect) -> io::Result<()> {
    out.byte(opcode::SELECT);
    out.length(index as u64);
    out.byte(opcode::SIZE_HINT);
    out.length(database.table().len() as u64);
    out.length(database.volatile_len() as u64);
    database.consume(|record| {
        write_key(out, record, dialect);
        out.check()
    })
}

#[inline(always)]
pub(super) fn write_key(out: &mut Writer, record: &Record, dialect: Dialect) {
    if let Some(producers) = producers_of(record) {
        write_field(out, PRODUCERS_FIELD, &pack_producers(producers));
    }
    if let Some(deadline) = record.deadline() {
        out.byte(opcode::DEADLINE_MILLIS);
        out.word(deadline);
    }
    out.byte(layout_of(record, dialect));
    out.string(record.key());
    write_value(out, record, dialect);
}
