//! `COMMAND`: the table, in the shapes that drivers and redis-cli read.

use super::prelude::*;
use crate::acl::Categories;
use crate::commands::{Arity, Channels, KeyAccess, Keys};
use crate::engine::{Entry, Table};
use crate::text::glob_matches_ignoring_case;

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Connection,
    commands: &[
        open("command", info).help("", "Describes every command."),
        open("command|count", count).arity(Exactly(2)).help("", "Counts the commands."),
        open("command|info", info).arity(AtLeast(2)).help("[name ...]", "Gives commands' arity, flags and keys."),
        open("command|docs", docs).arity(AtLeast(2)).help("[name ...]", "Gives commands' summaries and arguments."),
        open("command|list", list)
            .arity(AtLeast(2))
            .help("[FILTERBY ACLCAT category | PATTERN pattern]", "Lists the names of commands."),
        open("command|getkeys", get_keys).arity(AtLeast(3)).help("command [arg ...]", "Picks out the keys of a call."),
        open("command|getkeysandflags", get_keys)
            .arity(AtLeast(3))
            .help("command [arg ...]", "Picks out the keys of a call, with what it does to each."),
    ],
};

const FLAG_NAMES: &[(Flags, &str)] = &[
    (Flags::WRITE, "write"),
    (Flags::READ_ONLY, "readonly"),
    (Flags::DENY_OOM, "denyoom"),
    (Flags::ADMIN, "admin"),
    (Flags::PUBSUB, "pubsub"),
    (Flags::NO_SCRIPT, "noscript"),
    (Flags::BLOCKING, "blocking"),
    (Flags::LOADING, "loading"),
    (Flags::STALE, "stale"),
    (Flags::SKIP_SLOWLOG, "skip_slowlog"),
    (Flags::FAST, "fast"),
    (Flags::NO_AUTH, "no_auth"),
    (Flags::RUNS_SCRIPT, "no_mandatory_keys"),
    (Flags::NO_MULTI, "no_multi"),
    (Flags::ALLOW_BUSY, "allow_busy"),
];

fn top_level(table: &Table) -> impl Iterator<Item = &Entry> {
    table.entries().iter().filter(|entry| entry.parent.is_none() && !entry.is_taken_away())
}

/// The commands named in `COMMAND INFO` or `COMMAND DOCS`, or all of them.
fn chosen<'a>(table: &'a Table, args: Args) -> Vec<Option<&'a Entry>> {
    match args.get(2..) {
        None | Some([]) => top_level(table).map(Some).collect(),
        Some(names) => names.iter().map(|name| table.named(name)).collect(),
    }
}

fn statuses(reply: &mut dyn Reply, names: &[impl AsRef<str>]) {
    reply.set(names.len());
    names.iter().for_each(|name| reply.status(name.as_ref().as_bytes()));
}

fn count(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(top_level(&tx.engine.table).count());
    Ok(())
}

fn list(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let all = tx.engine.table.entries();
    let mut entries: Vec<_> = all.iter().filter(|it| !all[it.parent.unwrap_or(it.id)].is_taken_away()).collect();
    match args[2..] {
        [] => {}
        [filter_by, kind, value] if filter_by.eq_ignore_ascii_case(b"FILTERBY") => match &*Keyword::new(kind) {
            b"MODULE" => entries.clear(),
            b"PATTERN" => entries.retain(|entry| glob_matches_ignoring_case(value, entry.spec.name.as_bytes())),
            b"ACLCAT" => {
                let wanted = Categories::named(value).unwrap_or(Categories::empty());
                entries.retain(|entry| Categories::of(&entry.spec, entry.group).intersects(wanted));
            }
            _ => return Err(Error::SYNTAX),
        },
        _ => return Err(Error::SYNTAX),
    }
    bulks(reply, entries.iter().map(|entry| entry.spec.name));
    Ok(())
}

