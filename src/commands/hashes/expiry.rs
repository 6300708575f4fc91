//! Fields that expire.

use super::field_options::{FieldOptions, Names, Renewal, exact_fields};
use super::{check_replicas, edit, names_of, replicate_field, view};
use crate::commands::deadline::TimeForm::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use crate::commands::prelude::*;
use crate::commands::{Context, EffectSink};
use crate::store::{Editor, Field, Hash};

/// What is answered for one field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const CONDITION_FAILED: i64 = 0;
const CHANGED: i64 = 1;
const REMOVED: i64 = 2;

const fn setter(command: Command) -> Command {
    command.member_at(5).arity(AtLeast(6)).keys(Keys::WRITES_FIRST).fast()
}

const fn getter(command: Command, summary: &'static str) -> Command {
    command
        .member_at(4)
        .arity(AtLeast(5))
        .keys(Keys::READS_FIRST)
        .fast()
        .help("key FIELDS numfields field [field ...]", summary)
}

pub const FAMILY: Family = Family {
    group: Topic::Hashes,
    commands: &[
        setter(Command::write("hexpire", |tx, args, reply| hexpire(tx, args, reply, Seconds))).help(
            "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
            "Makes fields expire after some seconds.",
        ),
        setter(Command::write("hpexpire", |tx, args, reply| hexpire(tx, args, reply, Millis))).help(
            "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
            "Makes fields expire after some milliseconds.",
        ),
        setter(Command::write("hexpireat", |tx, args, reply| hexpire(tx, args, reply, UnixSeconds))).help(
            "key unix-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
            "Makes fields expire at a Unix time.",
        ),
        setter(Command::write("hpexpireat", |tx, args, reply| hexpire(tx, args, reply, UnixMillis))).help(
            "key unix-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
            "Makes fields expire at a Unix time in milliseconds.",
        ),
        setter(Command::write("hpersist", hpersist))
            .member_at(4)
            .arity(AtLeast(5))
            .help("key FIELDS numfields field [field ...]", "Stops fields from expiring."),
        getter(
            Command::read("httl", |tx, args, reply| httl(tx, args, reply, Seconds)),
            "Returns the seconds until fields expire.",
        ),
        getter(
            Command::read("hpttl", |tx, args, reply| httl(tx, args, reply, Millis)),
            "Returns the milliseconds until fields expire.",
        ),
        getter(
            Command::read("hexpiretime", |tx, args, reply| httl(tx, args, reply, UnixSeconds)),
            "Returns the Unix times at which fields expire.",
        ),
        getter(
            Command::read("hpexpiretime", |tx, args, reply| httl(tx, args, reply, UnixMillis)),
            "Returns the Unix times in milliseconds at which fields expire.",
        ),
        Command::write("hgetex", hgetex).member_at(6).arity(AtLeast(5)).keys(Keys::READS_AND_WRITES_FIRST).fast().help(
            "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST] \
             FIELDS numfields field [field ...]",
            "Returns the values of fields and changes when they expire.",
        ),
        setter(Command::write("hsetex", hsetex)).member_at(6).deny_oom().help(
            "key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL] \
             FIELDS numfields field value [field value ...]",
            "Sets fields and when they expire.",
        ),
    ],
};

/// Renews the deadlines of the named fields, and starts an array reply with an item for each.
///
/// `answer` gives that item, from the field as it was, and says whether the field is to be renewed.
fn renew(
    (hash, effects): (&mut Editor<Hash>, &mut EffectSink),
    context: &Context,
    (names, renewal): (Args, Renewal),
    reply: &mut dyn Reply,
    answer: impl Fn(Option<Field>, &mut dyn Reply) -> bool,
) {
    let (key, mut changed) = (hash.key(), Names::new());
    reply.array(names.len());
    for name in names {
        let field = hash.view().and_then(|hash| hash.get(name));
        let Some(field) = answer(field, reply).then_some(field).flatten() else { continue };
        match renewal {
            Renewal::At(deadline) if context.is_past(deadline) => _ = hash.remove_field(name),
            Renewal::At(deadline) => hash.set_field_deadline(name, Some(deadline as u64)),
            Renewal::Clear if field.deadline.is_some() => hash.set_field_deadline(name, None),
            _ => continue,
        }
        changed.push(name);
    }
    let count = &*NumberText::integer(changed.len());
    let (event, head): (_, Args) = match renewal {
        _ if changed.is_empty() => return,
        Renewal::At(deadline) if context.is_past(deadline) => ("hdel", &[b"HDEL", key]),
        Renewal::At(deadline) => ("hexpire", &[b"HPEXPIREAT", key, &NumberText::integer(deadline), b"FIELDS", count]),
        _ => ("hpersist", &[b"HPERSIST", key, b"FIELDS", count]),
    };
    hash.notify_fields(event, &changed);
    effects.add_with(head, changed.len(), changed);
}

