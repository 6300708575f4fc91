use fastrand::Rng;

use super::*;
use crate::store::packed::tests::text_of;
use crate::store::{Database, Moment, Store, Tracking};

type Model = Vec<(Vec<u8>, f64)>;

fn view(database: &Database) -> SortedSetView<'_> {
    database.table().get(b"z").map(SortedSetView::new).unwrap_or_default()
}

fn contents(set: SortedSetView) -> Model {
    set.iter().map(|(member, score)| (member.to_vec(), score)).collect()
}

fn any_score(random: &mut Rng) -> f64 {
    match random.u8(..6) {
        0 => random.i8(-2..3).into(),
        1 => (random.i64(..) >> random.u8(..64)) as f64,
        2 => f64::from(random.i32(..) >> random.u8(..32)) / 100.0,
        3 => [f64::INFINITY, f64::NEG_INFINITY, 128.0, -129.0, (1u64 << 47) as f64][random.usize(..5)],
        _ => random.f64() * 1e3,
    }
}

fn change(set: &mut Editor<SortedSet>, model: &mut Model, random: &mut Rng, members: usize) {
    let number = random.usize(..members);
    let member = match number % 50 {
        7 => format!("{number:-<width$}", width = [28, 29, 65, 300][number / 50 % 4]).into_bytes(),
        _ => text_of(number),
    };
    let rank = model.iter().position(|(other, _)| *other == member);
    assert_eq!(set.members().rank(&member), rank.map(|rank| (rank, model[rank].1)));
    match random.u8(..20) {
        0 => {
            let (low, high) = (any_score(random), any_score(random));
            let ranks = set.members().ranks_by_score(|score| score < low, |score| score > high, usize::MAX);
            let mut descending = Model::new();
            set.members().visit(ranks.clone(), true, |member, score| descending.push((member.to_vec(), score)));
            assert!(descending.iter().eq(model.iter().rev().filter(|(_, score)| (low..=high).contains(score))));
            let ranks = ranks.start..ranks.end.min(ranks.start + random.usize(..=members / 10));
            set.remove_ranks(ranks.clone());
            model.drain(ranks);
        }
        1..4 => assert_eq!(set.remove_member(&member), rank.map(|rank| model.remove(rank)).is_some()),
        _ => {
            let (score, old) = (any_score(random), rank.map(|rank| model.remove(rank).1));
            set.update(&member, |current| (current == old).then_some(score));
            model.insert(model.partition_point(|(other, own)| (*own, other) < (score, &member)), (member, score));
        }
    }
}

#[test]
fn agrees_with_a_model_through_undo_and_snapshots() {
    let (mut random, moment) = (Rng::with_seed(1), Moment::loading(0, Tracking::Recency));
    for members in [2, 20, 170, 400] {
        let (mut store, mut model) = (Store::new(1), Model::new());
        for round in 0..120 {
            let (before, savepoint) = (model.clone(), store.savepoint());
            let snapshot = (round % 3 == 0).then(|| store.snapshot());
            for _ in 0..random.usize(..40) {
                change(&mut store.open(0, b"z", &moment).into_editor().unwrap(), &mut model, &mut random, members);
            }
            assert_eq!(contents(view(&store.databases()[0])), model);
            snapshot.inspect(|snapshot| assert_eq!(contents(view(&snapshot[0])), before));
            if random.u8(..3) == 0 {
                store.roll_back(savepoint);
                model = before;
            } else {
                store.keep(savepoint);
            }
            let set = view(&store.databases()[0]);
            assert_eq!((contents(set), store.databases()[0].table().is_empty()), (model.clone(), model.is_empty()));
            assert!(model.iter().all(|(member, score)| set.score(member) == Some(*score)));
        }
    }
}

/// Deep enough for branches to split, merge and go.
#[test]
fn a_deep_set_keeps_its_ranks_while_it_grows_and_shrinks() {
    let (mut random, moment) = (Rng::with_seed(1), Moment::loading(0, Tracking::Recency));
    let (mut store, mut model) = (Store::new(1), Model::new());
    let patterns: [fn(usize, &mut Rng) -> f64; 4] =
        [|_, random| random.u8(..).into(), |step, _| step as f64, |step, _| -(step as f64), |_, _| 7.5];
    for (round, score_of) in patterns.into_iter().enumerate() {
        let (snapshot, before) = (store.snapshot(), model.clone());
        let mut set = store.open(0, b"z", &moment).into_editor::<SortedSet>().unwrap();
        for step in 0..4000 {
            let width = if step % 9 == 0 { 30 } else { 0 };
            let (member, score) = (format!("m{round}{step:width$}").into_bytes(), score_of(step, &mut random));
            set.update(&member, |_| Some(score));
            model.push((member, score));
        }
        model.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        assert_eq!(contents(set.members()), model);
        while model.len() > 300 {
            let rank = [0, model.len() - 1, random.usize(..model.len())][random.usize(..3)];
            let ((member, score), view) = (&model[rank], set.members());
            assert_eq!(view.rank(member), Some((rank, *score)));
            let equal = model.partition_point(|(_, own)| own < score)..model.partition_point(|(_, own)| own <= score);
            assert_eq!(view.ranks_by_score(|own| own < *score, |own| own > *score, usize::MAX), equal);
            if random.u8(..40) > 0 {
                assert!(set.remove_member(&model.remove(rank).0));
            } else {
                let ranks = rank..model.len().min(rank + random.usize(..200));
                set.remove_ranks(ranks.clone());
                model.drain(ranks);
            }
        }
        assert_eq!((contents(set.members()), contents(view(&snapshot[0]))), (model.clone(), before));
    }
}

#[test]
fn the_builder_sorts_and_refuses_duplicates_and_nan() {
    for len in [3, 500] {
        let build = |extra: (&[u8], f64)| {
            let mut builder = SortedSetBuilder::default();
            (0..len).for_each(|n: i32| builder.push(n.to_string().as_bytes(), (-n).into()));
            builder.push(extra.0, extra.1);
            builder.finish(b"z").map(|record| contents(SortedSetView::new(&record.unwrap())))
        };
        let top = [(b"1".to_vec(), -1.0), (b"0".to_vec(), 0.0), (b"x".to_vec(), -0.0)];
        assert!(build((b"x", -0.0)).unwrap().ends_with(&top));
        assert_eq!(build((b"1", 7.0)), Err(InvalidSortedSet::Duplicate));
        assert_eq!(build((b"x", f64::NAN)), Err(InvalidSortedSet::NotANumber));
    }
}