fn info(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let entries = chosen(&tx.engine.table, args);
    reply.array(entries.len());
    for entry in entries {
        match entry {
            Some(entry) => write_info(&tx.engine.table, entry, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn write_info(table: &Table, entry: &Entry, reply: &mut dyn Reply) {
    let spec = &entry.spec;
    let (range, has_others) = match spec.flags.contains(Flags::SHARDED) {
        true => ([1, if spec.channels == Channels::First { 1 } else { -1 }, 1], false),
        false => fixed_range(spec.keys),
    };
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| spec.flags.contains(*flag)).map(|(_, name)| *name);
    reply.array(10);
    reply.bulk(spec.name.as_bytes());
    reply.integer(match spec.arity {
        Arity::Exactly(count) => count as i64,
        Arity::AtLeast(count) => -(count as i64),
    });
    statuses(reply, &flags.chain(has_others.then_some("movablekeys")).collect::<Vec<_>>());
    range.into_iter().for_each(|number| reply.integer(number));
    statuses(reply, &Categories::of(spec, entry.group).names().map(|name| format!("@{name}")).collect::<Vec<_>>());
    reply.set(0);
    reply.set(spec.keys.len());
    spec.keys.iter().for_each(|keys| write_key_spec(keys, reply));
    reply.array(entry.subcommands.len());
    entry.subcommands.iter().for_each(|id| write_info(table, &table.entries()[*id], reply));
}

/// The first key, last key and step that cluster clients route by, and whether there can be keys outside them.
fn fixed_range(keys: &[Keys]) -> ([i64; 3], bool) {
    let mut range = [0; 3];
    for keys in keys {
        range = match (*keys, range) {
            (Keys::Range { first, last, step, .. }, [0, ..]) => [first as i64, last as i64, step as i64],
            (Keys::Range { first, last, step: 1, .. }, [start, end, 1]) if first as i64 == end + 1 => {
                [start, last as i64, 1]
            }
            (Keys::First(_), [0, ..]) => [1, 1, 1],
            _ => return (range, true),
        };
    }
    (range, false)
}

fn access_flags(access: KeyAccess) -> &'static [&'static str] {
    match access {
        KeyAccess::Inspect => &["RO"],
        KeyAccess::Read => &["RO", "access"],
        KeyAccess::Write => &["RW", "update"],
        KeyAccess::ReadWrite => &["RW", "access", "update"],
    }
}

fn write_key_spec(keys: &Keys, reply: &mut dyn Reply) {
    let (access, start, kind, figures) = match *keys {
        Keys::Range { first, last, step, access } => {
            let last = if last < 0 { last as i64 } else { last as i64 - first as i64 };
            (access, Some(first), "range", vec![("lastkey", last), ("keystep", step as i64), ("limit", 0)])
        }
        Keys::Counted { at, access } => {
            (access, Some(at), "keynum", vec![("keynumidx", 0), ("firstkey", 1), ("keystep", 1)])
        }
        Keys::First(_) => return write_key_spec(&Keys::at(1, KeyAccess::ReadWrite), reply),
        // This tells a client to ask `COMMAND GETKEYS`.
        Keys::Found(_) => (KeyAccess::ReadWrite, None, "unknown", vec![]),
    };
    reply.map(3);
    reply.bulk(b"flags");
    statuses(reply, access_flags(access));
    let start = Vec::from_iter(start.map(|index| ("index", index as i64)));
    for (step, kind, figures) in
        [("begin_search", if start.is_empty() { kind } else { "index" }, start), ("find_keys", kind, figures)]
    {
        reply.bulk(step.as_bytes());
        reply.map(2);
        text_field(reply, "type", kind);
        reply.bulk(b"spec");
        reply.map(figures.len());
        figures.into_iter().for_each(|(name, value)| integer_field(reply, name, value));
    }
}

fn get_keys(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let call = &args[2..];
    let spec = tx.engine.table.find(call).ok_or(Error::fixed("ERR Invalid command specified"))?.spec;
    if spec.keys.is_empty() {
        return Err(Error::fixed("ERR The command has no key arguments"));
    }
    if !spec.arity.accepts(call.len()) {
        return Err(Error::fixed("ERR Invalid number of arguments specified for command"));
    }
    let mut keys = Vec::new();
    spec.for_each_key(call, |position, access| keys.push((call[position], access)));
    if keys.is_empty() && !spec.flags.contains(Flags::RUNS_SCRIPT) {
        return Err(Error::fixed("ERR Invalid arguments specified for command"));
    }
    reply.array(keys.len());
    for (key, access) in keys {
        if args[1].eq_ignore_ascii_case(b"GETKEYS") {
            reply.bulk(key);
        } else {
            reply.array(2);
            reply.bulk(key);
            statuses(reply, access_flags(access));
        }
    }
    Ok(())
}

fn docs(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let entries: Vec<_> = chosen(&tx.engine.table, args).into_iter().flatten().collect();
    write_docs(&tx.engine.table, &entries, reply);
    Ok(())
}

fn write_docs(table: &Table, entries: &[&Entry], reply: &mut dyn Reply) {
    reply.map(entries.len());
    for entry in entries {
        let (arguments, subcommands) = (super::syntax::arguments(entry.spec.syntax), &entry.subcommands);
        reply.bulk(entry.spec.name.as_bytes());
        reply.map(2 + usize::from(!arguments.is_empty() || !subcommands.is_empty()));
        text_field(reply, "summary", entry.spec.summary);
        text_field(reply, "group", group_name(entry.group));
        if !subcommands.is_empty() {
            reply.bulk(b"subcommands");
            write_docs(table, &subcommands.iter().map(|id| &table.entries()[*id]).collect::<Vec<_>>(), reply);
        } else if !arguments.is_empty() {
            super::syntax::write_arguments(&arguments, reply);
        }
    }
}

/// As in redis-cli's `help @group`.
fn group_name(group: Group) -> &'static str {
    match group {
        Group::Keys => "generic",
        Group::Strings => "string",
        Group::Bitmaps => "bitmap",
        Group::HyperLogLog => "hyperloglog",
        Group::Hashes => "hash",
        Group::Lists => "list",
        Group::Sets => "set",
        Group::SortedSets => "sorted-set",
        Group::Geo => "geo",
        Group::Streams => "stream",
        Group::PubSub => "pubsub",
        Group::Transactions => "transactions",
        Group::Scripting => "scripting",
        Group::Connection => "connection",
        Group::Server => "server",
        Group::Cluster => "cluster",
    }
}