/// The fields to clear of overdue ones. A faulty call names none, and a key of the wrong type is reported first.
fn named<'a>(options: &Result<FieldOptions<'a>, Error>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    options.as_ref().map_or(&[][..], |options| options.fields).iter().copied()
}

fn hexpire(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply, form: TimeForm) -> Outcome {
    let (context, options) = (tx.context(), FieldOptions::of_expire(tx, args, form));
    edit(tx, args[1], named(&options), |hash, effects| {
        let FieldOptions { fields, renewal, condition, .. } = options?;
        check_replicas(effects)?;
        renew((hash, effects), context, (fields, renewal), reply, |field, reply| {
            let answer = match (field, renewal) {
                (None, _) => NO_FIELD,
                (Some(field), Renewal::At(deadline)) if !condition.allows(field.deadline, deadline) => CONDITION_FAILED,
                (_, Renewal::At(deadline)) if context.is_past(deadline) => REMOVED,
                _ => CHANGED,
            };
            reply.integer(answer);
            answer >= CHANGED
        });
        Ok(())
    })
}

fn hpersist(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let context = tx.context();
    edit(tx, args[1], args[4..].iter().copied(), |hash, effects| {
        renew((hash, effects), context, (exact_fields(args)?, Renewal::Clear), reply, |field, reply| {
            reply.integer(field.map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, |_| CHANGED)));
            true
        });
        Ok(())
    })
}

fn hgetex(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (context, options) = (tx.context(), FieldOptions::of_get(tx, args));
    edit(tx, args[1], named(&options), |hash, effects| {
        let FieldOptions { fields, renewal, .. } = options?;
        if let Renewal::At(_) = renewal {
            check_replicas(effects)?;
        }
        renew((hash, effects), context, (fields, renewal), reply, |field, reply| {
            reply.item_or_null(field.map(|field| field.value));
            true
        });
        Ok(())
    })
}

fn hsetex(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, context) = (args[1], tx.context());
    let FieldOptions { fields, renewal, must_exist, .. } = FieldOptions::of_set(context, args)?;
    let pairs = fields.as_chunks().0;
    edit(tx, key, names_of(pairs), |hash, effects| {
        if let Renewal::At(_) = renewal {
            check_replicas(effects)?;
        }
        let view = hash.view().unwrap_or_default();
        let allowed = must_exist.is_none_or(|wanted| names_of(pairs).all(|name| view.get(name).is_some() == wanted));
        reply.integer(allowed.into());
        if !allowed {
            return Ok(());
        }
        for [name, value] in pairs {
            hash.update(name, |old| match renewal {
                Renewal::Keep => Some((value, old.and_then(|old| old.deadline))),
                Renewal::At(deadline) if !context.is_past(deadline) => Some((value, Some(deadline as u64))),
                _ => Some((value, None)),
            });
        }
        hash.notify_fields("hset", names_of(pairs));
        match renewal {
            Renewal::At(deadline) if context.is_past(deadline) => {
                names_of(pairs).for_each(|name| _ = hash.remove_field(name));
                hash.notify_fields("hdel", names_of(pairs));
                effects.add_with(&[b"HDEL", key], pairs.len(), names_of(pairs));
                return Ok(());
            }
            Renewal::At(_) => hash.notify_fields("hexpire", names_of(pairs)),
            _ => {}
        }
        let count = &*NumberText::integer(pairs.len());
        match renewal {
            Renewal::Clear => effects.add_with(&[b"HSET", key], fields.len(), fields),
            _ if effects.are_for_stock_replicas() => {
                let view = hash.view().unwrap_or_default();
                names_of(pairs)
                    .filter_map(|name| view.get(name))
                    .for_each(|field| replicate_field(effects, key, field));
            }
            Renewal::At(deadline) => {
                let head: Args = &[b"HSETEX", key, b"PXAT", &NumberText::integer(deadline), b"FIELDS", count];
                effects.add_with(head, fields.len(), fields);
            }
            Renewal::Keep => effects.add_with(&[b"HSETEX", key, b"KEEPTTL", b"FIELDS", count], fields.len(), fields),
        }
        Ok(())
    })
}

fn httl(tx: &ReadTx, args: Args, reply: &mut dyn Reply, form: TimeForm) -> Outcome {
    let (hash, names) = (view(tx, args[1])?, exact_fields(args)?);
    // Unlike a key's, a field's seconds are rounded up.
    let express = |deadline: u64| match form {
        Seconds => (Millis.express(deadline, tx.now()) as u64).div_ceil(1000) as i64,
        UnixSeconds => deadline.div_ceil(1000) as i64,
        Millis | UnixMillis => form.express(deadline, tx.now()),
    };
    reply.array(names.len());
    for name in names {
        reply.integer(hash.get(name).map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, express)));
    }
    Ok(())
}
