//! Hashes, sets and lists against simple models, through undo and snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use fastrand::Rng;

use super::packed::tests::text_of;
use super::*;

const KEY: &[u8] = b"key";

/// Makes rounds of random changes, of which some are undone. `scale` sets how large the collection can grow.
fn check<T: Type, Model: Clone + Debug + Default + PartialEq>(
    scales: &[usize],
    contents: impl Fn(&Record) -> Model,
    change: impl Fn(&mut Editor<T>, &mut Model, &mut Rng, usize),
) {
    let (mut random, moment) = (Rng::with_seed(1), Moment::loading(0, Tracking::Recency));
    let read = |databases: &[Database]| databases[0].table().get(KEY).map(&contents);
    let expected = |model: &Model| Some(model.clone()).filter(|model| *model != Model::default());
    for scale in scales {
        let (mut store, mut model) = (Store::new(1), Model::default());
        for round in 0..100 {
            let before = model.clone();
            let savepoint = (round % 4 > 0).then(|| store.savepoint());
            let snapshot = (round % 3 == 0).then(|| store.snapshot());
            for _ in 0..random.usize(..25) {
                change(&mut store.open(0, KEY, &moment).into_editor().unwrap(), &mut model, &mut random, *scale);
            }
            assert_eq!(read(store.databases()), expected(&model));
            match savepoint {
                Some(savepoint) if random.bool() => {
                    store.roll_back(savepoint);
                    model = before.clone();
                    assert_eq!(read(store.databases()), expected(&model));
                }
                Some(savepoint) => store.keep(savepoint),
                None => {}
            }
            snapshot.inspect(|snapshot| assert_eq!(read(snapshot), expected(&before)));
        }
    }
}

/// One of `choices` strings. A few are on either side of where the length needs more bytes, or fill a chunk.
fn any_text(random: &mut Rng, choices: usize) -> Vec<u8> {
    let number = random.usize(..choices);
    match [64, 255, 1500, 5000].get(number.wrapping_sub(6) % 97) {
        Some(width) => format!("{number:x<width$}t").into_bytes(),
        None if number == 1 => Vec::new(),
        None => text_of(number),
    }
}

/// The same, short enough for Redis to list.
fn short_text(random: &mut Rng, choices: usize) -> Vec<u8> {
    text_of(random.usize(..choices)).into_iter().take(64).collect()
}

/// Checks that pages of a scan have each of `names` once.
fn check_scan<'n>(names: impl Iterator<Item = &'n Vec<u8>>, mut page: impl FnMut(u64, &mut Vec<Vec<u8>>) -> u64) {
    let (mut cursor, mut seen, names) = (0, Vec::new(), Vec::from_iter(names));
    while {
        cursor = page(cursor, &mut seen);
        cursor != 0
    } {
        assert!(cursor < names.len().next_power_of_two() as u64);
    }
    seen.sort();
    assert!(seen.iter().eq(names));
}

fn several(random: &mut Rng, scale: usize, mut draw: impl FnMut(&mut Rng) -> Vec<u8>) -> Vec<Vec<u8>> {
    let count = if random.u8(..8) == 0 { random.usize(1..=scale) } else { 1 };
    (0..count).map(|_| draw(random)).collect()
}

fn slices(items: &[Vec<u8>]) -> Vec<&[u8]> {
    items.iter().map(Vec::as_slice).collect()
}

