//! Adding, removing and looking up members of a sorted set.

use smallvec::SmallVec;

use super::read;
use crate::commands::prelude::*;
use crate::commands::scan::Scan;
use crate::store::SortedSet;

const fn lookup(command: Command) -> Command {
    command.member_at(2).keys(Keys::READS_FIRST).fast()
}

pub const FAMILY: Family = Family {
    group: Topic::SortedSets,
    commands: &[
        Command::write("zadd", zadd).member_at(3).arity(AtLeast(4)).keys(Keys::WRITES_FIRST).deny_oom().fast().help(
            "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]",
            "Adds members, or changes their scores.",
        ),
        Command::write("zincrby", |tx, args, reply| add_pairs(tx, args, AddOptions::INCR, reply))
            .member_at(3)
            .arity(Exactly(4))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key increment member", "Adds to a member's score."),
        Command::write("zrem", zrem)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::WRITES_FIRST)
            .fast()
            .help("key member [member ...]", "Removes members."),
        Command::read("zcard", zcard)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Counts the members."),
        lookup(Command::read("zscore", zscore)).arity(Exactly(3)).help("key member", "Returns a member's score."),
        lookup(Command::read("zmscore", zmscore))
            .arity(AtLeast(3))
            .help("key member [member ...]", "Returns the scores of several members."),
        lookup(Command::read("zrank", |tx, args, reply| rank(tx, args, false, reply)))
            .arity(AtLeast(3))
            .help("key member [WITHSCORE]", "Returns a member's position from the lowest score."),
        lookup(Command::read("zrevrank", |tx, args, reply| rank(tx, args, true, reply)))
            .arity(AtLeast(3))
            .help("key member [WITHSCORE]", "Returns a member's position from the highest score."),
        Command::read("zscan", zscan)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .help("key cursor [MATCH pattern] [COUNT count]", "Goes through members and scores in steps."),
    ],
};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct AddOptions: u8 {
        const NX = 1;
        const XX = 1 << 1;
        const GT = 1 << 2;
        const LT = 1 << 3;
        const CH = 1 << 4;
        const INCR = 1 << 5;
    }
}

impl AddOptions {
    /// Splits off the leading arguments that name one of these options.
    #[inline]
    pub fn take<'a>(self, mut args: Args<'a>) -> (Self, Args<'a>) {
        let mut options = Self::empty();
        while let [name @ [b'A'..=b'z', ..], rest @ ..] = args
            && let Some(option) = str::from_utf8(&Keyword::new(name)).ok().and_then(Self::from_name)
            && self.contains(option)
        {
            (options, args) = (options | option, rest);
        }
        (options, args)
    }
}

fn zadd(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    add_pairs(tx, args, AddOptions::empty(), reply)
}

#[inline]
fn add_pairs(tx: &mut WriteTx, args: Args, implied: AddOptions, reply: &mut dyn Reply) -> Outcome {
    let (options, rest) = AddOptions::all().take(&args[2..]);
    let options = options | implied;
    let (pairs @ [_, ..], []) = rest.as_chunks() else { return Err(Error::SYNTAX) };
    if options.contains(AddOptions::NX | AddOptions::XX) {
        return Err(Error::fixed("ERR XX and NX options at the same time are not compatible"));
    }
    if (options & (AddOptions::NX | AddOptions::GT | AddOptions::LT)).bits().count_ones() > 1 {
        return Err(Error::fixed("ERR GT, LT, and/or NX options at the same time are not compatible"));
    }
    if options.contains(AddOptions::INCR) && pairs.len() > 1 {
        return Err(Error::fixed("ERR INCR option supports a single increment-element pair"));
    }
    let mut members = SmallVec::<[_; 8]>::new();
    for [score, member] in pairs {
        members.push((parse::float(score)?, *member));
    }
    add(tx, args[1], options, &members, reply).map(drop)
}

/// `ZADD`, once its arguments are checked. Returns whether it changed anything.
pub fn add(
    tx: &mut WriteTx,
    key: &[u8],
    options: AddOptions,
    members: &[(f64, &[u8])],
    reply: &mut dyn Reply,
) -> Result<bool, Error> {
    let mut set = tx.edit::<SortedSet>(key)?;
    let increments = options.contains(AddOptions::INCR);
    let (mut added, mut moved, mut last_score) = (0, 0, None);
    for &(given, member) in members {
        set.update(member, |old| {
            last_score = match old {
                None => (!options.contains(AddOptions::XX)).then_some(given).inspect(|_| added += 1),
                Some(old) => {
                    let score = if increments { old + given } else { given };
                    let refused = options.contains(AddOptions::NX)
                        || (options.contains(AddOptions::GT) && score <= old)
                        || (options.contains(AddOptions::LT) && score >= old);
                    (!refused).then_some(score).inspect(|score| moved += usize::from(*score != old))
                }
            };
            last_score.filter(|score| !score.is_nan())
        });
    }
    if last_score.is_some_and(f64::is_nan) {
        return Err(Error::fixed("ERR resulting score is not a number (NaN)"));
    }
    if added + moved > 0 {
        set.notify(EventClasses::ZSET, if increments { "zincr" } else { "zadd" });
    }
    match increments {
        true => score_or_null(reply, last_score),
        false => reply.count(if options.contains(AddOptions::CH) { added + moved } else { added }),
    }
    Ok(added + moved > 0)
}

fn zrem(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut set = tx.edit::<SortedSet>(args[1])?;
    let removed = args[2..].iter().filter(|member| set.remove_member(member)).count();
    if removed > 0 {
        set.notify(EventClasses::ZSET, "zrem");
    }
    reply.count(removed);
    Ok(())
}

fn zcard(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(read(tx, args[1])?.len());
    Ok(())
}

#[inline]
fn score_or_null(reply: &mut dyn Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zscore(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    score_or_null(reply, read(tx, args[1])?.score(args[2]));
    Ok(())
}

fn zmscore(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = read(tx, args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| score_or_null(reply, set.score(member)));
    Ok(())
}

fn rank(tx: &ReadTx, args: Args, descending: bool, reply: &mut dyn Reply) -> Outcome {
    let with_score = match args[3..] {
        [] => false,
        [option] if option.eq_ignore_ascii_case(b"WITHSCORE") => true,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::wrong_arity(if descending { "zrevrank" } else { "zrank" })),
    };
    let set = read(tx, args[1])?;
    match set.rank(args[2]).map(|(rank, score)| (if descending { set.len() - 1 - rank } else { rank }, score)) {
        Some((rank, score)) if with_score => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
        Some((rank, _)) => reply.count(rank),
        None if with_score => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

fn zscan(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    Scan::parse_cursor(args[2])?;
    let Some(set) = tx.get::<SortedSet>(args[1])? else {
        Scan::begin_reply(reply, 0, 0);
        return Ok(());
    };
    let scan = Scan::parse(&args[2..], |option, _| Err(Scan::unknown_option(option)))?;
    let mut found = SmallVec::<[_; 32]>::new();
    let cursor = set.scan(scan.cursor, scan.count, |member, score| {
        if scan.matches(member) {
            found.push((*member, score));
        }
    });
    Scan::begin_reply(reply, cursor, found.len() * 2);
    for (member, score) in found {
        reply.bulk(&member);
        reply.bulk(&NumberText::float(score));
    }
    Ok(())
}
