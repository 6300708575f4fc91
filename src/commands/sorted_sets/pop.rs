//! Taking members from either end of a sorted set, and picking them at random.

use std::ops::Range;

use super::{list, read};
use crate::commands::KeyWait;
use crate::commands::multi_pop::MultiPop;
use crate::commands::prelude::*;
use crate::commands::random::{self, Pickable};
use crate::store::{Editor, Kind, Member, SortedSet, SortedSetView};

const fn popping(command: Command) -> Command {
    command.arity(AtLeast(2)).keys(Keys::READS_AND_WRITES_FIRST).fast()
}

const fn waiting(command: Command) -> Command {
    const KEYS: &[Keys] = &[Keys::Range { first: 1, last: -2, step: 1, access: KeyAccess::ReadWrite }];
    command.arity(AtLeast(3)).keys(KEYS).flags(Flags::BLOCKING).fast()
}

pub const FAMILY: Family = Family {
    group: Topic::SortedSets,
    commands: &[
        popping(Command::write("zpopmin", |tx, args, reply| zpop(tx, args, Extreme::Min, reply)))
            .help("key [count]", "Removes and returns the members with the lowest scores."),
        popping(Command::write("zpopmax", |tx, args, reply| zpop(tx, args, Extreme::Max, reply)))
            .help("key [count]", "Removes and returns the members with the highest scores."),
        waiting(Command::write("bzpopmin", |tx, args, reply| bzpop(tx, args, Extreme::Min, reply)))
            .help("key [key ...] timeout", "Pops the member with the lowest score, or waits for one."),
        waiting(Command::write("bzpopmax", |tx, args, reply| bzpop(tx, args, Extreme::Max, reply)))
            .help("key [key ...] timeout", "Pops the member with the highest score, or waits for one."),
        Command::write("zmpop", zmpop)
            .arity(AtLeast(4))
            .keys(&[Keys::Counted { at: 1, access: KeyAccess::ReadWrite }])
            .help("numkeys key [key ...] <MIN | MAX> [COUNT count]", "Pops from the first set that has members."),
        Command::write("bzmpop", bzmpop)
            .arity(AtLeast(5))
            .keys(&[Keys::Counted { at: 2, access: KeyAccess::ReadWrite }])
            .flags(Flags::BLOCKING)
            .help(
                "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]",
                "Pops from the first set that has members, or waits for one.",
            ),
        Command::read("zrandmember", zrandmember)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [count [WITHSCORES]]", "Returns random members."),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Extreme {
    Min,
    Max,
}

impl Extreme {
    fn parse(arg: &[u8]) -> Result<Self, Error> {
        match &*Keyword::new(arg) {
            b"MIN" => Ok(Self::Min),
            b"MAX" => Ok(Self::Max),
            _ => Err(Error::SYNTAX),
        }
    }

    fn command(self) -> &'static [u8] {
        if self == Self::Min { b"ZPOPMIN" } else { b"ZPOPMAX" }
    }
}

/// Pops `count` members, which the set must have, and answers with each and its score.
#[inline]
fn pop(set: &mut Editor<SortedSet>, end: Extreme, count: usize, answer: impl FnMut(&Member, f64)) {
    let len = set.members().len();
    let (ranks, event) = if end == Extreme::Min { (0..count, "zpopmin") } else { (len - count..len, "zpopmax") };
    if count > 0 {
        set.members().visit(ranks.clone(), end == Extreme::Max, answer);
        set.remove_ranks(ranks);
        set.notify(EventClasses::ZSET, event);
    }
}

fn flat(reply: &mut dyn Reply) -> impl FnMut(&Member, f64) {
    |member, score| {
        reply.bulk(member);
        reply.double(score);
    }
}

fn zpop(tx: &mut WriteTx, args: Args, end: Extreme, reply: &mut dyn Reply) -> Outcome {
    let wanted = match args[2..] {
        [] => None,
        [count] => Some(parse::at_least(0, count, Error::NOT_POSITIVE)?),
        _ => return Err(Error::SYNTAX),
    };
    let mut set = tx.edit::<SortedSet>(args[1])?;
    let count = wanted.unwrap_or(1).min(set.members().len());
    if wanted.is_some() {
        pop(&mut set, end, count, list(reply, count, true));
    } else {
        reply.array(2 * count);
        pop(&mut set, end, count, flat(reply));
    }
    Ok(())
}

/// Pops from the first key that exists: up to a count, or else one member in a flat reply. Says whether there was one.
fn pop_first(
    tx: &mut WriteTx,
    keys: Args,
    end: Extreme,
    wanted: Option<usize>,
    reply: &mut dyn Reply,
) -> Result<bool, Error> {
    for key in keys {
        let mut set = tx.edit::<SortedSet>(key)?;
        let Some(len) = set.view().map(SortedSetView::len) else { continue };
        reply.array(if wanted.is_some() { 2 } else { 3 });
        reply.bulk(key);
        if let Some(count) = wanted.map(|wanted| wanted.min(len)) {
            reply.array(count);
            pop(&mut set, end, count, |member, score| {
                reply.array(2);
                flat(reply)(member, score);
            });
            tx.effect(&[end.command(), key, &NumberText::integer(count)]);
        } else {
            pop(&mut set, end, 1, flat(reply));
            tx.effect(&[end.command(), key]);
        }
        return Ok(true);
    }
    Ok(false)
}

fn wait(tx: &WriteTx, keys: Range<usize>, deadline: Option<u64>, reply: &mut dyn Reply) {
    if !tx.block(KeyWait::on(keys, Kind::SortedSet, deadline)) {
        reply.null_array();
    }
}

fn bzpop(tx: &mut WriteTx, args: Args, end: Extreme, reply: &mut dyn Reply) -> Outcome {
    let keys = 1..args.len() - 1;
    let deadline = tx.timeout_in_seconds(args[keys.end])?;
    if !pop_first(tx, &args[keys.clone()], end, None, reply)? {
        wait(tx, keys, deadline, reply);
    }
    Ok(())
}

fn zmpop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, 1, Extreme::parse)?;
    if !pop_first(tx, &args[keys], end, Some(count), reply)? {
        reply.null_array();
    }
    Ok(())
}

fn bzmpop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, 2, Extreme::parse)?;
    let deadline = tx.timeout_in_seconds(args[1])?;
    if !pop_first(tx, &args[keys.clone()], end, Some(count), reply)? {
        wait(tx, keys, deadline, reply);
    }
    Ok(())
}

impl<'a> Pickable for SortedSetView<'a> {
    type Item = (Member<'a>, f64);

    fn size(self) -> usize {
        self.len()
    }

    fn items(self) -> impl Iterator<Item = Self::Item> {
        self.iter()
    }

    fn is_quick(self) -> bool {
        !self.is_packed()
    }

    fn pick(self) -> Option<Self::Item> {
        self.get(fastrand::usize(..self.len().max(1)))
    }

    fn name(item: &Self::Item) -> Member<'_> {
        Member::Bytes(&item.0)
    }
}

fn zrandmember(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() == 2 {
        reply.bulk_or_null(read(tx, args[1])?.pick().map(|(member, _)| member).as_deref());
        return Ok(());
    }
    let (count, with_scores) = random::parse_count(&args[2..], "WITHSCORES")?;
    let score_bytes = if with_scores { size_of::<NumberText>() } else { 0 };
    let picks = random::sample(read(tx, args[1])?, count, |(member, _)| member.len() + score_bytes)?;
    let mut answer = list(reply, picks.len(), with_scores);
    picks.into_iter().for_each(|(member, score)| answer(&member, score));
    Ok(())
}