#[test]
fn a_list_agrees_with_a_vector() {
    let contents = |record: &Record| {
        let list = List::view(record, 0);
        let items: Vec<_> = list.iter().map(|item| item.text().to_vec()).collect();
        assert_eq!(list.len(), items.len());
        let (part, is) = (items.len() / 3..items.len() * 3 / 4, |item: Item, text: &Vec<u8>| *item.text() == **text);
        let (mut forward, mut backward) = (Vec::new(), Vec::new());
        list.visit(part.clone(), End::Left, |item| forward.push(item.to_vec()));
        list.visit(part.clone(), End::Right, |item| backward.push(item.to_vec()));
        assert!(forward == items[part] && backward.iter().rev().eq(&forward));
        assert!((0..items.len()).step_by(61).all(|index| is(list.get(index), &items[index])));
        items
    };
    check::<List, _>(&[2, 30, 600, 901], contents, |list, model, random, scale| {
        let (end, index) = ([End::Left, End::Right][random.usize(..2)], random.usize(..model.len().max(1)));
        // At the largest scale items are tiny, so that a chunk has over 256.
        let draw = |random: &mut Rng| match random.u8(..30) {
            _ if scale > 900 => random.u8(50..70).to_string().into(),
            0 => any_text(random, 10),
            1..9 => short_text(random, 50),
            _ => any_text(random, 4),
        };
        let item = draw(random);
        match random.u8(..10) {
            action if action < 4 || model.is_empty() => {
                let items = several(random, scale, draw);
                list.push(end, &slices(&items));
                match end {
                    End::Left => drop(model.splice(..0, items.into_iter().rev())),
                    End::Right => model.extend(items),
                }
            }
            4 | 5 => {
                let count = random.usize(..=scale) >> random.u8(..9);
                list.trim(end, count);
                let kept = model.len().saturating_sub(count);
                model.drain(if end == End::Left { 0..model.len() - kept } else { kept..model.len() });
            }
            6 => {
                list.set(index, &item);
                model[index] = item;
            }
            7 | 8 => {
                let index = index + random.usize(..2);
                list.insert(index, &item);
                model.insert(index, item);
            }
            _ => {
                let (depth, mut found) = (random.usize(..=model.len()), Vec::new());
                list.view().unwrap().search(&item, end, depth, |index| {
                    found.push(index);
                    true
                });
                found.sort();
                let searched = if end == End::Left { 0..depth } else { model.len() - depth..model.len() };
                assert_eq!(found, Vec::from_iter(searched.filter(|index| model[*index] == item)));
                list.remove_at(&found);
                found.iter().rev().for_each(|index| drop(model.remove(*index)));
            }
        }
    });
}

fn check_set(draw: fn(&mut Rng, usize) -> Vec<u8>) {
    let contents = |record: &Record| {
        let set = Set::view(record, 0);
        let members: BTreeSet<_> = set.iter().map(|member| member.to_vec()).collect();
        assert_eq!((set.len(), set.iter().count()), (members.len(), members.len()));
        assert!(members.contains(&*set.random().unwrap()));
        assert!(!set.is_integers() || set.iter().is_sorted_by_key(|member| crate::text::parse_integer(&member)));
        check_scan(members.iter(), |cursor, seen| set.scan(cursor, 7, |member| seen.push(member.to_vec())));
        members
    };
    check::<Set, _>(&[3, 40, 200, 700], contents, |set, model, random, scale| {
        let members = several(random, scale / 3, |random| draw(random, scale));
        assert_eq!(set.view().unwrap_or_default().contains(&members[0]), model.contains(&members[0]));
        match random.u8(..100) {
            0 => {
                set.clear();
                model.clear();
            }
            1..35 => members.iter().for_each(|member| assert_eq!(set.remove_member(member), model.remove(member))),
            _ => {
                let added = members.iter().filter(|member| model.insert(member.to_vec())).count();
                assert_eq!(set.add_all(&slices(&members)), added);
            }
        }
    });
}

#[test]
fn a_set_of_strings_agrees_with_a_tree() {
    check_set(any_text);
}

#[test]
fn a_set_of_integers_agrees_with_a_tree() {
    check_set(|random, scale| match random.u16(..1500) {
        0 => b"007".to_vec(),
        1..8 => (random.i64(..) >> random.u8(..50)).to_string().into(),
        8 => [i64::MIN, i64::MAX][random.usize(..2)].to_string().into(),
        _ => (random.usize(..2 * scale) as i64 - 32_770).to_string().into(),
    });
}

