//! Unions, intersections and differences of sorted sets. A plain set counts as one whose scores are all 1.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use smallvec::SmallVec;

use super::{Travels, list, store};
use crate::commands::prelude::*;
use crate::store::{Kind, Member, Set, SetView, SortedSet, SortedSetBuilder, SortedSetView, Type, hash_key};
use crate::text::parse_float;

const fn reading(command: Command) -> Command {
    command.arity(AtLeast(3)).keys(const { &[Keys::Counted { at: 1, access: KeyAccess::Read }] })
}

const fn storing(command: Command) -> Command {
    const KEYS: &[Keys] = &[Keys::at(1, KeyAccess::Write), Keys::Counted { at: 2, access: KeyAccess::Read }];
    command.arity(AtLeast(4)).keys(KEYS).deny_oom().flags(Flags::LOGS_DATA)
}

const WEIGHTED: &str =
    "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] [WITHSCORES]";
const WEIGHTED_STORE: &str =
    "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>]";

pub const FAMILY: Family = Family {
    group: Topic::SortedSets,
    commands: &[
        reading(Command::read("zunion", |tx, args, reply| answer(tx, args, SetOperation::Union, reply)))
            .help(WEIGHTED, "Returns the members of any of the sets."),
        reading(Command::read("zinter", |tx, args, reply| answer(tx, args, SetOperation::Intersection, reply)))
            .help(WEIGHTED, "Returns the members of all the sets."),
        reading(Command::read("zdiff", |tx, args, reply| answer(tx, args, SetOperation::Difference, reply)))
            .help("numkeys key [key ...] [WITHSCORES]", "Returns the members of the first set only."),
        reading(Command::read("zintercard", zintercard))
            .help("numkeys key [key ...] [LIMIT limit]", "Counts the members of all the sets."),
        storing(Command::write("zunionstore", |tx, args, reply| keep(tx, args, SetOperation::Union, reply)))
            .help(WEIGHTED_STORE, "Stores the members of any of the sets."),
        storing(Command::write("zinterstore", |tx, args, reply| keep(tx, args, SetOperation::Intersection, reply)))
            .help(WEIGHTED_STORE, "Stores the members of all the sets."),
        storing(Command::write("zdiffstore", |tx, args, reply| keep(tx, args, SetOperation::Difference, reply)))
            .help("destination numkeys key [key ...]", "Stores the members of the first set only."),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum SetOperation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Aggregate {
    fn parse(arg: &[u8]) -> Result<Self, Error> {
        match &*Keyword::new(arg) {
            b"SUM" => Ok(Self::Sum),
            b"MIN" => Ok(Self::Min),
            b"MAX" => Ok(Self::Max),
            b"COUNT" => Ok(Self::Count),
            _ => Err(Error::SYNTAX),
        }
    }

    #[inline]
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    #[inline]
    fn merge(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => or_zero(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            _ => total,
        }
    }
}

/// At most one of the two has members.
#[derive(Clone, Copy, Default)]
struct WeightedSet<'a> {
    sorted: SortedSetView<'a>,
    plain: SetView<'a>,
    weight: f64,
}

type Scored<'a> = (Member<'a>, f64);

impl<'a> WeightedSet<'a> {
    fn read(tx: &ReadTx<'a>, key: &[u8]) -> Result<Self, Error> {
        let empty = Self { weight: 1.0, ..Self::default() };
        let Some(record) = tx.record(key) else { return Ok(empty) };
        match record.kind() {
            Kind::SortedSet => Ok(Self { sorted: SortedSet::view(record, 0), ..empty }),
            Kind::Set => Ok(Self { plain: Set::view(record, 0), ..empty }),
            _ => Err(Error::WRONG_TYPE),
        }
    }

    fn len(&self) -> usize {
        self.sorted.len() + self.plain.len()
    }

    fn iter(&self) -> impl Iterator<Item = Scored<'a>> + use<'a> {
        self.sorted.iter().chain(self.plain.iter().map(|member| (member, 1.0)))
    }

    /// Quicker than [`WeightedSet::iter`].
    #[inline]
    fn visit(&self, mut visit: impl FnMut(&Member<'a>, f64)) {
        self.sorted.visit(0..self.sorted.len(), false, &mut visit);
        self.plain.visit(|member| visit(member, 1.0));
    }

    #[inline]
    fn score(&self, member: &[u8]) -> Option<f64> {
        if self.sorted.is_empty() { self.plain.contains(member).then_some(1.0) } else { self.sorted.score(member) }
    }
}

struct Combination<'a> {
    sources: SmallVec<[WeightedSet<'a>; 4]>,
    aggregate: Aggregate,
    with_scores: bool,
}

impl<'a> Combination<'a> {
    /// Reads the keys that are counted at position `at`. Returns the options after them too.
    fn read<'r>(tx: &ReadTx<'a>, args: Args<'r>, at: usize) -> Result<(Self, Args<'r>), Error> {
        let count @ 1.. = parse::integer(args[at])? else {
            let before = "ERR at least 1 input key is needed for '";
            return Err(Error::quoting(before, &args[0].to_ascii_lowercase(), "' command"));
        };
        let (keys, options) = args[at + 1..].split_at_checked(count as usize).ok_or(Error::SYNTAX)?;
        let sources = keys.iter().map(|key| WeightedSet::read(tx, key)).collect::<Result<_, _>>()?;
        Ok((Self { sources, aggregate: Aggregate::Sum, with_scores: false }, options))
    }

