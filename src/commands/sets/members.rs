//! The members of one set.

use smallvec::SmallVec;

use super::view;
use crate::commands::prelude::*;
use crate::commands::random::{self, Pickable};
use crate::commands::scan::Scan;
use crate::store::{Editor, Member, Set, SetView};

/// The most members in one `SREM` that stands for an `SPOP`.
const POP_BATCH: usize = 1024;

pub const FAMILY: Family = Family {
    group: Topic::Sets,
    commands: &[
        Command::write("sadd", sadd)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key member [member ...]", "Adds members, and counts those that are new."),
        Command::write("srem", srem)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::WRITES_FIRST)
            .fast()
            .help("key member [member ...]", "Removes members."),
        Command::write("smove", smove)
            .member_at(3)
            .arity(Exactly(4))
            .keys(&[Keys::at(1, KeyAccess::ReadWrite), Keys::at(2, KeyAccess::Write)])
            .fast()
            .help("source destination member", "Moves a member from one set to another."),
        Command::write("spop", spop)
            .flags(Flags::LOGS_DATA)
            .arity(AtLeast(2))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .fast()
            .help("key [count]", "Removes and returns random members."),
        Command::read("scard", scard)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Counts the members of a set."),
        Command::read("sismember", sismember)
            .member_at(2)
            .arity(Exactly(3))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key member", "Says whether a set has a member."),
        Command::read("smismember", smismember)
            .member_at(2)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .fast()
            .help("key member [member ...]", "Says which of some members a set has."),
        Command::read("smembers", |tx, args, reply| view(tx, args[1]).map(|set| write_all(set, reply)))
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .help("key", "Returns every member."),
        Command::read("srandmember", srandmember)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [count]", "Returns random members. A negative count allows repeats."),
        Command::read("sscan", sscan)
            .arity(AtLeast(3))
            .keys(Keys::READS_FIRST)
            .help("key cursor [MATCH pattern] [COUNT count]", "Walks the members, a few at a time."),
    ],
};

fn sadd(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut set = tx.edit::<Set>(args[1])?;
    let added = set.add_all(&args[2..]);
    if added > 0 {
        set.notify(EventClasses::SET, "sadd");
    }
    reply.count(added);
    Ok(())
}

fn srem(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut set = tx.edit::<Set>(args[1])?;
    let removed = args[2..].iter().filter(|member| set.remove_member(member)).count();
    if removed > 0 {
        set.notify(EventClasses::SET, "srem");
    }
    reply.count(removed);
    Ok(())
}

fn smove(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (from, to, member) = (args[1], args[2], args[3]);
    let target_is_set = tx.edit::<Set>(to).map(drop);
    let mut source = tx.edit::<Set>(from)?;
    if source.exists() {
        target_is_set?;
    }
    if from == to {
        reply.integer(source.view().is_some_and(|set| set.contains(member)).into());
        return Ok(());
    }
    let moved = source.remove_member(member);
    if moved {
        source.notify(EventClasses::SET, "srem");
        let mut target = tx.edit::<Set>(to)?;
        if target.add(member) {
            target.notify(EventClasses::SET, "sadd");
        }
    }
    reply.integer(moved.into());
    Ok(())
}

#[inline]
fn pop_one(set: &mut Editor<Set>) -> Option<SmallVec<[u8; 48]>> {
    let member = SmallVec::from_slice(&set.view()?.random()?);
    set.remove_member(&member);
    Some(member)
}

fn spop(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, count) = match args[1..] {
        [key] => (key, None),
        [key, count] => (key, Some(parse::at_least(0, count, Error::NOT_POSITIVE)?)),
        _ => return Err(Error::SYNTAX),
    };
    let (mut set, mut effects) = tx.edit_with_effects::<Set>(key)?;
    let view = set.view().unwrap_or_default();
    let popped = count.unwrap_or(1).min(view.len());
    match count {
        None => {
            let member = pop_one(&mut set);
            reply.bulk_or_null(member.as_deref());
            member.iter().for_each(|member| effects.add(&[b"SREM", key, member]));
        }
        Some(_) if popped == view.len() && popped > 0 => {
            write_all(view, reply);
            set.clear();
            effects.add(&[b"DEL", key]);
        }
        Some(_) => {
            reply.set(popped);
            for done in (0..popped).step_by(POP_BATCH) {
                let batch = (done..popped).take(POP_BATCH).filter_map(|_| pop_one(&mut set));
                let batch: SmallVec<[_; 16]> = batch.collect();
                batch.iter().for_each(|member| reply.bulk(member));
                effects.add_with(&[b"SREM", key], batch.len(), &batch);
            }
        }
    }
    if popped > 0 {
        set.notify(EventClasses::SET, "spop");
    }
    Ok(())
}

fn scard(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(view(tx, args[1])?.len());
    Ok(())
}

fn sismember(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(view(tx, args[1])?.contains(args[2]).into());
    Ok(())
}

fn smismember(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = view(tx, args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| reply.integer(set.contains(member).into()));
    Ok(())
}

fn write_all(set: SetView, reply: &mut dyn Reply) {
    reply.set(set.len());
    set.visit(|member| reply.bulk(member));
}

impl<'a> Pickable for SetView<'a> {
    type Item = Member<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn items(self) -> impl Iterator<Item = Member<'a>> {
        self.iter()
    }

    fn is_quick(self) -> bool {
        true
    }

    fn pick(self) -> Option<Member<'a>> {
        self.random()
    }

    fn name(member: &Self::Item) -> Member<'_> {
        Member::Bytes(member)
    }
}

fn srandmember(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[2..] {
        [] => reply.bulk_or_null(view(tx, args[1])?.random().as_deref()),
        [count] => {
            let count = random::parse_negatable(count)?;
            let picks = random::sample(view(tx, args[1])?, count, |member| member.len())?;
            reply.array(picks.len());
            picks.iter().for_each(|member| reply.bulk(member));
        }
        _ => return Err(Error::SYNTAX),
    }
    Ok(())
}

fn sscan(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    Scan::parse_cursor(args[2])?;
    let (set, mut found, mut next) = (view(tx, args[1])?, SmallVec::<[Member; 32]>::new(), 0);
    if !set.is_empty() {
        let scan = Scan::parse(&args[2..], |option, _| Err(Scan::unknown_option(option)))?;
        next = set.scan(scan.cursor, scan.count, |member| {
            if scan.matches(member) {
                found.push(*member);
            }
        });
    }
    Scan::begin_reply(reply, next, found.len());
    found.iter().for_each(|member| reply.bulk(member));
    Ok(())
}
