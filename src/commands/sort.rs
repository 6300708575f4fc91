//! `SORT` and `SORT_RO`. Text is ordered by its bytes, whatever the locale.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::hashes;
use super::keys::store_result;
use super::prelude::*;
use crate::store::{Kind, List, ListBuilder, Member, Set, SortedSet, Str, Type};
use crate::text::parse_float;
use crate::text::{hash_tag, key_slot};

/// The most items in one `RPUSH` that stands for a stored result.
const PUSH_BATCH: usize = 1024;

pub const FAMILIES: &[Family] = &[Family {
    group: Group::Keys,
    commands: &[
        Command::write("sort", sort)
            .arity(AtLeast(2))
            .keys(&[Keys::at(1, KeyAccess::Read), Keys::Found(destination)])
            .deny_oom()
            .flags(Flags::DANGEROUS)
            .help(
                "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] \
                 [STORE destination]",
                "Sorts a list, set or sorted set, and returns or stores the result.",
            ),
        Command::read("sort_ro", |tx, args, reply| Sort::parse(args, false)?.answer(tx, reply))
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .flags(Flags::DANGEROUS)
            .help(
                "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
                "Sorts a list, set or sorted set.",
            ),
    ],
}];

fn destination(args: Args, visit: &mut dyn FnMut(usize, KeyAccess)) {
    if let Some(position) = Sort::parse(args, true).ok().and_then(|sort| sort.destination) {
        visit(position, KeyAccess::Write);
    }
}

/// Names a string or a hash field for each item: `before*after` or `before*after->field`.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    /// `#`
    Itself,
    /// It has no `*`.
    Nothing,
    Key {
        before: &'a [u8],
        after: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr::memchr(b'*', text) else {
            return if text == b"#" { Self::Itself } else { Self::Nothing };
        };
        let (before, after) = (&text[..star], &text[star + 1..]);
        match memchr::memmem::find(after, b"->").filter(|arrow| arrow + 2 < after.len()) {
            Some(arrow) => Self::Key { before, after: &after[..arrow], field: Some(&after[arrow + 2..]) },
            None => Self::Key { before, after, field: None },
        }
    }

    fn look_up<'t>(self, tx: &ReadTx<'t>, item: Member<'t>) -> Option<Member<'t>> {
        let Self::Key { before, after, field } = self else { return matches!(self, Self::Itself).then_some(item) };
        let mut key = SmallVec::<[u8; 128]>::new();
        [before, &item, after].iter().for_each(|part| key.extend_from_slice(part));
        let value = match field {
            Some(field) => hashes::view(tx, &key).ok()?.value(field),
            None => tx.get::<Str>(&key).ok()?,
        };
        value.map(Member::Bytes)
    }
}

struct Sort<'a> {
    key: &'a [u8],
    by: Pattern<'a>,
    gets: SmallVec<[Pattern<'a>; 4]>,
    offset: usize,
    count: usize,
    descending: bool,
    alphabetic: bool,
    /// A position in the arguments.
    destination: Option<usize>,
}