#[test]
fn a_hash_agrees_with_a_map_and_hides_overdue_fields() {
    const HORIZON: u64 = 5;
    let contents = |record: &Record| {
        let read = |horizon| -> BTreeMap<_, _> {
            let hash = Hash::view(record, horizon);
            assert_eq!(hash.len(), hash.iter().count());
            assert_eq!(hash.random().and_then(|field| hash.get(&field.name.text())).is_some(), !hash.is_empty());
            let mut visited = Vec::new();
            hash.visit(|[name, value], deadline| visited.push((name.to_vec(), (value.to_vec(), deadline))));
            assert_eq!(visited.len(), hash.len());
            visited.into_iter().collect()
        };
        let (all, hash) = (read(0), Hash::view(record, HORIZON));
        assert!(read(HORIZON).iter().eq(all.iter().filter(|(_, (_, time))| time.is_none_or(|time| time >= HORIZON))));
        assert_eq!(hash.overdue().filter(|name| all[&*name.text()].1 < Some(HORIZON)).count(), all.len() - hash.len());
        let hash = hash.unhidden();
        check_scan(all.keys(), |cursor, seen| hash.scan(cursor, 7, |[name, _]| seen.push(name.to_vec())));
        assert_eq!(hash.next_deadline(), all.values().filter_map(|(_, deadline)| *deadline).min());
        all
    };
    check::<Hash, _>(&[3, 12, 41, 200, 401, 700, 701], contents, |hash, model, random, scale| {
        let text = if scale < 700 { any_text } else { short_text };
        let (names, value) = (several(random, scale / 3, |random| text(random, scale + scale / 4)), text(random, 60));
        // Even scales stay without deadlines, and so stay packed for longer.
        let deadline = (scale % 2 == 1 && random.bool()).then(|| random.u64(1..10));
        match random.u8(..10) {
            0..3 => names.iter().for_each(|name| assert_eq!(hash.remove_field(name), model.remove(name).is_some())),
            3 | 4 => {
                hash.set_field_deadline(&names[0], deadline);
                model.entry(names[0].clone()).and_modify(|field| field.1 = deadline);
            }
            5 => {
                let expected = model.insert(names[0].clone(), (value.clone(), deadline));
                hash.update(&names[0], |old| {
                    assert_eq!(old.map(|old| (old.value.text().to_vec(), old.deadline)), expected);
                    Some((value, deadline))
                });
            }
            _ => {
                let pairs: Vec<_> = names.iter().map(|name| [&name[..], &value]).collect();
                let added = names.iter().filter(|name| model.insert(name.to_vec(), (value.clone(), None)).is_none());
                assert_eq!(hash.set_all(&pairs), added.count());
            }
        }
    });
}

#[test]
fn a_scan_visits_each_lasting_member_once_while_a_set_changes_its_form_and_size() {
    let (mut store, moment) = (Store::new(1), Moment::loading(0, Tracking::Recency));
    let lasting = BTreeSet::from_iter((0..100).map(|number| format!("{number:-<70}").into_bytes()));
    let passing = Vec::from_iter((0..3000).map(|number| format!("p{number}").into_bytes()));
    let mut set = store.open(0, KEY, &moment).into_editor::<Set>().unwrap();
    set.add_all(&Vec::from_iter(lasting.iter().map(Vec::as_slice)));
    let (mut seen, mut cursor) = (Vec::new(), 0);
    for round in 0.. {
        let count = set.view().unwrap().len() / 15;
        cursor = set.view().unwrap().scan(cursor, count, |member| seen.extend(lasting.get(&**member)));
        if cursor == 0 {
            assert!(round > 5);
            break;
        }
        passing
            .iter()
            .for_each(|member| assert!(if round % 2 == 0 { set.add(member) } else { set.remove_member(member) }));
    }
    seen.sort();
    assert!(seen.into_iter().eq(&lasting));
}

