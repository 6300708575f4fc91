//! Strings, deadlines and the running totals against a simple model, through undo and snapshots.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<u64>)>;

fn contents(database: &Database) -> Model {
    let entry = |it: &Record| (it.key().to_vec(), (Str::view(it, 0).whole().into_owned(), it.deadline()));
    database.table().iter().map(entry).collect()
}

fn change(store: &mut Store, model: &mut Model, random: &mut Rng, key: &[u8], length: impl Fn(&mut Rng) -> usize) {
    let moment = Moment::loading(0, Tracking::Recency);
    let mut string = store.open(0, key, &moment).into_editor::<Str>().unwrap();
    let bytes = vec![random.u8(1..); length(random)];
    match random.u8(..8) {
        0 | 1 => assert_eq!(string.remove(), model.remove(key).is_some()),
        2 => {
            let deadline = random.bool().then(|| random.u64(1..1000));
            string.set_deadline(deadline);
            model.get_mut(key).into_iter().for_each(|entry| entry.1 = deadline);
        }
        3 => {
            string.set(&bytes);
            model.entry(key.to_vec()).or_default().0 = bytes;
        }
        _ => {
            let (offset, (value, _)) = (length(random), model.entry(key.to_vec()).or_default());
            string.write(offset, &bytes);
            value.resize(value.len().max(offset + bytes.len()), 0);
            value[offset..offset + bytes.len()].copy_from_slice(&bytes);
            let part = length(random).min(value.len())..length(random);
            assert!(
                *string.string().part(part.clone()) == *value.get(part.start..part.end.min(value.len())).unwrap_or(&[])
            );
        }
    }
}

fn check_searches(store: &mut Store, model: &Model, now: u64) {
    let due_before =
        |end| BTreeSet::from_iter(model.iter().filter(|it| it.1.1.is_some_and(|at| at < end)).map(|it| it.0.clone()));
    let (mut sweep, mut found) = (Sweep::default(), BTreeSet::new());
    while store.sweep(0, &mut sweep, now, |key| assert!(found.insert(key.to_vec()))) {}
    assert_eq!(found, due_before(now));
    for (volatile, expected) in [(true, due_before(u64::MAX)), (false, model.keys().cloned().collect())] {
        let mut sampled = BTreeSet::new();
        store.sample(volatile, usize::MAX, |_, _, record| assert!(sampled.insert(record.key().to_vec())));
        assert_eq!(sampled, expected);
    }
    let (keys, mut scanned, mut cursor) = (store.databases()[0].table(), Vec::new(), 0);
    while let next @ 1.. = keys.scan(cursor, 7, None, |record| scanned.push(record.key().to_vec())) {
        cursor = next;
    }
    scanned.sort();
    assert!(scanned.iter().eq(model.keys()) && keys.len() == model.len());
    assert_eq!(keys.random().is_some_and(|record| model.contains_key(record.key())), !model.is_empty());
    assert_eq!(store.databases()[0].volatile_len(), due_before(u64::MAX).len());
    let bytes = store.databases()[0].table().iter().map(|record| record.memory() + Table::BYTES_PER_RECORD);
    assert_eq!(store.data_bytes(), bytes.sum::<usize>());
}

fn check(layout: Layout, keys: u16, changes: usize, length: impl Fn(&mut Rng) -> usize + Copy) {
    let (mut random, mut store, mut model) = (Rng::with_seed(1), Store::new(layout), Model::new());
    for round in 0..60 {
        let before = model.clone();
        let savepoint = (round % 4 > 0).then(|| store.savepoint());
        let snapshot = (round % 3 == 0).then(|| store.snapshot());
        if round % 25 == 22 {
            store.flush(0, 0);
            model.clear();
        }
        for _ in 0..random.usize(..changes) {
            // Half the keys share a few slots, and the others have one each.
            let number = random.u16(..keys);
            let key = if number % 2 == 0 { format!("{{{}}}{number}", number % 6) } else { number.to_string() };
            change(&mut store, &mut model, &mut random, key.as_bytes(), length);
        }
        match savepoint {
            Some(savepoint) if random.bool() => {
                store.roll_back(savepoint);
                model = before.clone();
            }
            Some(savepoint) => store.keep(savepoint),
            None => {}
        }
        assert!(contents(&store.databases()[0]) == model);
        check_searches(&mut store, &model, random.u64(..1000));
        snapshot.inspect(|snapshot| assert!(contents(&snapshot[0]) == before));
    }
}

#[test]
fn many_short_strings() {
    check(Layout::Databases(1), 1500, 600, |random| random.usize(..40));
}

#[test]
fn many_short_strings_by_slot() {
    check(Layout::Slots, 1500, 600, |random| random.usize(..40));
}

#[test]
fn strings_on_both_sides_of_a_piece() {
    check(Layout::Databases(1), 3, 12, |random| {
        [0, 0, 8 << 10, 16 << 10, 60 << 10, 120 << 10][random.usize(..6)].max(3) + random.usize(..6) - 3
    });
}

#[test]
fn by_slot_every_key_has_the_same_chance() {
    let (mut store, moment) = (Store::new(Layout::Slots), Moment::loading(0, Tracking::Recency));
    let keys = (0..3000).map(|number| format!("{{crowd}}{number}")).chain((0..1000).map(|number| number.to_string()));
    keys.for_each(|key| drop(store.load(0, Record::string(key.as_bytes(), b""), &moment)));
    let is_lone = |record: &Record| usize::from(record.key()[0] != b'{');
    let picked: usize = (0..4000).filter_map(|_| store.databases()[0].table().random()).map(is_lone).sum();
    let mut sampled = 0;
    (0..50).for_each(|_| store.sample(false, 80, |_, _, record| sampled += is_lone(record)));
    assert!((800..1200).contains(&picked) && (800..1200).contains(&sampled), "{picked} and {sampled} of 4000");
}