impl<'a> Sort<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Result<Self, Error> {
        // The arity may not have been checked yet when a call's keys are sought.
        let mut rest = args[1..].iter();
        let mut sort = Self {
            key: parse::value(&mut rest)?,
            by: Pattern::Itself,
            gets: SmallVec::new(),
            offset: 0,
            count: usize::MAX,
            descending: false,
            alphabetic: false,
            destination: None,
        };
        while let Some(option) = rest.next() {
            match &*Keyword::new(option) {
                b"ASC" => sort.descending = false,
                b"DESC" => sort.descending = true,
                b"ALPHA" => sort.alphabetic = true,
                b"GET" => sort.gets.push(Pattern::parse(parse::value(&mut rest)?)),
                b"BY" => {
                    sort.by = match (sort.by, Pattern::parse(parse::value(&mut rest)?)) {
                        (Pattern::Nothing, _) | (_, Pattern::Itself) => Pattern::Nothing,
                        (_, pattern) => pattern,
                    };
                }
                b"LIMIT" => {
                    let (offset, count) = (parse::value(&mut rest)?, parse::value(&mut rest)?);
                    sort.offset = usize::try_from(parse::integer(offset)?).unwrap_or(0);
                    sort.count = usize::try_from(parse::integer(count)?).unwrap_or(usize::MAX);
                }
                b"STORE" if may_store => {
                    sort.destination = Some(args.len() - rest.len());
                    parse::value(&mut rest)?;
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if sort.gets.is_empty() {
            sort.gets.push(Pattern::Itself);
        }
        Ok(sort)
    }

    /// In cluster mode a pattern needs a hash tag ahead of its `*`, of the same slot as the key.
    fn check_slots(&self) -> Outcome {
        for (option, pattern) in std::iter::once(("BY", &self.by)).chain(self.gets.iter().map(|get| ("GET", get))) {
            if let Pattern::Key { before, .. } = *pattern
                && (hash_tag(before) == before || key_slot(before) != key_slot(self.key))
            {
                return Err(Error::new(format!(
                    "ERR {option} option of SORT denied in Cluster mode when keys formed by the pattern may be in \
                     different slots."
                )));
            }
        }
        Ok(())
    }

    /// The items within the limit, in order.
    fn items<'t>(&self, tx: &ReadTx<'t>) -> Result<Vec<Member<'t>>, Error> {
        if tx.config.cluster_enabled && !tx.replaying {
            self.check_slots()?;
        }
        let Some(record) = tx.record(self.key) else { return Ok(Vec::new()) };
        let mut items: Vec<_> = match record.kind() {
            Kind::List => List::view(record, 0).iter().map(Member::Bytes).collect(),
            Kind::Set => Set::view(record, 0).iter().collect(),
            Kind::SortedSet => SortedSet::view(record, 0).iter().map(|(member, _)| Member::Bytes(member)).collect(),
            _ => return Err(Error::WRONG_TYPE),
        };
        // A set has no order of its own, and a script or a stored result should not depend on chance.
        let needs_order = self.destination.is_some() || !tx.may_block;
        match (self.by, record.kind()) {
            (Pattern::Nothing, Kind::Set) if needs_order => Ok(self.ordered(&items, items.iter().collect())),
            (Pattern::Nothing, kind) => {
                if self.descending && kind != Kind::Set {
                    items.reverse();
                }
                Ok(items.into_iter().skip(self.offset).take(self.count).collect())
            }
            (by, _) if self.alphabetic => {
                Ok(self.ordered(&items, items.iter().map(|item| by.look_up(tx, *item)).collect()))
            }
            (by, _) => {
                let weigh = |item| Weight::parse(by.look_up(tx, item).as_deref().unwrap_or(b"0"));
                let weights = items.iter().map(|item| Ok((weigh(*item)?, item)));
                Ok(self.ordered(&items, weights.collect::<Result<_, Error>>()?))
            }
        }
    }

    /// Orders items by a key for each. Those with equal keys keep their order.
    fn ordered<'t, K: Ord>(&self, items: &[Member<'t>], keys: Vec<K>) -> Vec<Member<'t>> {
        let mut keys: Vec<_> = keys.into_iter().zip(0usize..).collect();
        let compare = |(a, a_index): &(K, usize), (b, b_index): &(K, usize)| -> Ordering {
            (if self.descending { b.cmp(a) } else { a.cmp(b) }).then(a_index.cmp(b_index))
        };
        let end = self.offset.saturating_add(self.count);
        if end < keys.len() {
            keys.select_nth_unstable_by(end, compare);
            keys.truncate(end);
        }
        keys.sort_unstable_by(compare);
        keys.iter().skip(self.offset).map(|(_, index)| items[*index]).collect()
    }

    fn values<'t>(&self, tx: &ReadTx<'t>, items: &[Member<'t>]) -> impl Iterator<Item = Option<Member<'t>>> {
        items.iter().flat_map(move |item| self.gets.iter().map(move |get| get.look_up(tx, *item)))
    }

    fn answer(&self, tx: &ReadTx, reply: &mut dyn Reply) -> Outcome {
        let items = self.items(tx)?;
        reply.array(items.len() * self.gets.len());
        self.values(tx, &items).for_each(|value| reply.bulk_or_null(value.as_deref()));
        Ok(())
    }

    fn reads_other_keys(&self) -> bool {
        self.gets.iter().chain([&self.by]).any(|pattern| matches!(pattern, Pattern::Key { .. }))
    }
}

/// A float as an integer of the same order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Weight(i64);

impl Weight {
    fn parse(text: &[u8]) -> Result<Self, Error> {
        let weight = parse_float(text).ok_or(Error::fixed("ERR One or more scores can't be converted into double"))?;
        let magnitude = weight.abs().to_bits() as i64;
        Ok(Self(if weight < 0.0 { -magnitude } else { magnitude }))
    }
}

fn sort(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (sort, reader) = (Sort::parse(args, true)?, tx.reader());
    let Some(key) = sort.destination.map(|position| args[position]) else { return sort.answer(&reader, reply) };
    let (items, mut list) = (sort.items(&reader)?, ListBuilder::default());
    sort.values(&reader, &items).for_each(|value| list.push(value.as_deref().unwrap_or_default()));
    reply.count(items.len() * sort.gets.len());
    let record = list.finish(key);
    // On a replica, ties might fall differently and an overdue field would still be there, so the result travels.
    if let Some(list) = record.as_ref().filter(|_| sort.reads_other_keys()).map(|record| List::view(record, 0)) {
        tx.slot(key);
        tx.effect(&[b"DEL", key]);
        for done in (0..list.len()).step_by(PUSH_BATCH) {
            let count = PUSH_BATCH.min(list.len() - done);
            tx.effects().add_with(&[b"RPUSH", key], count, list.iter_from(done).take(count));
        }
    }
    store_result(&mut tx.slot(key), record, EventClasses::LIST, "sortstore");
    Ok(())
}
