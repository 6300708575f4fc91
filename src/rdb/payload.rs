//! What `DUMP` and `FUNCTION DUMP` return: a body, the format version (u16) and a checksum of both (u64).

use super::format::{CHECKSUM, layout, opcode};
use super::read_value::ValueReader;
use super::stream::{pack_producers, producers_of};
use super::write_value::{layout_of, write_value};
use super::{Dialect, Error, Reader, Result, Writer};
use crate::store::Record;

/// Redis 8.6's, the first in which a stream has its producers.
const VERSION_WITH_PRODUCERS: u16 = 13;

/// Adds the footer to a body that was written to memory.
fn seal(mut body: Writer, version: u16) -> Vec<u8> {
    body.bytes(&version.to_le_bytes());
    body.checksum();
    body.into_bytes()
}

/// Checks the footer and returns the body. Fails with [`Error::Version`] or [`Error::Checksum`].
fn open(payload: &[u8]) -> Result<(&[u8], Dialect)> {
    let (covered, checksum) = payload.split_last_chunk().ok_or(Error::Checksum)?;
    let (body, version) = covered.split_last_chunk().ok_or(Error::Checksum)?;
    // Zero stands for "not computed", as in Redis.
    if ![0, crc_fast::checksum(CHECKSUM, covered)].contains(&u64::from_le_bytes(*checksum)) {
        return Err(Error::Checksum);
    }
    Ok((body, Dialect::of_version(u16::from_le_bytes(*version))?))
}

/// The dialect of a payload, if every server that speaks that dialect takes it.
pub fn portable_dialect(payload: &[u8]) -> Option<Dialect> {
    let (covered, checksum) = payload.split_last_chunk::<8>()?;
    let version = u16::from_le_bytes(*covered.last_chunk()?);
    Dialect::of_version(version).ok().filter(|dialect| version <= dialect.version() && *checksum != [0; 8])
}

/// The payload of `DUMP`. The key and its deadline are not part of it. `if_needed` is used only for what the common
/// dialect cannot hold. Of those, only Redis's has a place for a stream's producers.
pub fn dump_value(record: &Record, if_needed: Dialect) -> Vec<u8> {
    let dialect = if record.has_part_with_deadline() { if_needed } else { Dialect::Common };
    let (mut body, producers) = (Writer::in_memory(), producers_of(record).filter(|_| if_needed == Dialect::Redis));
    // Packed items are shorter than their text.
    body.reserve(2 * record.memory());
    body.byte(if producers.is_some() { layout::STREAM_4 } else { layout_of(record, dialect) });
    write_value(&mut body, record, dialect);
    let Some(producers) = producers else { return seal(body, dialect.version()) };
    body.bytes(&pack_producers(producers));
    seal(body, VERSION_WITH_PRODUCERS)
}

/// The value in a payload of `DUMP`, as a record for `key`.
pub fn read_value(payload: &[u8], key: &[u8]) -> Result<Record> {
    let (body, dialect) = open(payload)?;
    let mut body = Reader::of_slice(body);
    let layout = body.byte()?;
    let record = ValueReader::new(dialect).read(&mut body, layout, key)?;
    record.filter(|_| body.unread().is_empty()).ok_or(Error::Damaged("the payload is not one value"))
}

/// The payload of `FUNCTION DUMP` for these library sources.
pub fn dump_libraries(sources: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut body = Writer::in_memory();
    for source in sources {
        body.byte(opcode::LIBRARY);
        body.string(source.as_ref());
    }
    seal(body, Dialect::Common.version())
}

/// The library sources in a payload of `FUNCTION DUMP`.
pub fn read_libraries(payload: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut body, mut sources) = (Reader::of_slice(open(payload)?.0), Vec::new());
    while !body.unread().is_empty() {
        match body.byte()? {
            opcode::LIBRARY => sources.push(body.string()?.to_vec()),
            opcode::EARLY_FUNCTION => return Err(Error::Unsupported("functions from a pre-release of Redis 7.0")),
            _ => return Err(Error::Damaged("given type is not a function")),
        }
    }
    Ok(sources)
}
