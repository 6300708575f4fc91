//! `SORT` and `SORT_RO`. Text is ordered by its bytes, whatever the locale.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Deref;

use smallvec::SmallVec;

use super::hashes;
use super::keys::store_result;
use super::prelude::*;
use crate::cluster::{hash_tag, key_slot};
use crate::store::{End, Kind, List, ListBuilder, Member, Set, SortedSet, Str, Type};
use crate::text::{leading_bytes, parse_float};

/// The most items in one `RPUSH` that stands for a stored result.
const PUSH_BATCH: usize = 1024;

pub const FAMILIES: &[Family] = &[Family {
    group: Topic::Keys,
    commands: &[
        Command::write("sort", sort)
            .flags(Flags::LOGS_DATA)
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

type Items<'t> = SmallVec<[Member<'t>; 32]>;
/// For each item, an integer that settles most comparisons, and its index.
type Ranking = SmallVec<[(u64, usize); 32]>;

fn destination(args: Args, visit: &mut dyn FnMut(usize, KeyAccess)) {
    if let Some(position) = Sort::parse(args, true).ok().and_then(|sort| sort.destination) {
        visit(position, KeyAccess::Write);
    }
}

/// Names a string or a hash field for each item: `before*after` or `before*after->field`.
#[derive(Clone, Copy)]
enum SortPattern<'a> {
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

impl<'a> SortPattern<'a> {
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

    fn look_up<'t>(self, tx: &ReadTx<'t>, item: Member<'t>) -> Option<PatternValue<'t>> {
        let Self::Key { before, after, field } = self else {
            return matches!(self, Self::Itself).then_some(item.into());
        };
        let mut key = SmallVec::<[u8; 128]>::new();
        [before, &item, after].iter().for_each(|part| key.extend_from_slice(part));
        tx.notes.derived_keys.borrow_mut().iter_mut().for_each(|keys| keys.push(key[..].into()));
        Some(match field {
            Some(field) => hashes::view(tx, &key).ok()?.value(field)?.text().into(),
            None => match tx.get::<Str>(&key).ok()??.whole() {
                Cow::Borrowed(bytes) => Member::Bytes(bytes).into(),
                Cow::Owned(bytes) => PatternValue::Copied(bytes),
            },
        })
    }
}

/// What a pattern gives for an item.
enum PatternValue<'a> {
    Stored(Member<'a>),
    Copied(Vec<u8>),
}

impl<'a> From<Member<'a>> for PatternValue<'a> {
    fn from(member: Member<'a>) -> Self {
        Self::Stored(member)
    }
}

impl Deref for PatternValue<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(member) => member,
            Self::Copied(bytes) => bytes,
        }
    }
}

struct Sort<'a> {
    key: &'a [u8],
    by: SortPattern<'a>,
    gets: SmallVec<[SortPattern<'a>; 4]>,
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
            by: SortPattern::Itself,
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
                b"GET" => sort.gets.push(SortPattern::parse(parse::value(&mut rest)?)),
                b"BY" => {
                    sort.by = match (sort.by, SortPattern::parse(parse::value(&mut rest)?)) {
                        (SortPattern::Nothing, _) | (_, SortPattern::Itself) => SortPattern::Nothing,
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
            sort.gets.push(SortPattern::Itself);
        }
        Ok(sort)
    }

    /// In cluster mode a pattern needs a hash tag ahead of its `*`, of the same slot as the key.
    fn check_slots(&self) -> Outcome {
        for (option, pattern) in std::iter::once(("BY", &self.by)).chain(self.gets.iter().map(|get| ("GET", get))) {
            if let SortPattern::Key { before, .. } = *pattern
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
    fn items<'t>(&self, tx: &ReadTx<'t>) -> Result<Items<'t>, Error> {
        if tx.config.cluster_enabled && !tx.replaying {
            self.check_slots()?;
        }
        let Some(record) = tx.record(self.key) else { return Ok(Items::new()) };
        // A set has no order of its own, and a script or a stored result should not depend on chance.
        let needs_order = record.kind() == Kind::Set && (self.destination.is_some() || !tx.may_block);
        if matches!(self.by, SortPattern::Nothing) && !needs_order {
            return stored_order(record, self.offset, self.count, self.descending);
        }
        let items = stored_order(record, 0, usize::MAX, false)?;
        let by_text = |texts: &[Option<PatternValue>]| {
            let shared = shared_prefix(texts.iter().flatten());
            let keys = texts.iter().map(|text| text.as_ref().map_or(0, |text| leading_bytes(&text[shared..])));
            self.ordered(&items, keys.zip(0..).collect(), |a, b| texts[a].as_deref().cmp(&texts[b].as_deref()))
        };
        match self.by {
            SortPattern::Nothing => {
                Ok(by_text(&Vec::from_iter(items.iter().map(|item| Some(PatternValue::from(*item))))))
            }
            by if self.alphabetic => {
                Ok(by_text(&items.iter().map(|item| by.look_up(tx, *item)).collect::<SmallVec<[_; 32]>>()))
            }
            by => {
                let mut keys = Ranking::with_capacity(items.len());
                for (index, item) in items.iter().enumerate() {
                    keys.push((weight(by.look_up(tx, *item).as_deref().unwrap_or(b"0"))?, index));
                }
                Ok(self.ordered(&items, keys, |a, b| items[a].cmp(&items[b])))
            }
        }
    }

    /// Orders items by their keys, and then by `tie`, which gets their indexes. Those still equal keep their order.
    fn ordered<'t>(
        &self,
        items: &[Member<'t>],
        mut keys: Ranking,
        tie: impl Fn(usize, usize) -> Ordering,
    ) -> Items<'t> {
        let compare = |(a, a_index): &(u64, usize), (b, b_index): &(u64, usize)| {
            let order = a.cmp(b).then_with(|| tie(*a_index, *b_index));
            (if self.descending { order.reverse() } else { order }).then(a_index.cmp(b_index))
        };
        let end = self.offset.saturating_add(self.count);
        if end < keys.len() {
            keys.select_nth_unstable_by(end, compare);
            keys.truncate(end);
        }
        keys.sort_by(compare);
        keys.iter().skip(self.offset).map(|(_, index)| items[*index]).collect()
    }

    fn values<'t>(&self, tx: &ReadTx<'t>, items: &[Member<'t>]) -> impl Iterator<Item = Option<PatternValue<'t>>> {
        items.iter().flat_map(move |item| self.gets.iter().map(move |get| get.look_up(tx, *item)))
    }

    fn answer(&self, tx: &ReadTx, reply: &mut dyn Reply) -> Outcome {
        let items = self.items(tx)?;
        reply.array(items.len() * self.gets.len());
        self.values(tx, &items).for_each(|value| reply.bulk_or_null(value.as_deref()));
        Ok(())
    }

    fn reads_other_keys(&self) -> bool {
        self.gets.iter().chain([&self.by]).any(|pattern| matches!(pattern, SortPattern::Key { .. }))
    }
}

