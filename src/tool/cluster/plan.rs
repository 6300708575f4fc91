//! Which slots should move where. Plain arithmetic.

use std::cmp::Reverse;

use crate::cluster::{SlotMap, SlotSet};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct PlannedMove {
    pub from: String,
    pub to: String,
    pub slots: SlotSet,
}

/// The fewest moves that leave no shard with two slots more than another.
pub fn rebalance(map: &SlotMap) -> Vec<PlannedMove> {
    let mut shares = counts(map);
    // The slots that are left over stay with those who have them.
    shares.sort_by_key(|(_, count)| Reverse(*count));
    let (total, shards) = (map.assigned().len(), shares.len());
    for (rank, (_, share)) in shares.iter_mut().enumerate() {
        *share = total / shards + usize::from(rank < total % shards);
    }
    moves(map, shares)
}

/// Gives each of the shard's slots to whichever other has the fewest, and moves nothing else.
pub fn drain(map: &SlotMap, leaving: &str) -> Vec<PlannedMove> {
    let mut shares = counts(map);
    shares.retain(|(name, _)| *name != leaving);
    for _ in map.slots_of(leaving).iter() {
        shares.iter_mut().min_by_key(|(_, share)| *share).into_iter().for_each(|(_, share)| *share += 1);
    }
    shares.push((leaving, 0));
    moves(map, shares)
}

fn counts(map: &SlotMap) -> Vec<(&str, usize)> {
    map.shards.iter().filter(|(_, it)| !it.retired).map(|(name, it)| (&**name, it.slots.len())).collect()
}

/// A shard gives its highest slots, so that what it keeps stays in few ranges.
fn moves(map: &SlotMap, mut shares: Vec<(&str, usize)>) -> Vec<PlannedMove> {
    shares.sort();
    let spare =
        shares.iter().flat_map(|(name, share)| map.slots_of(name).iter().skip(*share).map(|slot| (*name, slot)));
    let takers = shares.iter().flat_map(|(name, share)| (map.slots_of(name).len()..*share).map(|_| *name));
    let handed: Vec<_> = spare.zip(takers).map(|((from, slot), to)| ((from, to), slot)).collect();
    let runs = handed.chunk_by(|left, right| left.0 == right.0);
    runs.map(|run| PlannedMove {
        from: run[0].0.0.into(),
        to: run[0].0.1.into(),
        slots: run.iter().map(|it| it.1).collect(),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::SLOTS;

    fn random_map(random: &mut fastrand::Rng) -> SlotMap {
        let (mut map, shards) = (SlotMap::new(1), random.usize(2..9));
        let owners = random.usize(1..=shards);
        (0..shards).for_each(|shard| _ = map.shards.insert(shard.to_string(), Default::default()));
        for first in (0..SLOTS).step_by(128) {
            map.shards.get_mut(&random.usize(..owners).to_string()).unwrap().slots.extend(first..first + 128);
        }
        map
    }

    /// Plans anew after each part of a move, as the tool does. Returns how many slots have moved.
    fn carry_out(map: &mut SlotMap, plan: impl Fn(&SlotMap) -> Vec<PlannedMove>) -> usize {
        let mut moved = 0;
        while let Some(PlannedMove { from, to, slots }) = plan(map).into_iter().next() {
            let slots: SlotSet = slots.iter().rev().take(3000).collect();
            assert!(map.slots_of(&from).covers(&slots));
            map.shards.get_mut(&from).unwrap().slots = map.slots_of(&from) - &slots;
            map.shards.get_mut(&to).unwrap().slots = map.slots_of(&to) | &slots;
            moved += slots.len();
        }
        moved
    }

    #[test]
    fn a_rebalance_evens_out_with_the_fewest_moves() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let mut map = random_map(&mut random);
            let (share, left_over) = (usize::from(SLOTS) / map.shards.len(), usize::from(SLOTS) % map.shards.len());
            let excess: Vec<_> = counts(&map).iter().filter_map(|(_, count)| count.checked_sub(share + 1)).collect();
            let fewest = excess.iter().sum::<usize>() + excess.len().saturating_sub(left_over);
            assert_eq!(carry_out(&mut map, rebalance), fewest);
            assert!(counts(&map).iter().all(|(_, count)| (share..=share + 1).contains(count)));
            assert_eq!(map.assigned(), SlotSet::ALL);
        }
    }

    #[test]
    fn a_drain_moves_only_the_leaving_shards_slots() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5 {
            let mut map = random_map(&mut random);
            map.shards.entry("retired".into()).or_default().retired = true;
            let owned = map.slots_of("0").len();
            assert_eq!(carry_out(&mut map, |map| drain(map, "0")), owned);
            assert!(map.slots_of("0").is_empty() && map.slots_of("retired").is_empty());
        }
    }
}
