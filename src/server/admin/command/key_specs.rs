//! Where a command's keys are and what it does to them, in the terms that `COMMAND` gives to drivers and proxies.
//!
//! They follow from the declarations, which say all that the server needs. The finer words that Redis uses are here.

use super::statuses;
use crate::commands::KeyAccess::{self, Inspect, Read, ReadWrite, Write};
use crate::commands::{Keys, Spec};
use crate::protocol::{Args, Reply};
use crate::server::admin::{integer_field, text_field};

/// The commands whose keys of some access have other flags than the usual ones.
const FLAGS: &[(KeyAccess, &str, &str)] = &[
    (Read, "RW access", "pfcount"),
    (Write, "RM delete", "del unlink"),
    (Write, "RW update delete", "xackdel"),
    (Write, "OW insert", "msetnx renamenx setnx"),
    (
        Write,
        "OW update",
        "bitop copy georadius georadiusbymember geosearchstore mset msetex psetex rename restore sdiffstore set setex \
         sinterstore sort sunionstore zdiffstore zinterstore zrangestore zunionstore",
    ),
    (
        Write,
        "RW insert",
        "append blmove brpoplpush hsetnx linsert lmove lpush lpushx pfadd rpoplpush rpush rpushx sadd smove \
         xgroup|create xgroup|createconsumer",
    ),
    (
        Write,
        "RW delete",
        "hdel lrem ltrim srem xautoclaim xdel xdelex xgroup|delconsumer xgroup|destroy xtrim zrem zremrangebylex \
         zremrangebyrank zremrangebyscore",
    ),
    (ReadWrite, "RW access insert", "pfmerge"),
    (
        ReadWrite,
        "RW access delete",
        "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin delifeq getdel hgetdel lmove lmpop lpop migrate \
         rename renamenx rpop rpoplpush smove spop zmpop zpopmax zpopmin",
    ),
];

fn flags(command: &str, access: KeyAccess) -> &'static str {
    let listed = FLAGS.iter().find(|(of, _, names)| *of == access && names.split(' ').any(|name| name == command));
    let usual = match access {
        Inspect => "RO",
        Read => "RO access",
        Write => "RW update",
        ReadWrite => "RW access update",
    };
    listed.map_or(usual, |(_, flags, _)| flags)
}

pub fn flags_in_call(command: &str, access: KeyAccess, call: Args) -> &'static str {
    match (command, call.len()) {
        ("delex", 2) => "RM delete",
        ("delex", _) => "RW delete",
        _ => flags(command, access),
    }
}

