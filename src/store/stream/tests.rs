use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::store::{Database, Moment, Store, Tracking};

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    entries: BTreeMap<StreamId, Vec<Vec<u8>>>,
    counters: Counters,
    groups: BTreeMap<Vec<u8>, GroupModel>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct GroupModel {
    position: Position,
    pending: BTreeMap<StreamId, Pending>,
    consumers: BTreeMap<Vec<u8>, (u64, Option<u64>)>,
}

fn contents(database: &Database) -> Model {
    let stream = Stream::view(database.table().get(b"s").unwrap(), 0);
    let fields = |entry: StreamEntry| {
        entry.fields().flat_map(|(name, value)| [name, value].map(|item| item.text().to_vec())).collect()
    };
    let group = |group: &Group| {
        for consumer in group.consumers() {
            let owned = group.pending().iter().filter(|pending| pending.owner.as_ref() == Some(&consumer.name));
            assert!(consumer.pending_from(StreamId::MIN).eq(owned.map(|pending| pending.id)));
        }
        let pending = group.pending().iter().map(|pending| (pending.id, pending.clone())).collect();
        let consumers = group.consumers().map(|one| (one.name.to_vec(), (one.seen_at, one.active_at))).collect();
        (group.name.to_vec(), GroupModel { position: group.position, pending, consumers })
    };
    let entries: BTreeMap<_, _> = stream.entries.after(StreamId::MIN).map(|entry| (entry.id, fields(entry))).collect();
    assert_eq!(entries.len(), stream.entries.len());
    assert_eq!(stream.unopened_memory + stream.opened_memory(), stream.groups().map(Group::memory).sum::<usize>());
    Model { entries, counters: stream.entries.counters, groups: stream.groups().map(group).collect() }
}

fn any_id(model: &Model, random: &mut Rng) -> StreamId {
    let last = model.counters.last_id.ms;
    StreamId::new(random.u64(last.saturating_sub(80)..=last), random.u64(..3))
}

fn change_entries(stream: &mut StreamWriter, model: &mut Model, random: &mut Rng) {
    let (id, last_id) = (any_id(model, random), model.counters.last_id);
    match random.u8(..40) {
        0 => {
            let references = [References::Keep, References::Delete, References::Respect][random.usize(..3)];
            let threshold = if random.bool() { Threshold::MinId(id) } else { Threshold::MaxLen(random.usize(..99)) };
            stream.trim(Trim { threshold, whole_nodes: None, references });
            for old in Vec::from_iter(model.entries.keys().copied()) {
                let needs = |group: &GroupModel| group.position.last_id < old || group.pending.contains_key(&old);
                match (threshold, references) {
                    (Threshold::MinId(min), _) if old >= min => break,
                    (Threshold::MaxLen(max), _) if model.entries.len() <= max => break,
                    (_, References::Respect) if model.groups.values().any(needs) => continue,
                    (_, References::Delete) => model.groups.values_mut().for_each(|g| drop(g.pending.remove(&old))),
                    _ => {}
                }
                model.entries.remove(&old);
            }
        }
        1..8 => {
            let high = any_id(model, random);
            let expected = model.entries.keys().rev().copied().filter(|other| (id..=high).contains(other));
            assert!(stream.entries.range(id, high).rev().map(|entry| entry.id).eq(expected));
        }
        8..20 => {
            let existed = model.entries.remove(&id).is_some();
            assert_eq!(stream.delete(id), existed);
            if existed {
                model.counters.max_deleted_id = model.counters.max_deleted_id.max(id);
            }
        }
        _ => {
            let id = if random.bool() { last_id.next().unwrap() } else { StreamId::new(last_id.ms + 1, 0) };
            let value = vec![b'v'; [0, 5, random.usize(240..260)][random.usize(..3)]];
            let fields = &[&b"a"[..], &value, b"b", b"2"][2 * random.usize(..2)..];
            stream.append(id, fields, NodeLimits { entries: 7, bytes: 1000 });
            model.entries.insert(id, fields.iter().map(|string| string.to_vec()).collect());
            model.counters = Counters { last_id: id, added: model.counters.added + 1, ..model.counters };
        }
    }
}

fn change_groups(stream: &mut StreamWriter, model: &mut Model, random: &mut Rng) {
    let (name, consumer, id, now) = ([random.u8(..3)], [random.u8(..4)], any_id(model, random), random.u64(..9));
    let position = Position { last_id: id, read: now.checked_sub(2) };
    if stream.create_group(&name, position) {
        assert!(model.groups.insert(name.into(), GroupModel { position, ..GroupModel::default() }).is_none());
    }
    let (mut group, expected) = (stream.group_mut(&name).unwrap(), model.groups.get_mut(&name[..]).unwrap());
    match random.u8(..200) {
        0 => assert_eq!(stream.destroy_group(&name), model.groups.remove(&name[..]).is_some()),
        1..4 => {
            let owned = expected.pending.extract_if(.., |_, pending| pending.owner.as_deref() == Some(&consumer));
            let owned = owned.count();
            assert_eq!(group.delete_consumer(&consumer), expected.consumers.remove(&consumer[..]).map(|_| owned));
        }
        4..20 => {
            group.set_position(position);
            expected.position = position;
        }
        20..80 => assert_eq!(group.acknowledge(id), expected.pending.remove(&id).is_some()),
        _ => {
            assert_eq!(group.create_consumer(&consumer, now), !expected.consumers.contains_key(&consumer[..]));
            let (active, times) = (random.bool(), expected.consumers.entry(consumer.into()).or_default());
            *times = (now, if active { Some(now) } else { times.1 });
            let owner = group.see_consumer(&consumer, now, active).filter(|_| active);
            let pending = Pending { id, owner, delivered_at: now, deliveries: random.u64(..) };
            group.set_pending(pending.clone());
            expected.pending.insert(id, pending);
        }
    }
}

#[test]
fn agrees_with_a_model_through_undo_and_snapshots() {
    let (mut random, moment) = (Rng::with_seed(1), Moment::loading(0, Tracking::Recency));
    let (mut store, mut model) = (Store::new(1), Model::default());
    store.open(0, b"s", &moment).into_editor::<Stream>().unwrap().create_stream();
    for round in 0..400 {
        let (before, savepoint) = (model.clone(), store.savepoint());
        let snapshot = (round % 3 == 0).then(|| store.snapshot());
        for _ in 0..random.usize(..60) {
            let change = if random.bool() { change_entries } else { change_groups };
            let mut editor = store.open(0, b"s", &moment).into_editor::<Stream>().unwrap();
            editor.change(|stream| change(stream, &mut model, &mut random));
        }
        assert_eq!(contents(&store.databases()[0]), model);
        snapshot.inspect(|snapshot| assert_eq!(contents(&snapshot[0]), before));
        if random.u8(..3) == 0 {
            store.roll_back(savepoint);
            model = before;
            assert_eq!(contents(&store.databases()[0]), model);
        } else {
            store.keep(savepoint);
        }
    }
}
