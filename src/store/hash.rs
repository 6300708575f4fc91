//! Hashes. A small one is packed as field, value, field, value, in order of insertion.
//!
//! Only the large form holds deadlines, so a hash takes that form when one of its fields is first given one.

use std::ops::Range;

use super::packed::{self, Buffer, Items, MAX_BYTES, MAX_ITEMS};
use super::{Collection, Duplicate, Editor, Kind, Members, Record, Type};

pub struct Hash;

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn view(record: &Record, horizon: u64) -> HashView<'_> {
        HashView { packed: record.value(), count: record.count(), large: record.collection(), horizon }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<u64>,
}

impl<'a> Field<'a> {
    #[inline]
    fn of(record: &'a Record) -> Self {
        Self { name: record.key(), value: record.value(), deadline: record.deadline() }
    }

    #[inline]
    fn to_record(self) -> Record {
        Record::packed(Kind::Hash, self.name, self.value, 0).with_deadline(self.deadline)
    }

    #[inline]
    fn packed_size(self) -> usize {
        packed::size(self.name.len()) + packed::size(self.value.len())
    }

    #[inline]
    fn pack(self, out: &mut [u8]) {
        packed::write(packed::write(out, self.name), self.value);
    }
}

#[inline]
fn unpack(bytes: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut items = Items(bytes);
    std::iter::from_fn(move || Some(Field { name: items.next()?, value: items.next()?, deadline: None }))
}

/// A packed field, and where it lies together with its value.
#[inline]
fn find<'a>(bytes: &'a [u8], name: &[u8]) -> Option<(Field<'a>, Range<usize>)> {
    let mut items = Items(bytes);
    loop {
        let start = bytes.len() - items.0.len();
        let field = Field { name: items.next()?, value: items.next()?, deadline: None };
        if packed::same(field.name, name) {
            return Some((field, start..bytes.len() - items.0.len()));
        }
    }
}

/// A hash without its overdue fields. The default is an empty one.
#[derive(Clone, Copy, Default)]
pub struct HashView<'a> {
    packed: &'a [u8],
    count: usize,
    large: Option<&'a Members<Hash>>,
    horizon: u64,
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.large {
            Some(large) if self.has_overdue() => {
                large.table().len() - large.deadlines().map_or(0, |deadlines| deadlines.count_before(self.horizon))
            }
            Some(large) => large.table().len(),
            None => self.count,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The earliest deadline of any field, overdue or not.
    #[inline]
    pub fn next_deadline(self) -> Option<u64> {
        self.large?.next_deadline()
    }

    #[inline]
    pub fn has_overdue(self) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline < self.horizon)
    }

    /// The hidden fields, earliest first.
    pub fn overdue(self) -> impl Iterator<Item = &'a Record> {
        let by_deadline = self.large.and_then(Members::deadlines).into_iter().flat_map(|deadlines| deadlines.iter());
        by_deadline.take_while(move |record| record.is_overdue(self.horizon))
    }

    /// The hidden field of this name.
    pub fn get_overdue(self, name: &[u8]) -> Option<&'a Record> {
        self.large?.table().get(name).filter(|record| record.is_overdue(self.horizon))
    }

    #[inline]
    fn live(self, record: &'a Record) -> Option<Field<'a>> {
        (!record.is_overdue(self.horizon)).then(|| Field::of(record))
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        match self.large {
            Some(large) => self.live(large.table().get(name)?),
            None => Some(find(self.packed, name)?.0),
        }
    }

    #[inline]
    pub fn value(self, name: &[u8]) -> Option<&'a [u8]> {
        Some(self.get(name)?.value)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let records = self.large.into_iter().flat_map(|large| large.table().iter());
        unpack(self.packed).chain(records.filter_map(move |record| self.live(record)))
    }

    /// As [`Table::scan`](super::Table::scan). A packed hash is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        unpack(self.packed).for_each(&mut visit);
        let visit_live = |record| self.live(record).into_iter().for_each(&mut visit);
        self.large.map_or(0, |large| large.table().scan(cursor, count, visit_live))
    }

    /// Whether [`HashView::random`] takes about constant time.
    pub fn picks_quickly(self) -> bool {
        self.large.is_some_and(|large| self.len() >= large.table().len() / 16)
    }

    pub fn random(self) -> Option<Field<'a>> {
        match (self.large, self.len()) {
            (_, 0) => None,
            (Some(large), _) if self.picks_quickly() => {
                std::iter::from_fn(|| large.table().random()).find_map(|record| self.live(record))
            }
            (_, len) => self.iter().nth(fastrand::usize(..len)),
        }
    }
}

