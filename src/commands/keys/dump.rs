//! Moving single values between servers.

use super::delete;
use crate::commands::prelude::*;
use crate::commands::{EffectSink, hashes};
use crate::rdb::{self, Dialect, payload};
use crate::store::{Hash, Tracking, Type};

pub const FAMILY: Family = Family {
    group: Topic::Keys,
    commands: &[
        Command::read("dump", dump)
            .arity(Exactly(2))
            .keys(Keys::READS_FIRST)
            .help("key", "Returns a value in the form that RESTORE takes."),
        Command::write("restore", restore)
            .arity(AtLeast(4))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .flags(Flags::DANGEROUS)
            .help(
                "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
                "Makes a key from what DUMP returned here, on Redis or on Valkey.",
            ),
    ],
};

fn dump(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    match tx.record(args[1]) {
        Some(record) => reply.bulk(&payload::dump_value(record, tx.config.rdb_dialect.into())),
        None => reply.null(),
    }
    Ok(())
}

#[derive(Default)]
struct RestoreOptions {
    replaces: bool,
    is_absolute: bool,
    idle_seconds: Option<u32>,
    frequency: Option<u8>,
}

impl RestoreOptions {
    fn parse(args: Args) -> Result<Self, Error> {
        const BAD_IDLE_TIME: Error = Error::fixed("ERR Invalid IDLETIME value, must be >= 0");
        const BAD_FREQUENCY: Error = Error::fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
        let (mut options, mut rest) = (Self::default(), args.iter());
        while let Some(option) = rest.next() {
            match &*Keyword::new(option) {
                b"REPLACE" => options.replaces = true,
                b"ABSTTL" => options.is_absolute = true,
                b"IDLETIME" if options.frequency.is_none() => {
                    let seconds = u64::try_from(parse::integer(parse::value(&mut rest)?)?).or(Err(BAD_IDLE_TIME))?;
                    options.idle_seconds = Some(seconds.try_into().unwrap_or(u32::MAX));
                }
                b"FREQ" if options.idle_seconds.is_none() => {
                    let frequency = parse::integer(parse::value(&mut rest)?)?;
                    options.frequency = Some(frequency.try_into().or(Err(BAD_FREQUENCY))?);
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

pub(super) fn restore(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, options, context) = (args[1], RestoreOptions::parse(&args[4..])?, tx.context());
    if !options.replaces && tx.open(key).exists() {
        return Err(Error::fixed("BUSYKEY Target key name already exists."));
    }
    let deadline = match parse::integer(args[2])? {
        ..0 => return Err(Error::fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        time if options.is_absolute => Some(time),
        ttl => Some(ttl.saturating_add_unsigned(context.now())),
    };
    let record = payload::read_value(args[3], key).map_err(|error| match error {
        rdb::Error::Checksum | rdb::Error::Version(_) => Error::fixed("ERR DUMP payload version or checksum are wrong"),
        rdb::Error::Unsupported(_) => Error::new(format!("ERR Bad data format: {error}")),
        _ => Error::fixed("ERR Bad data format"),
    })?;
    if record.has_part_with_deadline() {
        hashes::check_replicas(&tx.effects())?;
    }
    let is_beyond_replicas =
        tx.effects().are_for_stock_replicas() && payload::portable_dialect(args[3]) != Some(Dialect::Common);
    let copy = is_beyond_replicas.then(|| record.clone());
    reply.ok();

    let mut opened = tx.open(key);
    if deadline.is_some_and(|deadline| context.is_past(deadline)) {
        if delete(&mut opened) {
            tx.effect(&[b"DEL", key]);
        }
        return Ok(());
    }
    let (replaced, kind) = (opened.kind(), record.kind());
    opened.remove();
    opened.put(record.with_deadline(deadline.map(i64::cast_unsigned)));
    match (opened.record(), context.moment.tracking, options.idle_seconds, options.frequency) {
        (Some(record), Tracking::Recency | Tracking::Modification, Some(seconds), _) => {
            context.moment.set_idle_seconds(record, seconds)
        }
        (Some(record), Tracking::Frequency { .. }, _, Some(count)) => context.moment.set_frequency(record, count),
        _ => {}
    }
    opened.notify(EventClasses::GENERIC, "restore");
    opened.notify_overwritten(replaced, kind);
    if let Some(record) = copy {
        replicate_whole(&mut tx.effects(), &record.with_deadline(deadline.map(i64::cast_unsigned)));
    } else if let Some(deadline) = deadline.filter(|_| !options.is_absolute) {
        let head = [args[0], key, &NumberText::integer(deadline)];
        tx.effects().add_with(&head, args.len() - 2, args[3..].iter().copied().chain([&b"ABSTTL"[..]]));
    }
    Ok(())
}

/// Replicates a key in a form that any replica takes. Redis and Valkey share no payload that is newer than version 11.
pub fn replicate_whole(effects: &mut EffectSink, record: &Record) {
    let key = record.key();
    if record.has_part_with_deadline() {
        effects.add(&[b"DEL", key]);
        Hash::view(record, 0).iter().for_each(|field| hashes::replicate_field(effects, key, field));
    } else {
        effects.add(&[b"RESTORE", key, b"0", &payload::dump_value(record, Dialect::Common), b"REPLACE"]);
        if rdb::producers_of(record).is_some() {
            effects.add_for_moonwake(&[
                b"RESTORE",
                key,
                b"0",
                &payload::dump_value(record, Dialect::Redis),
                b"REPLACE",
            ]);
        }
    }
    record.deadline().inspect(|deadline| effects.add(&[b"PEXPIREAT", key, &NumberText::integer(*deadline as i64)]));
}