    fn parse(tx: &ReadTx<'a>, args: Args, operation: SetOperation, stores: bool) -> Result<Self, Error> {
        let (mut combination, options) = Self::read(tx, args, 1 + usize::from(stores))?;
        let (mut rest, weighs) = (options.iter(), operation != SetOperation::Difference);
        while let Some(option) = rest.next() {
            match &*Keyword::new(option) {
                b"WEIGHTS" if weighs && rest.len() >= combination.sources.len() => {
                    for (source, weight) in combination.sources.iter_mut().zip(&mut rest) {
                        source.weight = parse_float(weight).ok_or(Error::fixed("ERR weight value is not a float"))?;
                    }
                }
                b"AGGREGATE" if weighs => combination.aggregate = Aggregate::parse(parse::value(&mut rest)?)?,
                b"WITHSCORES" if !stores => combination.with_scores = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(combination)
    }

    /// Visits the result in no particular order.
    fn run(&mut self, operation: SetOperation, visit: impl FnMut(Scored<'a>)) {
        match operation {
            SetOperation::Union => self.union().into_iter().for_each(visit),
            SetOperation::Intersection => self.intersection().for_each(visit),
            SetOperation::Difference => self.difference(visit),
        }
    }

    /// Sums are rounded at each step, so the sources are taken smallest first, as Redis takes them.
    fn union(&mut self) -> HashTable<Scored<'a>> {
        self.sources.sort_by_key(WeightedSet::len);
        let mut totals = HashTable::<Scored>::with_capacity(self.sources.last().map_or(0, WeightedSet::len));
        for source in &self.sources {
            source.visit(|member, score| {
                let score = or_zero(self.aggregate.weigh(score, source.weight));
                match totals.entry(hash_key(member), |(other, _)| other == member, |(other, _)| hash_key(other)) {
                    Entry::Occupied(mut entry) => entry.get_mut().1 = self.aggregate.merge(entry.get().1, score),
                    Entry::Vacant(entry) => drop(entry.insert((*member, score))),
                }
            });
        }
        totals
    }

    fn intersection(&mut self) -> impl Iterator<Item = Scored<'a>> {
        self.sources.sort_by_key(WeightedSet::len);
        let (smallest, others, aggregate) = (&self.sources[0], &self.sources[1..], self.aggregate);
        smallest.iter().filter_map(move |(member, score)| {
            let total = others.iter().try_fold(or_zero(aggregate.weigh(score, smallest.weight)), |total, other| {
                Some(aggregate.merge(total, aggregate.weigh(other.score(&member)?, other.weight)))
            });
            Some((member, total?))
        })
    }

    /// Probes the other sets for each member, unless there are so many that it is quicker to unite them first.
    fn difference(&mut self, visit: impl FnMut(Scored<'a>)) {
        let first = self.sources.remove(0);
        self.sources.retain(|source| source.len() > 0);
        let probes = first.len().saturating_mul(self.sources.len());
        if probes <= 4 * (first.len() + self.sources.iter().map(WeightedSet::len).sum::<usize>()) {
            let is_alone = |(member, _): &Scored| self.sources.iter().all(|other| other.score(member).is_none());
            return first.iter().filter(is_alone).for_each(visit);
        }
        let others = self.union();
        let is_alone = |(member, _): &Scored| others.find(hash_key(member), |(other, _)| **other == **member).is_none();
        first.iter().filter(is_alone).for_each(visit);
    }
}

fn answer(tx: &ReadTx, args: Args, operation: SetOperation, reply: &mut dyn Reply) -> Outcome {
    let (mut combination, mut result) = (Combination::parse(tx, args, operation, false)?, Vec::new());
    combination.run(operation, |scored| result.push(scored));
    result.sort_unstable_by(|a, b| SortedSet::compare_scores(a.1, b.1).then_with(|| a.0.cmp(&b.0)));
    let mut answer = list(reply, result.len(), combination.with_scores);
    result.iter().for_each(|(member, score)| answer(member, *score));
    Ok(())
}

fn keep(tx: &mut WriteTx, args: Args, operation: SetOperation, reply: &mut dyn Reply) -> Outcome {
    let mut result = SortedSetBuilder::default();
    let travels = {
        let mut combination = Combination::parse(&tx.reader(), args, operation, true)?;
        combination.run(operation, |(member, score)| result.push(&member, score));
        // Only Redis 8.8 and later would know the command.
        if combination.aggregate == Aggregate::Count { Travels::AsResult } else { Travels::AsTyped }
    };
    let event = match operation {
        SetOperation::Union => "zunionstore",
        SetOperation::Intersection => "zinterstore",
        SetOperation::Difference => "zdiffstore",
    };
    store(tx, args[1], result, event, travels, reply)
}

fn zintercard(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let ((mut combination, options), mut limit) = (Combination::read(tx, args, 1)?, 0);
    for option in options.chunks(2) {
        match option {
            [name, value] if name.eq_ignore_ascii_case(b"LIMIT") => {
                limit = parse::at_least(0, value, Error::fixed("ERR LIMIT can't be negative"))?;
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    reply.count(combination.intersection().take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
