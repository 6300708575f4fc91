//! Writing whole strings.

use super::answer;
use super::get::digest_of;
use crate::commands::deadline::TimeForm;
use crate::commands::keys::delete;
use crate::commands::prelude::*;
use crate::store::{Kind, OpenKey, Str, StrView, Type};

const ALTERNATE: &[Keys] = &[Keys::Range { first: 1, last: -1, step: 2, access: KeyAccess::Write }];

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[
        Command::write("set", set).arity(AtLeast(3)).keys(&[Keys::First(set_access)]).deny_oom().help(
            "key value [NX | XX | IFEQ value | IFNE value | IFDEQ digest | IFDNE digest] [GET] \
             [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL]",
            "Stores a string, replacing a value of any type.",
        ),
        Command::write("setnx", setnx)
            .arity(Exactly(3))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key value", "Stores a string if the key is missing."),
        Command::write("setex", |tx, args, reply| set_expiring(tx, args, reply, TimeForm::Seconds))
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .help("key seconds value", "Stores a string that expires after some seconds."),
        Command::write("psetex", |tx, args, reply| set_expiring(tx, args, reply, TimeForm::Millis))
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .help("key milliseconds value", "Stores a string that expires after some milliseconds."),
        Command::write("getset", getset)
            .arity(Exactly(3))
            .keys(Keys::READS_AND_WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key value", "Stores a string and returns the one it replaced."),
        Command::write("mset", mset)
            .arity(AtLeast(3))
            .keys(ALTERNATE)
            .deny_oom()
            .help("key value [key value ...]", "Stores several strings."),
        Command::write("msetnx", msetnx)
            .arity(AtLeast(3))
            .keys(ALTERNATE)
            .deny_oom()
            .help("key value [key value ...]", "Stores several strings if all the keys are missing."),
        Command::write("msetex", msetex).arity(AtLeast(4)).keys(&[Keys::Found(msetex_keys)]).deny_oom().help(
            "numkeys key value [key value ...] [NX | XX] \
             [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL]",
            "Stores several strings that expire together.",
        ),
    ],
};

fn set_access(args: Args) -> KeyAccess {
    let reads = args.len() > 3 && SetOptions::parse(&args[3..]).is_ok_and(|options| options.reads());
    if reads { KeyAccess::ReadWrite } else { KeyAccess::Write }
}

fn msetex_keys(args: Args, visit: &mut dyn FnMut(usize, KeyAccess)) {
    let count = args.get(1).and_then(|count| parse::at_least(1, count, Error::SYNTAX).ok()).unwrap_or(0);
    (2..args.len()).step_by(2).take(count).for_each(|position| visit(position, KeyAccess::Write));
}

/// A test of the string that a key holds now.
#[derive(Clone, Copy)]
pub(super) struct ValueTest<'a> {
    operand: &'a [u8],
    by_digest: bool,
    wants_equal: bool,
}

impl<'a> ValueTest<'a> {
    pub fn parse(option: &[u8], operand: &'a [u8]) -> Option<Self> {
        let (by_digest, wants_equal) = match option {
            b"IFEQ" => (false, true),
            b"IFNE" => (false, false),
            b"IFDEQ" => (true, true),
            b"IFDNE" => (true, false),
            _ => return None,
        };
        Some(Self { operand, by_digest, wants_equal })
    }

    pub fn holds(self, current: Option<StrView>) -> Result<bool, Error> {
        let equal = match current {
            None => false,
            Some(_) if self.by_digest && self.operand.len() != 16 => {
                return Err(Error::fixed("ERR must be exactly 16 hexadecimal characters"));
            }
            Some(value) if self.by_digest => digest_of(value).as_bytes().eq_ignore_ascii_case(self.operand),
            Some(value) => value.len() == self.operand.len() && *value.whole() == *self.operand,
        };
        Ok(equal == self.wants_equal)
    }
}

#[derive(Clone, Copy, Default)]
struct SetOptions<'a> {
    /// `XX` or `NX`.
    must_exist: Option<bool>,
    comparison: Option<ValueTest<'a>>,
    returns_old: bool,
    keeps_deadline: bool,
    expiry: Option<(TimeForm, &'a [u8])>,
    /// Replicate a plain `SET` even where the client's command would do.
    rewrites: bool,
}

impl<'a> SetOptions<'a> {
    #[inline]
    fn parse(args: Args<'a>) -> Result<Self, Error> {
        let (mut options, mut rest) = (Self::default(), args.iter());
        while let Some(option) = rest.next() {
            let option = &*Keyword::new(option);
            let conflicts = match (option, TimeForm::of_option(option)) {
                (_, Some(form)) => {
                    options.expiry.replace((form, parse::value(&mut rest)?)).is_some_and(|(other, _)| other != form)
                }
                (b"NX", _) => options.must_exist.replace(false) == Some(true),
                (b"XX", _) => options.must_exist.replace(true) == Some(false),
                (b"GET", _) => {
                    options.returns_old = true;
                    false
                }
                (b"KEEPTTL", _) => {
                    options.keeps_deadline = true;
                    false
                }
                _ => {
                    let comparison = ValueTest::parse(option, parse::value(&mut rest)?).ok_or(Error::SYNTAX)?;
                    options.comparison.replace(comparison).is_some()
                }
            };
            if conflicts {
                return Err(Error::SYNTAX);
            }
        }
        let conflicts = options.keeps_deadline && options.expiry.is_some()
            || options.must_exist.is_some() && options.comparison.is_some();
        if conflicts { Err(Error::SYNTAX) } else { Ok(options) }
    }