#[derive(Clone, Copy)]
enum KeyStart {
    At(i64),
    /// After a keyword, which is looked for from a position on.
    After(&'static str, i64),
    /// The client has to ask `COMMAND GETKEYS`.
    Unknown,
}

#[derive(Clone, Copy)]
enum Extent {
    /// `last` counts from the start, or from the end if it is negative. Only one part in `limit` of the rest is keys.
    Range {
        last: i64,
        step: i64,
        limit: i64,
    },
    Counted {
        step: i64,
    },
    Unknown,
}

const ONE: Extent = Extent::Range { last: 0, step: 1, limit: 0 };
const REST: Extent = Extent::Range { last: -1, step: 1, limit: 0 };
const HALF: Extent = Extent::Range { last: -1, step: 1, limit: 2 };

#[derive(Clone, Copy)]
pub struct KeySpec(&'static str, KeyStart, Extent);

impl KeySpec {
    pub fn all_of(spec: &Spec) -> Vec<Self> {
        use KeyStart::{After, At};
        let source = Self("RO access", At(1), ONE);
        let unknown = |flags| Self(flags, KeyStart::Unknown, Extent::Unknown);
        let stores = |from| ["STORE", "STOREDIST"].map(|word| Self("OW update", After(word, from), ONE));
        match spec.name {
            "set" | "bitfield" => vec![Self("RW access update variable_flags", At(1), ONE)],
            "delex" => vec![Self("RW delete variable_flags", At(1), ONE)],
            "georadius" => [&[source], &stores(6)[..]].concat(),
            "georadiusbymember" => [&[source], &stores(5)[..]].concat(),
            "msetex" => vec![Self("OW update", At(1), Extent::Counted { step: 2 })],
            "sort" => vec![source, unknown("RO access"), unknown("OW update")],
            "sort_ro" => vec![source, unknown("RO access")],
            "xread" => vec![Self("RO access", After("STREAMS", 1), HALF)],
            "xreadgroup" => vec![Self("RO access", After("STREAMS", 4), HALF)],
            "migrate" => {
                vec![Self("RW access delete", At(3), ONE), Self("RW access delete incomplete", After("KEYS", -2), REST)]
            }
            "spublish" => vec![Self("not_key", At(1), ONE)],
            "ssubscribe" | "sunsubscribe" => vec![Self("not_key", At(1), REST)],
            name => spec.keys.iter().map(|keys| Self::declared(name, *keys)).collect(),
        }
    }

    fn declared(command: &str, keys: Keys) -> Self {
        match keys {
            Keys::Range { first, last, step, access } => {
                let last = if last < 0 { last as i64 } else { last as i64 - first as i64 };
                let extent = Extent::Range { last, step: step as i64, limit: 0 };
                Self(flags(command, access), KeyStart::At(first as i64), extent)
            }
            Keys::Counted { at, access } => {
                Self(flags(command, access), KeyStart::At(at as i64), Extent::Counted { step: 1 })
            }
            Keys::First(_) => Self(flags(command, ReadWrite), KeyStart::At(1), ONE),
            Keys::Found(_) => Self(flags(command, ReadWrite), KeyStart::Unknown, Extent::Unknown),
        }
    }

    pub fn write(&self, reply: &mut dyn Reply) {
        let Self(flags, start, extent) = *self;
        reply.map(3);
        reply.bulk(b"flags");
        statuses(reply, flags.split(' '));
        reply.bulk(b"begin_search");
        match start {
            KeyStart::At(index) => write_step(reply, "index", None, &[("index", index)]),
            KeyStart::After(word, from) => write_step(reply, "keyword", Some(word), &[("startfrom", from)]),
            KeyStart::Unknown => write_step(reply, "unknown", None, &[]),
        }
        reply.bulk(b"find_keys");
        match extent {
            Extent::Range { last, step, limit } => {
                write_step(reply, "range", None, &[("lastkey", last), ("keystep", step), ("limit", limit)]);
            }
            Extent::Counted { step } => {
                write_step(reply, "keynum", None, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step)]);
            }
            Extent::Unknown => write_step(reply, "unknown", None, &[]),
        }
    }
}

fn write_step(reply: &mut dyn Reply, kind: &str, keyword: Option<&str>, figures: &[(&str, i64)]) {
    reply.map(2);
    text_field(reply, "type", kind);
    reply.bulk(b"spec");
    reply.map(keyword.iter().len() + figures.len());
    keyword.inspect(|keyword| text_field(reply, "keyword", keyword));
    figures.iter().for_each(|(name, value)| integer_field(reply, name, *value));
}

/// The first key, last key and step that cluster clients route by, and whether there can be keys outside them.
pub fn fixed_range(specs: &[KeySpec]) -> ([i64; 3], bool) {
    let mut range = [0; 3];
    for KeySpec(_, start, extent) in specs {
        let (KeyStart::At(first), Extent::Range { last, step, .. }) = (*start, *extent) else { return (range, true) };
        let last = if last < 0 { last } else { first + last };
        range = match range {
            [0, ..] => [first, last, step],
            [earliest, end, 1] if step == 1 && first == end + 1 => [earliest, last, 1],
            _ => return (range, true),
        };
    }
    (range, false)
}
