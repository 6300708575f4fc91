use std::collections::BTreeMap;
use std::io::Read;

use super::format::{layout, opcode};
use super::*;
use crate::store::{
    Hash, HashBuilder, Kind, List, ListBuilder, Moment, Record, Set, SetBuilder, SortedSet, SortedSetBuilder, Store,
    Tracking, Type,
};

const MOMENT: Moment = Moment { now: 0, horizon: 0, tracking: Tracking::Recency, touches: true };

/// A record's value in a form that does not depend on how it is stored.
fn describe(record: &Record) -> Vec<String> {
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let mut items: Vec<_> = match record.kind() {
        Kind::List => return List::view(record, 0).iter().map(|item| text(&item.text())).collect(),
        Kind::Set => Set::view(record, 0).iter().map(|member| text(&member)).collect(),
        Kind::SortedSet => {
            SortedSet::view(record, 0).iter().map(|(m, score)| format!("{}={score}", text(&m))).collect()
        }
        Kind::Hash => Hash::view(record, 0).iter().map(|field| format!("{field:?}")).collect(),
        Kind::String => vec![text(&crate::store::Str::view(record, 0).whole())],
        Kind::Stream => Vec::new(),
    };
    items.sort();
    items
}

fn contents(store: &Store) -> BTreeMap<(usize, Vec<u8>), String> {
    let databases = store.databases().iter().enumerate();
    let records = databases.flat_map(|(db, database)| database.table().iter().map(move |record| (db, record)));
    records
        .map(|(db, record)| ((db, record.key().to_vec()), format!("{:?} {:?}", record.deadline(), describe(record))))
        .collect()
}

/// One key of each type with `len` items, and a hash whose fields have deadlines.
fn samples(len: u64) -> Vec<Record> {
    let (mut list, mut set, mut sorted) = (ListBuilder::default(), SetBuilder::default(), SortedSetBuilder::default());
    let (mut hash, mut expiring) = (HashBuilder::default(), HashBuilder::default());
    for n in 0..len {
        let item = if n % 3 == 0 { (n * n * n * 977).to_string() } else { format!("item{n}") }.into_bytes();
        list.push(&item);
        set.add(&item).unwrap();
        sorted.push(&item, n as f64 / 3.0);
        hash.add(&item, &item, None).unwrap();
        expiring.add(&item, b"-5", (n % 2 == 0).then_some(5000 - n)).unwrap();
    }
    let key = |name| format!("{name}{len}").into_bytes();
    let string = Record::string(&key("string"), &vec![b'x'; len as usize * 1000]).with_deadline(Some(len));
    let sorted = sorted.finish(&key("sorted")).unwrap();
    let others = [list.finish(&key("list")), set.finish(&key("set")), sorted, hash.finish(&key("hash"))];
    others.into_iter().chain([Some(string), expiring.finish(&key("expiring"))]).flatten().collect()
}

fn store_of(records: impl IntoIterator<Item = Record>) -> Store {
    let mut store = Store::new(4);
    for (at, record) in records.into_iter().enumerate() {
        store.load(at % 2 * 3, record, &MOMENT);
    }
    store
}

fn encode(store: &Store, dialect: Dialect) -> Vec<u8> {
    let (libraries, aux) = (vec![b"#!lua name=a".to_vec()], vec![(b"name".to_vec(), b"7".to_vec())]);
    let mut bytes = Vec::new();
    write_snapshot(&mut bytes, Image { databases: store.snapshot(), libraries, aux }, dialect).unwrap();
    bytes
}

fn decode(bytes: &[u8]) -> Result<Loaded> {
    read_snapshot(&mut Reader::of_slice(bytes), 4, &MOMENT)
}

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(1 + self.0.len() % 997);
        self.0.read(&mut buffer[..len])
    }
}

