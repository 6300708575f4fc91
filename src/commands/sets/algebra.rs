//! Intersections, unions and differences. Each takes time in proportion to its inputs, or less.

use hashbrown::{HashSet, HashTable};
use smallvec::SmallVec;

use super::view;
use crate::commands::keys::store_result;
use crate::commands::multi_pop::NO_KEYS;
use crate::commands::prelude::*;
use crate::store::{Member, SetBuilder, SetView, hash_key};
use crate::text::same_bytes;

const fn reading(command: Command, summary: &'static str) -> Command {
    const KEYS: &[Keys] = &[Keys::from(1, KeyAccess::Read)];
    command.arity(AtLeast(2)).keys(KEYS).help("key [key ...]", summary)
}

const fn storing(command: Command, summary: &'static str) -> Command {
    const KEYS: &[Keys] = &[Keys::at(1, KeyAccess::Write), Keys::from(2, KeyAccess::Read)];
    command.arity(AtLeast(3)).keys(KEYS).deny_oom().help("destination key [key ...]", summary)
}

pub const FAMILY: Family = Family {
    group: Topic::Sets,
    commands: &[
        reading(
            Command::read("sinter", |tx, args, reply| answer(tx, args, reply, intersection)),
            "Returns the members that are in every set.",
        ),
        reading(
            Command::read("sunion", |tx, args, reply| answer(tx, args, reply, union)),
            "Returns the members that are in any set.",
        ),
        reading(
            Command::read("sdiff", |tx, args, reply| answer(tx, args, reply, difference)),
            "Returns the members that are only in the first set.",
        ),
        storing(
            Command::write("sinterstore", |tx, args, reply| store(tx, args, reply, intersection, "sinterstore")),
            "Stores the result of SINTER.",
        ),
        storing(
            Command::write("sunionstore", |tx, args, reply| store(tx, args, reply, union, "sunionstore")),
            "Stores the result of SUNION.",
        ),
        storing(
            Command::write("sdiffstore", |tx, args, reply| store(tx, args, reply, difference, "sdiffstore")),
            "Stores the result of SDIFF.",
        ),
        Command::read("sintercard", sintercard)
            .arity(AtLeast(3))
            .keys(&[Keys::Counted { at: 1, access: KeyAccess::Read }])
            .help("numkeys key [key ...] [LIMIT limit]", "Counts the members that are in every set."),
    ],
};

type Sets<'a> = SmallVec<[SetView<'a>; 8]>;
type Members<'a> = SmallVec<[Member<'a>; 32]>;
type Integers = SmallVec<[i64; 128]>;
type Operation = for<'a> fn(Sets<'a>, &mut Members<'a>);

/// The sets that some keys name. Past the first few, repeats are dropped, so that they cannot multiply the work.
fn views<'a>(tx: &ReadTx<'a>, keys: Args) -> Result<Sets<'a>, Error> {
    let (mut sets, mut seen) = (Sets::new(), HashSet::new());
    for key in keys {
        let set = view(tx, key)?;
        if sets.len() < sets.inline_size() || seen.insert(key) {
            sets.push(set);
        }
    }
    Ok(sets)
}

/// Up to this many sets are searched one after another. With more, their members are gathered in one table.
const FEW_SETS: usize = 4;
/// A packed set with more members than this is worth indexing for as many searches.
const FEW_MEMBERS: usize = 24;