/// Overdue fields count as present here: callers remove those that they are about to name.
impl Editor<'_, Hash> {
    /// Shows `decide` the field, and stores the value and deadline that it returns, if any.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        name: &[u8],
        decide: impl FnOnce(Option<Field>) -> Option<(V, Option<u64>)>,
    ) -> bool {
        let view = self.view().unwrap_or_default();
        if view.large.is_some() {
            return self.update_large(name, |old| {
                decide(old).map(|(value, deadline)| Field { name, value: value.as_ref(), deadline }.to_record())
            });
        }
        let (old, at) = find(view.packed, name).unzip();
        let Some((value, deadline)) = decide(old) else { return false };
        let field = Field { name, value: value.as_ref(), deadline };
        let count = view.count + usize::from(old.is_none());
        let at = at.unwrap_or(view.packed.len()..view.packed.len());
        if view.count == 0 {
            let mut hash = HashBuilder::default();
            hash.push(field);
            self.put_built(hash);
        } else if deadline.is_none() && fits(count, view.packed.len() - at.len() + field.packed_size()) {
            field.pack(self.splice(at, field.packed_size(), count as u8));
        } else {
            self.enlarge();
            self.update_large(name, |_| Some(field.to_record()));
        }
        true
    }

    /// Returns whether the field is new. It is left without a deadline.
    #[inline]
    pub fn set(&mut self, name: &[u8], value: &[u8]) -> bool {
        let mut is_new = false;
        self.update(name, |old| {
            is_new = old.is_none();
            Some((value, None))
        });
        is_new
    }

    /// Returns how many of the fields are new.
    #[inline]
    pub fn set_all(&mut self, pairs: &[[&[u8]; 2]]) -> usize {
        if !self.exists() {
            let mut hash = HashBuilder::expecting(pairs.len());
            if pairs.iter().all(|[name, value]| hash.add(name, value, None).is_ok()) {
                self.put_built(hash);
                return pairs.len();
            }
        }
        pairs.iter().filter(|[name, value]| self.set(name, value)).count()
    }

    /// Does nothing to a missing field.
    pub fn set_field_deadline(&mut self, name: &[u8], deadline: Option<u64>) {
        if self.view().is_some_and(|view| view.large.is_none() && deadline.is_some() && view.get(name).is_some()) {
            self.enlarge();
        }
        self.update_large(name, |old| Some(Field { deadline, ..old? }.to_record()));
    }

    #[inline]
    pub fn remove_field(&mut self, name: &[u8]) -> bool {
        let view = self.view().unwrap_or_default();
        let (count, removed) = match view.large {
            Some(large) => (
                large.table().len(),
                self.change_large(|large: &mut Members<Hash>, changed| large.remove(name, changed)) == Some(true),
            ),
            None => {
                let (count, Some((_, at))) = (view.count, find(view.packed, name)) else { return false };
                self.splice(at, 0, count as u8 - 1);
                (count, true)
            }
        };
        if removed && count == 1 {
            self.remove_emptied();
        }
        removed
    }

    #[inline]
    fn update_large(&mut self, name: &[u8], decide: impl FnOnce(Option<Field>) -> Option<Record>) -> bool {
        let decide = |old: Option<&Record>| decide(old.map(Field::of));
        self.change_large(|large: &mut Members<Hash>, changed| large.update(name, changed, decide)) == Some(true)
    }

    #[cold]
    fn enlarge(&mut self) {
        let view = self.view().unwrap_or_default();
        let record = Record::large(self.key(), enlarged(view.packed, view.count + 1));
        self.put_value(record);
    }

    #[inline]
    fn put_built(&mut self, hash: HashBuilder) {
        if let Some(record) = hash.finish(self.key()) {
            self.put_value(record);
        }
    }
}

#[inline]
fn fits(count: usize, bytes: usize) -> bool {
    count <= MAX_ITEMS && bytes <= MAX_BYTES
}

fn enlarged(packed: &[u8], expected: usize) -> Members<Hash> {
    let mut large = Members::expecting(expected);
    for field in unpack(packed) {
        large.load(field.name, || field.to_record());
    }
    large
}

/// Makes a hash in bulk.
#[derive(Default)]
pub struct HashBuilder {
    packed: Buffer,
    count: usize,
    large: Option<Members<Hash>>,
    expected: usize,
}

impl HashBuilder {
    /// `len` is only a hint, and may come from untrusted input.
    #[inline]
    pub fn expecting(len: usize) -> Self {
        Self { expected: len, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>) -> Result<(), Duplicate> {
        let is_new = find(&self.packed, name).is_none() && self.push(Field { name, value, deadline });
        if is_new { Ok(()) } else { Err(Duplicate) }
    }

    /// Adds a field that is not among the packed ones.
    #[inline]
    fn push(&mut self, field: Field) -> bool {
        self.count += 1;
        let count = self.count.max(self.expected);
        if self.large.is_none() && field.deadline.is_none() && fits(count, self.packed.len() + field.packed_size()) {
            field.pack(packed::grow(&mut self.packed, field.packed_size()));
            return true;
        }
        let large = self.large.get_or_insert_with(|| enlarged(&std::mem::take(&mut self.packed), count));
        large.load(field.name, || field.to_record())
    }

    /// `None` if nothing was added.
    #[inline]
    pub fn finish(self, key: &[u8]) -> Option<Record> {
        match self.large {
            Some(large) => Some(Record::large(key, large)),
            None => (self.count > 0).then(|| Record::packed(Kind::Hash, key, &self.packed, self.count as u8)),
        }
    }
}