#[test]
fn a_snapshot_comes_back_in_each_dialect() {
    let many = (0..3000).map(|n| Record::string(n.to_string().as_bytes(), b"v"));
    let store = store_of([1, 20, 700].into_iter().flat_map(samples).chain(many));
    for (dialect, header) in [(Dialect::Redis, b"REDIS0012"), (Dialect::Valkey, b"VALKEY080")] {
        let bytes = encode(&store, dialect);
        assert!(bytes.starts_with(header));
        let loaded = read_snapshot(&mut Reader::of_stream(&mut Trickle(&bytes)), 4, &MOMENT).unwrap();
        assert_eq!(contents(&loaded.store), contents(&store));
        assert_eq!((loaded.aux("name"), &loaded.libraries[0][..]), (Some(&b"7"[..]), &b"#!lua name=a"[..]));
    }
    assert!(encode(&store_of([Record::string(b"k", b"v")]), Dialect::Valkey).starts_with(b"REDIS0011"));
}

#[test]
fn every_cut_and_every_changed_byte_is_an_error() {
    let bytes =
        encode(&store_of(samples(2).into_iter().filter(|record| record.kind() != Kind::String)), Dialect::Redis);
    for at in 0..bytes.len() {
        assert!(decode(&bytes[..at]).is_err(), "cut at {at}");
        for mask in [1, 0x40, 0x80, 0xff] {
            let mut changed = bytes.clone();
            changed[at] ^= mask;
            assert!(decode(&changed).is_err(), "byte {at} changed by {mask}");
        }
    }
}

/// A payload whose checksum was not computed.
fn unchecked(body: &[u8]) -> Vec<u8> {
    [body, &[14, 0], &[0; 8]].concat()
}

#[test]
fn a_huge_declared_length_takes_no_memory() {
    let huge = [0x81, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
    for layout in 0..30 {
        assert!(payload::read_value(&unchecked(&[&[layout], &huge[..], b"\x01a"].concat()), b"k").is_err());
    }
    let hinted = [b"REDIS0011", &[opcode::SIZE_HINT][..], &huge, b"\x00\x00\x01k\x01v\xff", &[0; 8]].concat();
    assert_eq!(contents(&decode(&hinted).unwrap().store).len(), 1);
}

#[test]
fn the_layouts_of_redis_6_load() {
    let items = b"\x00\x01a\x03\xf2\x02\x01b\x03\xfe\xfb\x03\xc0\x00\x01\x04\xf0\xff\xff\x7f\xff";
    let ziplist = [&[10 + items.len() as u8; 2][..], &[0, 0, 0, 0, 0, 0, 0, 6, 0], items].concat();
    let read = |head: &[u8]| describe(&payload::read_value(&unchecked(&[head, &ziplist].concat()), b"k").unwrap());
    assert_eq!(read(&[layout::LIST_OF_ZIPLISTS, 1]), ["a", "1", "b", "-5", "256", "8388607"]);
    assert_eq!(read(&[layout::SORTED_SET_ZIPLIST]), ["256=8388607", "a=1", "b=-5"]);
    assert_eq!(read(&[layout::HASH_ZIPLIST]).len(), 3);
}

#[test]
fn what_cannot_be_held_is_refused_by_name() {
    let error = decode(b"REDIS0014\x1c\x06sparse\x00").err().unwrap();
    assert_eq!(error.to_string(), "key \"sparse\": this server cannot hold an array");
    assert!(matches!(decode(b"REDIS0015\xff"), Err(Error::Version(15))));
    assert!(matches!(decode(b"REDIS0011\xfe\x04"), Err(Error::Database(4))));
}

#[test]
fn state_that_a_module_keeps_outside_its_keys_is_left_out() {
    let bytes = [&b"REDIS0012\xf7\x81moduleid\x02\x02\x02\x00\x05\x01x\x00\x00\x01k\x01v\xff"[..], &[0; 8]].concat();
    assert_eq!(contents(&decode(&bytes).unwrap().store).len(), 1);
}
