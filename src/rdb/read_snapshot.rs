//! Reads a whole snapshot into a new store. Overdue keys are kept: whether they go is the caller's decision.

use super::format::opcode;
use super::read_value::ValueReader;
use super::stream::{PRODUCERS_FIELD, read_producers};
use super::write_snapshot::{HOLDING_FIELD, INCOMING_FIELD};
use super::{Aux, Dialect, Error, Reader, Result};
use crate::cluster::{Holding, SlotSet};
use crate::store::{Kind, Layout, Moment, Record, Store, hash_key};

/// Keys are stored this many at a time, so that their cache misses overlap.
const BATCH: usize = 32;
/// A database's declared size is believed once one in this many of its keys has arrived.
const PROOF: usize = 32;
const FIRST_VERSION_WITH_CHECKSUM: u16 = 5;

pub struct Loaded {
    pub store: Store,
    /// The source of each function library.
    pub libraries: Vec<Vec<u8>>,
    pub aux: Aux,
}

impl Loaded {
    pub fn empty(layout: impl Into<Layout>) -> Self {
        Self { store: Store::new(layout), libraries: Vec::new(), aux: Vec::new() }
    }

    /// As [`read_snapshot`], but what came before an error is kept.
    pub fn read(&mut self, input: &mut Reader, moment: &Moment) -> Result<()> {
        let mut filler = Filler::new(&mut self.store, moment);
        let outcome = read_records(input, &mut filler, &mut self.libraries, &mut self.aux);
        outcome.and(filler.store_waiting())
    }

    pub fn aux(&self, name: &str) -> Option<&[u8]> {
        self.aux.iter().find(|(field, _)| field == name.as_bytes()).map(|(_, value)| &value[..])
    }
}

/// The aux fields at the front of a snapshot, as far as they can be read.
pub fn read_leading_aux(input: &mut Reader) -> Aux {
    let has_header = input.array::<9>().is_ok();
    let field = || {
        input.byte().ok().filter(|opcode| has_header && *opcode == opcode::AUX)?;
        Some((input.string().ok()?.to_vec(), input.string().ok()?.to_vec()))
    };
    std::iter::from_fn(field).collect()
}

/// Reads up to the end of the checksum. After an error, the reader's position is where it was found.
pub fn read_snapshot(input: &mut Reader, layout: impl Into<Layout>, moment: &Moment) -> Result<Loaded> {
    let mut loaded = Loaded::empty(layout);
    loaded.read(input, moment).map(|()| loaded)
}

/// Adds the keys of a [`Parcel`](super::Parcel) to a store.
pub fn read_parcel(parcel: &[u8], store: &mut Store, moment: &Moment) -> Result<()> {
    let mut filler = Filler { joins_streams: true, ..Filler::new(store, moment) };
    read_records(&mut Reader::of_slice(parcel), &mut filler, &mut Vec::new(), &mut Vec::new())?;
    filler.store_waiting()
}

fn read_records(input: &mut Reader, filler: &mut Filler, libraries: &mut Vec<Vec<u8>>, aux: &mut Aux) -> Result<()> {
    let (dialect, version) = Dialect::of_header(&input.array()?)?;
    let (mut values, mut key, mut deadline) = (ValueReader::new(dialect), Vec::new(), None);
    loop {
        match input.byte()? {
            opcode::END => break,
            opcode::SELECT => filler.select(input.length()?)?,
            opcode::SIZE_HINT => filler.expect(false, [input.length()?, input.length()?][0])?,
            opcode::DEADLINE_MILLIS => deadline = Some(input.word()?.cast_signed()),
            opcode::DEADLINE_SECONDS => deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000),
            opcode::AUX => match (input.string()?.to_vec(), input.string()?) {
                (name, value) if name == PRODUCERS_FIELD => {
                    values.producers = read_producers(&mut Reader::of_slice(value))?;
                }
                (name, value) if name == HOLDING_FIELD => {
                    let holding =
                        Holding::decode(value).or(Err(Error::Unsupported("its record of the shard's slots")))?;
                    filler.store.set_holding(holding, &SlotSet::NONE);
                }
                (name, _) if name == INCOMING_FIELD => filler.start_incoming()?,
                (name, value) => aux.push((name, value.to_vec())),
            },
            opcode::LIBRARY => libraries.push(input.string()?.to_vec()),
            opcode::IDLE => drop(input.length()?),
            opcode::FREQUENCY => drop(input.byte()?),
            opcode::SLOT_INFO => filler.expect(true, [input.length()?, input.length()?, input.length()?][1])?,
            opcode::MODULE_AUX => skip_module_aux(input)?,
            opcode::EARLY_FUNCTION => return Err(Error::Unsupported("functions from a pre-release of Redis 7.0")),
            opcode::EXTENSION => return Err(Error::Unsupported("a module's data on a key, or a slot being imported")),
            layout => {
                input.string_into(&mut key)?;
                let deadline = deadline.take().filter(|deadline| *deadline != -1);
                if let Some(record) = values.read(input, layout, &key).map_err(|error| error.at_key(&key))? {
                    filler.add(record.with_deadline(deadline.map(|deadline| deadline.max(0) as u64)))?;
                }
            }
        }
    }
    // Zero stands for "not computed".
    if version >= FIRST_VERSION_WITH_CHECKSUM && ![0, input.checksum()].contains(&input.word()?) {
        return Err(Error::Checksum);
    }
    Ok(())
}