/// A page of a collection as it lies. It reads no item outside the page, but for those of a set that come before.
fn stored_order(record: &Record, offset: usize, count: usize, descending: bool) -> Result<Items<'_>, Error> {
    let page = |len: usize| {
        let (start, end) = (offset.min(len), offset.saturating_add(count).min(len));
        if descending { len - end..len - start } else { start..end }
    };
    let mut items = Items::new();
    match record.kind() {
        Kind::List => {
            let list = List::view(record, 0);
            list.visit(page(list.len()), if descending { End::Right } else { End::Left }, |item| items.push(*item));
        }
        Kind::SortedSet => {
            let set = SortedSet::view(record, 0);
            set.visit(page(set.len()), descending, |member, _| items.push(*member));
        }
        Kind::Set => {
            Set::view(record, 0).visit_while(|member| {
                items.push(*member);
                items.len() < offset.saturating_add(count)
            });
            items.drain(..offset.min(items.len()));
            items.truncate(count);
        }
        _ => return Err(Error::WRONG_TYPE),
    }
    Ok(items)
}

/// A float's text as an integer of the same order.
fn weight(text: &[u8]) -> Result<u64, Error> {
    let weight = parse_float(text).ok_or(Error::fixed("ERR One or more scores can't be converted into double"))?;
    let (zero, magnitude) = (1 << 63, weight.abs().to_bits());
    Ok(if weight < 0.0 { zero - magnitude } else { zero + magnitude })
}

/// How many leading bytes all the texts have in common.
fn shared_prefix<'a>(mut texts: impl Iterator<Item = &'a PatternValue<'a>>) -> usize {
    let first = texts.next().map_or(&[][..], |first| first);
    texts.fold(first.len(), |shared, text| first[..shared].iter().zip(text.iter()).take_while(|(a, b)| a == b).count())
}

fn sort(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (sort, reader) = (Sort::parse(args, true)?, tx.reader());
    let Some(key) = sort.destination.map(|position| args[position]) else { return sort.answer(&reader, reply) };
    let (items, mut list) = (sort.items(&reader)?, ListBuilder::default());
    sort.values(&reader, &items).for_each(|value| list.push(value.as_deref().unwrap_or_default()));
    reply.count(items.len() * sort.gets.len());
    drop(items);
    let record = list.finish(key);
    // On a replica, ties might fall differently and an overdue field would still be there, so the result travels.
    if let Some(list) = record.as_ref().filter(|_| sort.reads_other_keys()).map(|record| List::view(record, 0)) {
        tx.open(key);
        tx.effect(&[b"DEL", key]);
        for done in (0..list.len()).step_by(PUSH_BATCH) {
            let mut items = Items::new();
            list.visit(done..list.len().min(done + PUSH_BATCH), End::Left, |item| items.push(*item));
            tx.effects().add_with(&[b"RPUSH", key], items.len(), &items);
        }
    }
    store_result(&mut tx.open(key), record, EventClasses::LIST, "sortstore");
    Ok(())
}
