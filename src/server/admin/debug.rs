//! `DEBUG`: switches and probes for tests, off unless `enable-debug-command` allows them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::NO_DATA;
use super::prelude::*;
use crate::commands::Command;
use crate::engine::Conditions;
use crate::store::digest;

pub const DEBUG_FLAGS: Flags = NO_DATA.union(Flags::ADMIN).union(Flags::NO_SCRIPT);

const fn debug(name: &'static str, handler: ServerFn) -> Command<ServerFn> {
    Command::new(name, handler).flags(DEBUG_FLAGS).arity(Exactly(3))
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        debug("debug|sleep", sleep).help("seconds", "Stops the server from answering for a time."),
        debug("debug|log", log).help("message", "Writes to the log."),
        debug("debug|error", fail).help("text", "Answers with that error, for the tests of drivers."),
        debug("debug|protocol", protocol).help("type", "Returns a sample of a RESP3 type."),
        debug("debug|set-active-expire", set_active_expire)
            .help("0 | 1", "Turns the search for overdue keys off or on."),
        debug("debug|pause-cron", pause_upkeep).help("0 | 1", "Stops or resumes the work that no command asks for."),
        debug("debug|set-disable-deny-scripts", allow_in_scripts)
            .help("0 | 1", "Lets scripts call operators' commands."),
        debug("debug|digest", digest_all).arity(Exactly(2)).help("", "Returns a hash of all the data."),
        debug("debug|digest-value", digest_values).arity(AtLeast(2)).help("[key ...]", "Returns a hash of each value."),
        debug("debug|populate", populate)
            .arity(AtLeast(3))
            .help("count [prefix [size]]", "Creates the string keys prefix:0, prefix:1 and so on."),
    ],
};

fn sleep(_: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    std::thread::sleep(Duration::try_from_secs_f64(parse::float(args[2])?).unwrap_or_default());
    reply.ok();
    Ok(())
}

fn log(_: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tracing::warn!("DEBUG LOG: {}", String::from_utf8_lossy(args[2]));
    reply.ok();
    Ok(())
}

fn fail(_: &mut Peer, _: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    Err(Error::new(args[2].to_vec()))
}

fn set_active_expire(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.status.set(Conditions::ACTIVE_EXPIRY_OFF, parse::integer(args[2])? == 0);
    reply.ok();
    Ok(())
}

fn pause_upkeep(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.status.set(Conditions::UPKEEP_OFF, parse::integer(args[2])? != 0);
    reply.ok();
    Ok(())
}

fn allow_in_scripts(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.scripts.allow_all_commands.store(parse::integer(args[2])? != 0, Relaxed);
    reply.ok();
    Ok(())
}

/// The values are Redis's, which drivers' test suites expect. No reply here carries an attribute.
fn protocol(_: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match &*Keyword::new(args[2]) {
        b"STRING" => reply.bulk(b"Hello World"),
        b"INTEGER" => reply.integer(12345),
        b"DOUBLE" => reply.double(3141.0 / 1000.0),
        b"BIGNUM" => reply.big_number(b"1234567999999999999999999999999999999"),
        b"NULL" => reply.null(),
        name @ (b"ARRAY" | b"SET") => {
            if name == b"SET" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|item| reply.integer(item));
        }
        b"MAP" => {
            reply.map(3);
            for key in 0..3 {
                reply.integer(key);
                reply.boolean(key == 1);
            }
        }
        b"ATTRIB" => reply.bulk(b"Some real reply following the attribute"),
        b"VERBATIM" => reply.verbatim(*b"txt", b"This is a verbatim\nstring"),
        name @ (b"TRUE" | b"FALSE") => reply.boolean(name == b"TRUE"),
        _ => {
            return Err(Error::fixed(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|verbatim|true|false",
            ));
        }
    }
    Ok(())
}

fn digest_all(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.status(hex::encode(digest::of_store(&tx.state()?.store)).as_bytes());
    Ok(())
}

fn digest_values(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let table = tx.state()?.store.databases()[tx.session.db].table();
    reply.array(args.len() - 2);
    for key in &args[2..] {
        reply.status(hex::encode(table.get(key).map(digest::of_value).unwrap_or_default()).as_bytes());
    }
    Ok(())
}

/// Unlike Redis's, these keys are logged and replicated.
fn populate(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (count, prefix) = (parse::at_least(0, args[2], Error::NOT_POSITIVE)?, args.get(3).copied().unwrap_or(b"key"));
    let size = args.get(4).map_or(Ok(0), |size| parse::at_least(0, size, Error::NOT_POSITIVE))?;
    tx.gate().check_writable()?;
    let db = tx.session.db;
    tx.exclusive()?.write(db, |mut tx| {
        tx.check_string_len(size as u64)?;
        for index in 0..count {
            let (key, mut value) =
                ([prefix, format!(":{index}").as_bytes()].concat(), format!("value:{index}").into_bytes());
            value.resize(if size == 0 { value.len() } else { size }, 0);
            if tx.open(&key).record().is_none() {
                tx.edit::<crate::store::Str>(&key)?.set(&value);
                tx.effect(&[b"SET", &key, &value]);
            }
        }
        Ok::<_, Error>(())
    })?;
    reply.ok();
    Ok(())
}