/// Redis 8 ships with modules that write such a record even if they were never used. Their keys are still refused.
fn skip_module_aux(input: &mut Reader) -> Result<()> {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let id = input.length()?;
    let name: String = (0..9).map(|at| char::from(ALPHABET[(id >> (58 - 6 * at)) as usize & 63])).collect();
    tracing::warn!("Leaving out the state that the module '{name}' keeps outside its keys");
    loop {
        match input.length()? {
            0 => return Ok(()),
            1 | 2 => drop(input.length()?),
            3 => drop(input.array::<4>()?),
            4 => drop(input.word()?),
            5 => drop(input.string()?),
            _ => return Err(Error::Damaged("a module's record is malformed")),
        }
    }
}

struct Filler<'a> {
    store: &'a mut Store,
    moment: &'a Moment,
    db: usize,
    /// The keys from here on are those of a move that has not been committed.
    is_incoming: bool,
    joins_streams: bool,
    /// The size that the database or slot claims, until it has been sized.
    declared: usize,
    waiting: Vec<Record>,
}

impl<'a> Filler<'a> {
    fn new(store: &'a mut Store, moment: &'a Moment) -> Self {
        Self { store, moment, db: 0, is_incoming: false, joins_streams: false, declared: 0, waiting: Vec::new() }
    }

    /// Notes the declared size of a database, or of a slot, if that is what a table holds.
    fn expect(&mut self, of_slot: bool, count: u64) -> Result<()> {
        if of_slot == self.store.databases()[self.db].table().is_by_slot() {
            self.store_waiting()?;
            self.declared = count as usize;
        }
        Ok(())
    }

    fn start_incoming(&mut self) -> Result<()> {
        self.store_waiting()?;
        (self.db, self.is_incoming) = (0, true);
        Ok(())
    }

    fn select(&mut self, db: u64) -> Result<()> {
        self.store_waiting()?;
        if self.is_incoming {
            return Ok(());
        }
        if db >= self.store.databases().len() as u64 {
            return Err(Error::Database(db));
        }
        self.db = db as usize;
        Ok(())
    }

    #[inline]
    fn add(&mut self, record: Record) -> Result<()> {
        self.waiting.push(record);
        if self.waiting.len() < BATCH.max(self.declared / PROOF) { Ok(()) } else { self.store_waiting() }
    }

    fn store_waiting(&mut self) -> Result<()> {
        let believed = std::mem::take(&mut self.declared).min(self.waiting.len() * PROOF);
        let store = if self.is_incoming { self.store.incoming_mut() } else { Some(&mut *self.store) };
        let store = store.ok_or(Error::Damaged("it has the keys of a move, and no record of that move"))?;
        if let Some(first) = self.waiting.first() {
            store.reserve(self.db, first.key(), believed);
            let table = store.databases()[self.db].table().table_for(first.key(), None);
            self.waiting.iter().take(BATCH).for_each(|record| table.prefetch_bucket(hash_key(record.key())));
        }
        for record in self.waiting.drain(..) {
            if self.joins_streams && record.kind() == Kind::Stream && store.join_stream(&record, self.moment) {
                continue;
            }
            if let Some(twin) = store.load(self.db, record, self.moment) {
                return Err(Error::Damaged("it appears twice").at_key(twin.key()));
            }
        }
        Ok(())
    }
}
