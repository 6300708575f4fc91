//! Random picks for `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER`.

use hashbrown::HashSet;
use smallvec::SmallVec;

use crate::protocol::{Args, Error, parse};
use crate::store::Member;

/// A negative count may repeat items, so nothing but these limits bounds its reply.
const MAX_REPEATED_PICKS: usize = 5_000_000;
const MAX_REPEATED_BYTES: usize = 512 << 20;
const TOO_MANY: Error =
    Error::fixed("ERR value is out of range, a negative count is limited to 5000000 picks and 512 MB");
/// Up to this many picks stay on the stack, and are told apart by comparing each with all.
const FEW: usize = 16;

pub type Picks<T> = SmallVec<[T; FEW]>;

/// A collection to pick from.
pub trait Pickable: Copy {
    type Item: Copy;

    fn size(self) -> usize;
    fn items(self) -> impl Iterator<Item = Self::Item>;
    /// Whether [`Pickable::pick`] is much quicker than walking the items.
    fn is_quick(self) -> bool;
    fn pick(self) -> Option<Self::Item>;
    /// What tells an item from the others.
    fn name(item: &Self::Item) -> Member<'_>;
}

/// An integer whose sign can be turned.
pub fn parse_negatable(arg: &[u8]) -> Result<i64, Error> {
    let error = "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807";
    Some(parse::integer(arg)?).filter(|value| *value != i64::MIN).ok_or(Error::fixed(error))
}

/// Parses `count [keyword]`, and says whether the keyword was there.
pub fn parse_count(args: Args, keyword: &str) -> Result<(i64, bool), Error> {
    match (parse_negatable(args[0])?, &args[1..]) {
        (count, []) => Ok((count, false)),
        (count, [option]) if option.eq_ignore_ascii_case(keyword.as_bytes()) => match count.abs() <= i64::MAX / 2 {
            true => Ok((count, true)),
            false => Err(Error::fixed("ERR value is out of range")),
        },
        _ => Err(Error::SYNTAX),
    }
}

/// Up to `count` distinct items; or, if it is negative, exactly that many with repeats.
///
/// `reply_bytes` says how much of the reply an item will take.
pub fn sample<P: Pickable>(
    pool: P,
    count: i64,
    reply_bytes: impl Fn(&P::Item) -> usize,
) -> Result<Picks<P::Item>, Error> {
    match count {
        _ if pool.size() == 0 => Ok(Picks::new()),
        0.. => Ok(distinct(pool, count as usize)),
        _ if count.unsigned_abs() > MAX_REPEATED_PICKS as u64 => Err(TOO_MANY),
        _ => {
            let picks = repeated(pool, count.unsigned_abs() as usize);
            if picks.iter().map(reply_bytes).sum::<usize>() > MAX_REPEATED_BYTES { Err(TOO_MANY) } else { Ok(picks) }
        }
    }
}

fn repeated<P: Pickable>(pool: P, count: usize) -> Picks<P::Item> {
    if pool.is_quick() && count < pool.size() {
        return (0..count).filter_map(|_| pool.pick()).collect();
    }
    if count <= FEW {
        let mut picks = at_indexes(pool, (0..count).map(|_| fastrand::usize(..pool.size())).collect());
        fastrand::shuffle(&mut picks);
        return picks;
    }
    let all: SmallVec<[_; 128]> = pool.items().collect();
    (0..count).map(|_| all[fastrand::usize(..all.len())]).collect()
}

fn distinct<P: Pickable>(pool: P, count: usize) -> Picks<P::Item> {
    if count >= pool.size() {
        return pool.items().collect();
    }
    if !pool.is_quick() && count <= FEW {
        // Floyd's method: one draw for each pick, from a range that widens by one.
        let mut indexes = Picks::new();
        for last in pool.size() - count..pool.size() {
            let index = fastrand::usize(..=last);
            indexes.push(if indexes.contains(&index) { last } else { index });
        }
        return at_indexes(pool, indexes);
    }
    let mut picks = Picks::new();
    if !pool.is_quick() || count > pool.size() / 8 {
        // Taking each item with the chance wanted/left makes every subset equally likely.
        let chances = pool.items().zip((1..=pool.size()).rev());
        chances.for_each(|(item, left)| picks.extend((fastrand::usize(..left) < count - picks.len()).then_some(item)));
        return picks;
    }
    while picks.len() < count {
        // Draws twice as many as are missing after the first round, so that there are few rounds.
        let draws = if picks.is_empty() { count } else { 2 * (count - picks.len()) };
        picks.extend((0..draws).filter_map(|_| pool.pick()));
        picks = without_repeats::<P>(&picks, count);
    }
    picks
}

/// The items at some indexes, found in one pass and given in their own order.
fn at_indexes<P: Pickable>(pool: P, mut indexes: Picks<usize>) -> Picks<P::Item> {
    indexes.sort_unstable();
    let (mut items, mut passed, mut latest) = (pool.items(), 0, None);
    let pick = |index: &usize| {
        if let Some(gap) = index.checked_sub(passed) {
            (latest, passed) = (items.nth(gap), index + 1);
        }
        latest
    };
    indexes.iter().filter_map(pick).collect()
}

fn without_repeats<P: Pickable>(picks: &[P::Item], most: usize) -> Picks<P::Item> {
    let names: Picks<_> = picks.iter().map(P::name).collect();
    let mut seen = HashSet::with_capacity(if picks.len() > FEW { picks.len() } else { 0 });
    let firsts = picks.iter().enumerate().filter(|(index, _)| match picks.len() > FEW {
        true => seen.insert(&names[*index]),
        false => !names[..*index].contains(&names[*index]),
    });
    firsts.map(|(_, item)| *item).take(most).collect()
}
