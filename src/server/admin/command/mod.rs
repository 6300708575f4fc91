//! `COMMAND`: the table, in the shapes that drivers and redis-cli read.

mod key_specs;
mod since;
mod tips;

use self::key_specs::{KeySpec, fixed_range, flags_in_call};
use super::prelude::*;
use crate::acl::Categories;
use crate::commands::{Arity, Keys, Spec};
use crate::engine::{CommandTable, Entry};
use crate::text::glob_matches_ignoring_case;

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Connection,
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
    (Flags::RUNS_SCRIPT, "skip_monitor"),
    (Flags::SKIP_SLOWLOG, "skip_slowlog"),
    (Flags::FAST, "fast"),
    (Flags::NO_AUTH, "no_auth"),
    (Flags::RUNS_SCRIPT, "no_mandatory_keys"),
    (Flags::NO_MULTI, "no_multi"),
    (Flags::ALLOW_BUSY, "allow_busy"),
];

fn top_level(table: &CommandTable) -> impl Iterator<Item = &Entry> {
    table.entries().iter().filter(|entry| entry.parent.is_none() && !entry.is_taken_away())
}

/// The commands named in `COMMAND INFO` or `COMMAND DOCS`, or all of them.
fn chosen<'a>(table: &'a CommandTable, args: Args) -> Vec<Option<&'a Entry>> {
    match args.get(2..) {
        None | Some([]) => top_level(table).map(Some).collect(),
        Some(names) => names.iter().map(|name| table.named(name)).collect(),
    }
}

fn statuses(reply: &mut dyn Reply, names: impl IntoIterator<Item = impl AsRef<str>>) {
    let names: Vec<_> = names.into_iter().collect();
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

fn write_info(table: &CommandTable, entry: &Entry, reply: &mut dyn Reply) {
    // In Redis, `DEBUG` is one command, with the flags that its subcommands have here.
    let is_debug = entry.spec.name == "debug";
    let spec = &Spec { flags: if is_debug { super::DEBUG_FLAGS } else { entry.spec.flags }, ..entry.spec };
    let key_specs = KeySpec::all_of(spec);
    let (range, has_others) = fixed_range(&key_specs);
    let only_holds_others = !entry.subcommands.is_empty() && !spec.arity.accepts(1) && !is_debug;
    let categories = if only_holds_others { Categories::SLOW } else { Categories::of(spec, entry.group) };
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| spec.flags.contains(*flag)).map(|(_, name)| *name);
    reply.array(10);
    reply.bulk(spec.name.as_bytes());
    reply.integer(match spec.arity {
        Arity::Exactly(count) => count as i64,
        Arity::AtLeast(count) => -(count as i64),
    });
    statuses(reply, flags.chain(has_others.then_some("movablekeys")));
    range.into_iter().for_each(|number| reply.integer(number));
    statuses(reply, categories.names().map(|name| format!("@{name}")));
    let tips: Vec<_> = tips::of(spec.name).split_whitespace().collect();
    reply.set(tips.len());
    reply.texts(&tips);
    reply.set(key_specs.len());
    key_specs.iter().for_each(|key_spec| key_spec.write(reply));
    reply.array(entry.subcommands.len());
    entry.subcommands.iter().for_each(|id| write_info(table, &table.entries()[*id], reply));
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
    let overruns = |keys: &Keys| match *keys {
        Keys::Counted { at, .. } => !parse::integer(call[at]).is_ok_and(|count| count < (call.len() - at) as i64),
        _ => false,
    };
    if !spec.keys.iter().any(overruns) {
        spec.for_each_key(call, |position, access| keys.push((call[position], access)));
    }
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
            statuses(reply, flags_in_call(spec.name, access, call).split(' '));
        }
    }
    Ok(())
}

fn docs(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let entries: Vec<_> = chosen(&tx.engine.table, args).into_iter().flatten().collect();
    write_docs(&tx.engine.table, &entries, reply);
    Ok(())
}

fn write_docs(table: &CommandTable, entries: &[&Entry], reply: &mut dyn Reply) {
    reply.map(entries.len());
    for entry in entries {
        let (arguments, subcommands) = (super::syntax::arguments(entry.spec.syntax), &entry.subcommands);
        reply.bulk(entry.spec.name.as_bytes());
        let since = since::of(entry.spec.name);
        reply.map(2 + usize::from(since.is_some()) + usize::from(!arguments.is_empty() || !subcommands.is_empty()));
        text_field(reply, "summary", entry.spec.summary);
        since.inspect(|version| text_field(reply, "since", version));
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
fn group_name(group: Topic) -> &'static str {
    match group {
        Topic::Keys => "generic",
        Topic::Strings => "string",
        Topic::Bitmaps => "bitmap",
        Topic::HyperLogLog => "hyperloglog",
        Topic::Hashes => "hash",
        Topic::Lists => "list",
        Topic::Sets => "set",
        Topic::SortedSets => "sorted-set",
        Topic::Geo => "geo",
        Topic::Streams => "stream",
        Topic::PubSub => "pubsub",
        Topic::Transactions => "transactions",
        Topic::Scripting => "scripting",
        Topic::Connection => "connection",
        Topic::Server => "server",
        Topic::Cluster => "cluster",
    }
}
