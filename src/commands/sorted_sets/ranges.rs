//! Reading, counting, copying and removing ranges of a sorted set.

use std::ops::Range;

use super::bounds::{Bounds, By};
use super::{Travels, list, read, store};
use crate::commands::prelude::*;
use crate::store::{SortedSet, SortedSetBuilder, SortedSetView};

const fn reading(command: Command) -> Command {
    command.arity(AtLeast(4)).keys(Keys::READS_FIRST)
}

const fn counting(command: Command) -> Command {
    command.arity(Exactly(4)).keys(Keys::READS_FIRST).fast()
}

const fn removing(command: Command) -> Command {
    command.arity(Exactly(4)).keys(Keys::WRITES_FIRST)
}

pub const FAMILY: Family = Family {
    group: Topic::SortedSets,
    commands: &[
        reading(Command::read("zrange", |tx, args, reply| range(tx, args, None, reply))).help(
            "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
            "Returns a range of members.",
        ),
        reading(Command::read("zrevrange", |tx, args, reply| range(tx, args, Some((By::Rank, true)), reply)))
            .help("key start stop [WITHSCORES]", "Returns members by position, from the highest score."),
        reading(Command::read("zrangebyscore", |tx, args, reply| range(tx, args, Some((By::Score, false)), reply)))
            .help("key min max [WITHSCORES] [LIMIT offset count]", "Returns members by score."),
        reading(Command::read("zrevrangebyscore", |tx, args, reply| range(tx, args, Some((By::Score, true)), reply)))
            .help("key max min [WITHSCORES] [LIMIT offset count]", "Returns members by score, from the highest."),
        reading(Command::read("zrangebylex", |tx, args, reply| range(tx, args, Some((By::Lex, false)), reply)))
            .help("key min max [LIMIT offset count]", "Returns members of equal score by name."),
        reading(Command::read("zrevrangebylex", |tx, args, reply| range(tx, args, Some((By::Lex, true)), reply)))
            .help("key max min [LIMIT offset count]", "Returns members of equal score by name, from the last."),
        Command::write("zrangestore", zrangestore)
            .arity(AtLeast(5))
            .keys(&[Keys::at(1, KeyAccess::Write), Keys::at(2, KeyAccess::Read)])
            .deny_oom()
            .help(
                "destination source start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count]",
                "Stores a range of members.",
            ),
        counting(Command::read("zcount", |tx, args, reply| count(tx, args, By::Score, reply)))
            .help("key min max", "Counts members by score."),
        counting(Command::read("zlexcount", |tx, args, reply| count(tx, args, By::Lex, reply)))
            .help("key min max", "Counts members of equal score by name."),
        removing(Command::write("zremrangebyrank", |tx, args, reply| remove(tx, args, By::Rank, reply)))
            .help("key start stop", "Removes members by position."),
        removing(Command::write("zremrangebyscore", |tx, args, reply| remove(tx, args, By::Score, reply)))
            .help("key min max", "Removes members by score."),
        removing(Command::write("zremrangebylex", |tx, args, reply| remove(tx, args, By::Lex, reply)))
            .help("key min max", "Removes members of equal score by name."),
    ],
};

struct RangeQuery<'a> {
    bounds: Bounds<'a>,
    descending: bool,
    with_scores: bool,
    offset: usize,
    limit: usize,
}

impl<'a> RangeQuery<'a> {
    /// Parses two bounds and the options after them. The older commands have a `fixed` kind and direction.
    #[inline]
    fn parse(args: Args<'a>, fixed: Option<(By, bool)>, stores: bool) -> Result<Self, Error> {
        let (mut by, mut descending) = fixed.unzip();
        let (mut with_scores, mut offset, mut limit, mut rest) = (false, 0, -1, &args[2..]);
        while let [option, after @ ..] = rest {
            rest = after;
            match (&*Keyword::new(option), after) {
                (b"WITHSCORES", _) if !stores => with_scores = true,
                (b"LIMIT", [skip, count, after @ ..]) => {
                    (offset, limit, rest) = (parse::integer(skip)?, parse::integer(count)?, after);
                }
                (b"REV", _) if descending.is_none() => descending = Some(true),
                (b"BYSCORE", _) if by.is_none() => by = Some(By::Score),
                (b"BYLEX", _) if by.is_none() => by = Some(By::Lex),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, descending) = (by.unwrap_or(By::Rank), descending.unwrap_or(false));
        match by {
            By::Rank if limit != -1 => {
                return Err(Error::fixed(
                    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
                ));
            }
            By::Lex if with_scores => {
                return Err(Error::fixed("ERR syntax error, WITHSCORES not supported in combination with BYLEX"));
            }
            By::Rank => offset = 0,
            _ => {}
        }
        let (min, max) = if descending && by != By::Rank { (args[1], args[0]) } else { (args[0], args[1]) };
        // A negative offset skips everything, and a negative count is no limit.
        let [offset, limit] = [offset, limit].map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        Ok(Self { bounds: Bounds::parse(by, min, max)?, descending, with_scores, offset, limit })
    }

    #[inline]
    fn ranks(&self, set: SortedSetView) -> Range<usize> {
        let enough = if self.descending { usize::MAX } else { self.offset.saturating_add(self.limit) };
        let all = self.bounds.ranks(set, self.descending, enough);
        let skipped = self.offset.min(all.len());
        let len = self.limit.min(all.len() - skipped);
        let start = if self.descending { all.end - skipped - len } else { all.start + skipped };
        start..start + len
    }
}

fn range(tx: &ReadTx, args: Args, fixed: Option<(By, bool)>, reply: &mut dyn Reply) -> Outcome {
    let query = RangeQuery::parse(&args[2..], fixed, false)?;
    let set = read(tx, args[1])?;
    let ranks = query.ranks(set);
    set.visit(ranks.clone(), query.descending, list(reply, ranks.len(), query.with_scores));
    Ok(())
}

fn zrangestore(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let query = RangeQuery::parse(&args[3..], None, true)?;
    let (set, mut result) = (read(&tx.reader(), args[2])?, SortedSetBuilder::default());
    set.visit(query.ranks(set), false, |member, score| result.push(member, score));
    // Valkey counts a negative offset from the end of a large set.
    let travels = if query.offset == usize::MAX { Travels::AsResult } else { Travels::AsTyped };
    store(tx, args[1], result, "zrangestore", travels, reply)
}

fn count(tx: &ReadTx, args: Args, by: By, reply: &mut dyn Reply) -> Outcome {
    let bounds = Bounds::parse(by, args[2], args[3])?;
    reply.count(bounds.ranks(read(tx, args[1])?, false, usize::MAX).len());
    Ok(())
}

#[inline]
fn remove(tx: &mut WriteTx, args: Args, by: By, reply: &mut dyn Reply) -> Outcome {
    let bounds = Bounds::parse(by, args[2], args[3])?;
    let mut set = tx.edit::<SortedSet>(args[1])?;
    let ranks = bounds.ranks(set.members(), false, usize::MAX);
    reply.count(ranks.len());
    if !ranks.is_empty() {
        set.remove_ranks(ranks);
        let event = match by {
            By::Rank => "zremrangebyrank",
            By::Score => "zremrangebyscore",
            By::Lex => "zremrangebylex",
        };
        set.notify(EventClasses::ZSET, event);
    }
    Ok(())
}