#[test]
fn builders_report_duplicates_in_every_form() {
    for (len, prefix) in [(3, ""), (3, "m"), (200, ""), (600, "")] {
        let (mut hash, mut set) = (HashBuilder::default(), SetBuilder::default());
        for name in (0..len).map(|number| format!("{prefix}{number}").into_bytes()) {
            assert_eq!((hash.add(&name, b"", None), set.add(&name)), (Ok(()), Ok(())));
        }
        let first = format!("{prefix}0").into_bytes();
        assert_eq!((hash.add(&first, b"", Some(9)), set.add(&first)), (Err(Duplicate), Err(Duplicate)));
        assert_eq!(Hash::view(&hash.finish(KEY).unwrap(), 0).len(), len);
        assert_eq!(Set::view(&set.finish(KEY).unwrap(), 0).len(), len);
    }
}

#[test]
fn undoing_a_small_change_to_a_large_collection_holds_little() {
    let (mut store, moment) = (Store::new(1), Moment::loading(0, Tracking::Recency));
    let items: Vec<_> = (0..30_000).map(|number: u32| number.to_string().into_bytes()).collect();
    store.open(0, b"list", &moment).into_editor::<List>().unwrap().push(End::Right, &slices(&items));
    store.open(0, b"set", &moment).into_editor::<Set>().unwrap().add_all(&slices(&items));
    let savepoint = store.savepoint();
    let mut list = store.open(0, b"list", &moment).into_editor::<List>().unwrap();
    list.insert(15_000, b"middle");
    list.remove_at(&[5, 29_000]);
    store.open(0, b"set", &moment).into_editor::<Set>().unwrap().remove_member(b"7");
    let held = store.changes.undo.held_bytes();
    assert!(held < 4096, "{held}");
    store.roll_back(savepoint);
}

#[test]
fn filling_new_keys_holds_a_step_for_each() {
    let (mut store, moment) = (Store::new(1), Moment::loading(0, Tracking::Recency));
    let savepoint = store.savepoint();
    for key in [b"one", b"two"] {
        for number in 0..2000 {
            store.open(0, key, &moment).into_editor::<Hash>().unwrap().set(number.to_string().as_bytes(), b"value");
        }
    }
    assert_eq!(store.changes.undo.steps.len(), 2);
    store.roll_back(savepoint);
    assert!(store.databases()[0].table().is_empty());
}

/// Makes random changes within a savepoint, some of them within another, and keeps or undoes them.
fn change_and_maybe_undo(store: &mut Store, random: &mut Rng, keys: u8) {
    let (is_outer, moment) = (!store.has_savepoint(), Moment::loading(0, Tracking::Recency));
    let (before, savepoint) = (digest::of_store(store), store.savepoint());
    for _ in 0..random.usize(..if is_outer { 150 } else { 20 }) {
        let (db, key) = (random.usize(..2), [random.u8(..keys)]);
        match random.u16(..400) {
            0 => store.flush(db, 0),
            1..9 => store.swap(0, 1, 0),
            9..80 => _ = store.open(db, &key, &moment).remove(),
            80..100 => store.open(db, &key, &moment).set_deadline(Some(random.u64(..))),
            100..102 if store.changes.undo.recording => store.consider_checkpoint(db),
            102..112 if is_outer => change_and_maybe_undo(store, random, keys),
            item => {
                store.open(db, &key, &moment).into_editor::<List>().unwrap().push(End::Left, &[&text_of(item.into())])
            }
        }
    }
    if random.bool() {
        store.keep(savepoint);
    } else {
        store.roll_back(savepoint);
        assert_eq!(digest::of_store(store), before);
    }
}

/// There are more keys than undo remembers having replaced.
#[test]
fn undo_restores_keys_that_are_replaced_grown_flushed_and_swapped_in_any_order() {
    let (mut random, mut store) = (Rng::with_seed(1), Store::new(2));
    for _ in 0..300 {
        let keys = [2, 100][random.usize(..2)];
        change_and_maybe_undo(&mut store, &mut random, keys);
    }
}