/// A set, made ready for a number of searches.
enum Searched<'a> {
    AsStored(SetView<'a>),
    /// The members, and their positions by hash.
    Indexed(Vec<Member<'a>>, HashTable<u8>),
}

impl<'a> Searched<'a> {
    fn new(set: SetView<'a>, searches: usize) -> Self {
        if !set.is_packed() || set.len().min(searches) <= FEW_MEMBERS {
            return Self::AsStored(set);
        }
        let (mut members, mut index) = (Vec::with_capacity(set.len()), HashTable::with_capacity(set.len()));
        set.visit(|member| members.push(*member));
        let hash = |position: &u8| hash_key(&members[usize::from(*position)]);
        (0..members.len() as u8).for_each(|position| _ = index.insert_unique(hash(&position), position, hash));
        Self::Indexed(members, index)
    }

    fn all(sets: &[SetView<'a>], searches: usize) -> SmallVec<[Self; FEW_SETS]> {
        sets.iter().map(|set| Self::new(*set, searches)).collect()
    }

    #[inline]
    fn contains(&self, member: &[u8]) -> bool {
        match self {
            Self::AsStored(set) => set.contains(member),
            Self::Indexed(members, index) => {
                index.find(hash_key(member), |position| same_bytes(&members[usize::from(*position)], member)).is_some()
            }
        }
    }
}

/// Shows `visit` the members that are in every set, until it returns false.
fn common<'a>(mut sets: Sets<'a>, mut visit: impl FnMut(&Member<'a>) -> bool) {
    sets.sort_by_key(|set| set.len());
    let others = Searched::all(&sets[1..], sets[0].len());
    sets[0].visit_while(|member| !others.iter().all(|other| other.contains(member)) || visit(member));
}

fn intersection<'a>(sets: Sets<'a>, result: &mut Members<'a>) {
    if !sets.iter().all(|set| set.is_integers()) {
        return common(sets, |member| {
            result.push(*member);
            true
        });
    }
    let mut values: Integers = sets[0].integers().collect();
    for set in &sets[1..] {
        let mut others = set.integers().peekable();
        values.retain(|value| {
            while others.next_if(|other| other < value).is_some() {}
            others.peek() == Some(value)
        });
    }
    Member::visit_integers(values.into_iter(), |member| result.push(*member));
}

/// Adds the members of `set` that none of `others` has.
fn add_only_in<'a>(set: SetView<'a>, others: &[SetView<'a>], result: &mut Members<'a>) {
    let others = Searched::all(others, set.len());
    set.visit(|member| {
        if !others.iter().any(|other| other.contains(member)) {
            result.push(*member);
        }
    });
}

fn union<'a>(sets: Sets<'a>, result: &mut Members<'a>) {
    if sets.iter().all(|set| set.is_integers()) {
        let mut values: Integers = sets.iter().flat_map(|set| set.integers()).collect();
        values.sort();
        values.dedup();
        Member::visit_integers(values.into_iter(), |member| result.push(*member));
    } else if sets.len() <= FEW_SETS {
        (0..sets.len()).for_each(|index| add_only_in(sets[index], &sets[..index], result));
    } else {
        let mut seen = HashSet::with_capacity(sets.iter().map(|set| set.len()).max().unwrap_or(0));
        sets.into_iter()
            .flat_map(SetView::iter)
            .for_each(|member| result.extend(seen.insert(member).then_some(member)));
    }
}

fn difference<'a>(mut sets: Sets<'a>, result: &mut Members<'a>) {
    let (first, others) = (sets[0], &mut sets[1..]);
    let others_len: usize = others.iter().map(|set| set.len()).sum();
    if others.len() <= FEW_SETS || first.len().saturating_mul(others.len()) / 2 <= first.len() + others_len {
        // The largest are the likeliest to end the search for a member.
        others.sort_by_key(|set| std::cmp::Reverse(set.len()));
        add_only_in(first, others, result);
    } else {
        let taken: HashSet<_> = others.iter().flat_map(|set| set.iter()).collect();
        first.iter().filter(|member| !taken.contains(member)).for_each(|member| result.push(member));
    }
}

fn answer(tx: &ReadTx, args: Args, reply: &mut dyn Reply, operation: Operation) -> Outcome {
    let mut members = Members::new();
    operation(views(tx, &args[1..])?, &mut members);
    reply.set(members.len());
    members.iter().for_each(|member| reply.bulk(member));
    Ok(())
}

fn store(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, operation: Operation, event: &'static str) -> Outcome {
    let mut members = Members::new();
    operation(views(&tx.reader(), &args[2..])?, &mut members);
    let record = SetBuilder::of_distinct(args[1], &members);
    reply.count(members.len());
    drop(members);
    store_result(&mut tx.open(args[1]), record, EventClasses::SET, event);
    Ok(())
}

fn sintercard(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let split = args[2..].split_at_checked(parse::at_least(1, args[1], NO_KEYS)?);
    let (keys, options) = split.ok_or(Error::fixed("ERR Number of keys can't be greater than number of args"))?;
    let mut limit = 0;
    for option in options.chunks(2) {
        limit = match option {
            [name, value] if name.eq_ignore_ascii_case(b"LIMIT") => {
                parse::at_least(0, value, Error::fixed("ERR LIMIT can't be negative"))?
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    let mut count = 0;
    common(views(tx, keys)?, |_| {
        count += 1;
        count != limit
    });
    reply.count(count);
    Ok(())
}