    #[inline]
    fn reads(&self) -> bool {
        self.returns_old || self.comparison.is_some()
    }

    #[inline]
    fn deadline(&self, tx: &WriteTx, command: &[u8]) -> Result<Option<i64>, Error> {
        self.expiry.map(|(form, time)| form.parse_positive(time, tx.now(), command)).transpose()
    }
}

#[inline]
fn store(opened: &mut OpenKey, value: &[u8], deadline: Option<u64>) {
    opened.overwrite(Record::expiring_string(opened.key(), value, deadline));
    opened.notify(EventClasses::STRING, "set");
}

/// Stores `value` if the options allow it, and returns whether they did. With `GET` it also gives the reply.
#[inline]
fn set_with(
    tx: &mut WriteTx,
    [key, value]: [&[u8]; 2],
    options: &SetOptions,
    deadline: Option<i64>,
    reply: &mut dyn Reply,
) -> Result<bool, Error> {
    let is_past = deadline.is_some_and(|deadline| tx.is_past(deadline));
    let mut opened = tx.open(key);
    let old = opened.record();
    if options.reads() && old.is_some_and(|old| old.kind() != Kind::String) {
        return Err(Error::WRONG_TYPE);
    }
    let old_string = || old.map(|old| Str::view(old, 0));
    let allowed = options.must_exist.is_none_or(|must_exist| must_exist == old.is_some())
        && options.comparison.map_or(Ok(true), |comparison| comparison.holds(old_string()))?;
    if options.returns_old {
        answer(reply, old_string());
    }
    let rewrites = options.rewrites || options.reads();
    match deadline {
        _ if !allowed => {}
        _ if is_past => {
            if delete(&mut opened) {
                tx.effect(&[b"DEL", key]);
            }
        }
        Some(deadline) => {
            store(&mut opened, value, Some(deadline as u64));
            opened.notify(EventClasses::GENERIC, "expire");
            if rewrites || !matches!(options.expiry, Some((TimeForm::UnixMillis, _))) {
                tx.effect(&[b"SET", key, value, b"PXAT", &NumberText::integer(deadline)]);
            }
        }
        None => {
            let kept = opened.deadline().filter(|_| options.keeps_deadline);
            store(&mut opened, value, kept);
            if rewrites {
                tx.effect(&[b"SET", key, value, b"KEEPTTL"][..3 + usize::from(options.keeps_deadline)]);
            }
        }
    }
    Ok(allowed)
}

fn set(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = SetOptions::parse(&args[3..])?;
    match set_with(tx, [args[1], args[2]], &options, options.deadline(tx, args[0])?, reply)? {
        _ if options.returns_old => {}
        true => reply.ok(),
        false => reply.null(),
    }
    Ok(())
}

fn setnx(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = SetOptions { must_exist: Some(false), ..SetOptions::default() };
    let stored = set_with(tx, [args[1], args[2]], &options, None, reply)?;
    reply.integer(stored.into());
    Ok(())
}

fn set_expiring(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, form: TimeForm) -> Outcome {
    let deadline = form.parse_positive(args[2], tx.now(), args[0])?;
    set_with(tx, [args[1], args[3]], &SetOptions::default(), Some(deadline), reply)?;
    reply.ok();
    Ok(())
}

fn getset(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    set_with(tx, [args[1], args[2]], &SetOptions { returns_old: true, ..SetOptions::default() }, None, reply).map(drop)
}

fn pairs<'a>(args: Args<'a>, command: &str) -> Result<&'a [[&'a [u8]; 2]], Error> {
    match args.as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(Error::wrong_arity(command)),
    }
}

fn mset(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    pairs(&args[1..], "mset")?.iter().for_each(|[key, value]| store(&mut tx.open(key), value, None));
    reply.ok();
    Ok(())
}

fn msetnx(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let pairs = pairs(&args[1..], "msetnx")?;
    let all_missing = pairs.iter().all(|[key, _]| !tx.open(key).exists());
    if all_missing {
        pairs.iter().for_each(|[key, value]| store(&mut tx.open(key), value, None));
    }
    reply.integer(all_missing.into());
    Ok(())
}

fn msetex(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = parse::short_integer(args[1]).ok().filter(|count| *count > 0);
    let count = count.ok_or(Error::fixed("ERR invalid numkeys value"))? as usize;
    let split = args[2..].split_at_checked(count.saturating_mul(2));
    let (items, options) = split.ok_or(Error::fixed("ERR wrong number of key-value pairs"))?;
    let (pairs, options) = (pairs(items, "msetex")?, SetOptions::parse(options)?);
    if options.reads() {
        return Err(Error::SYNTAX);
    }
    let deadline = options.deadline(tx, args[0])?;
    let allowed = options.must_exist.is_none_or(|wanted| pairs.iter().all(|[key, _]| tx.open(key).exists() == wanted));
    if allowed {
        // As single SETs, which any replica understands.
        for pair in pairs {
            let each = SetOptions { keeps_deadline: options.keeps_deadline, rewrites: true, ..SetOptions::default() };
            set_with(tx, *pair, &each, deadline, reply)?;
        }
    }
    reply.integer(allowed.into());
    Ok(())
}
