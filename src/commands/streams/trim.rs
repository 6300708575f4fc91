//! Trimming, which `XTRIM` and `XADD` share.

use super::ids;
use crate::commands::prelude::*;
use crate::commands::{Context, EffectSink};
use crate::store::stream::{Counters, Entries, References, Stream, StreamId, StreamWriter, Threshold, Trim};

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[Command::write("xtrim", xtrim).arity(AtLeast(4)).keys(Keys::WRITES_FIRST).help(
        "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
        "Deletes a stream's oldest entries.",
    )],
};

#[derive(Default)]
pub struct TrimOptions {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

/// What an upper-case option such as `DELREF` names.
#[inline]
pub fn references(option: &[u8]) -> Option<References> {
    match option {
        b"KEEPREF" => Some(References::Keep),
        b"DELREF" => Some(References::Delete),
        b"ACKED" => Some(References::Respect),
        _ => None,
    }
}

fn not_negative(arg: &[u8], otherwise: &'static str) -> Result<usize, Error> {
    usize::try_from(parse::integer(arg)?).map_err(|_| Error::fixed(otherwise))
}

impl TrimOptions {
    /// Takes an upper-case option and its values from `rest`, if it is about trimming, and returns what is left.
    #[inline]
    pub fn take<'a>(&mut self, option: &[u8], rest: Args<'a>) -> Result<Option<Args<'a>>, Error> {
        Ok(match (option, rest) {
            (b"MAXLEN" | b"MINID", [_, ..]) => {
                if self.threshold.is_some() {
                    return Err(Error::fixed(
                        "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                    ));
                }
                let signed = matches!(rest, [b"~" | b"=", _, ..]);
                self.approximate = signed && rest[0] == b"~";
                let value = rest[usize::from(signed)];
                self.threshold = Some(match option {
                    b"MINID" => Threshold::MinId(ids::exact(value)?),
                    _ => Threshold::MaxLen(not_negative(value, "ERR The MAXLEN argument must be >= 0.")?),
                });
                Some(&rest[1 + usize::from(signed)..])
            }
            (b"LIMIT", [limit, rest @ ..]) => {
                self.limit = Some(not_negative(limit, "ERR The LIMIT argument must be >= 0.")?);
                Some(rest)
            }
            _ if self.references.is_none() => {
                self.references = references(option);
                self.references.map(|_| rest)
            }
            _ => None,
        })
    }

    /// Whether the command uses a word that only Redis 8.2 and later know.
    #[inline]
    pub fn names_references(&self) -> bool {
        self.references.is_some()
    }

    /// `None` if no threshold was given.
    #[inline]
    pub fn finish(&self, context: &Context) -> Result<Option<Trim>, Error> {
        if self.threshold.is_none() && self.limit.is_some_and(|limit| limit > 0) {
            return Err(Error::fixed("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"));
        }
        // A stock primary turns `~` into the exact result, and leaves `LIMIT` beside it.
        if self.limit.is_some() && !self.approximate && !context.replaying {
            return Err(Error::fixed("ERR syntax error, LIMIT cannot be used without the special ~ option"));
        }
        let limit = match (self.limit, context.config.stream_node_max_entries) {
            (Some(0), _) => usize::MAX,
            (Some(limit), _) => limit,
            (None, 0) => 10_000,
            (None, per_node) => per_node.min(10_000) * 100,
        };
        let (whole_nodes, references) = (self.approximate.then_some(limit), self.references.unwrap_or_default());
        Ok(self.threshold.map(|threshold| Trim { threshold, whole_nodes, references }))
    }
}

/// Replicates `command key`, the exact trim that has left `entries` as they are, and then `id` and `fields`, if any.
#[inline]
pub fn replicate(effects: &mut EffectSink, args: Args, trimmed: Option<(Trim, &Entries)>, id: Args, fields: Args) {
    let (len, first_id);
    let mut head = arrayvec::ArrayVec::<&[u8], 7>::new();
    head.extend([args[0], args[1]]);
    if let Some((trim, entries)) = trimmed {
        match trim.references {
            References::Keep => {}
            References::Delete => head.push(b"DELREF"),
            References::Respect => head.push(b"ACKED"),
        }
        // An entry that was spared may be older than some that were not, so only the length says where to stop.
        if matches!(trim.threshold, Threshold::MaxLen(_)) || trim.references == References::Respect {
            len = NumberText::integer(entries.len());
            head.extend([&b"MAXLEN"[..], b"=", &len]);
        } else {
            first_id = entries.first().map(|first| first.id).unwrap_or(StreamId::MAX).text();
            head.extend([&b"MINID"[..], b"=", &first_id]);
        }
    }
    head.extend(id.iter().copied());
    effects.add_with(&head, fields.len(), fields);
}

/// Whether [`trim_for_stock_replicas`] must be used.
#[inline]
pub fn is_beyond_replicas(trim: &Trim, effects: &EffectSink) -> bool {
    trim.references != References::Keep && effects.are_for_stock_replicas()
}

/// Trims with `DELREF` or `ACKED`, which replicas get as `XACK`, `XDEL` and a plain `XTRIM`.
pub fn trim_for_stock_replicas(stream: &mut StreamWriter, key: &[u8], trim: Trim, effects: &mut EffectSink) -> usize {
    let mut singly = Vec::new();
    let deleted = stream.trim_reporting(trim, |id, group| match group {
        Some(group) => effects.add(&[b"XACK", key, group, &id.text()]),
        None => singly.push(id),
    });
    singly.retain(|id| stream.entries.first().is_some_and(|spared| spared.id < *id));
    if let Some(last) = singly.last() {
        // `XDEL` moves this on the replicas.
        let counters = stream.entries.counters;
        stream.set_counters(Counters { max_deleted_id: counters.max_deleted_id.max(*last), ..counters });
        effects.add_with(&[b"XDEL", key], singly.len(), singly.iter().map(|id| id.text().to_vec()));
    }
    if deleted > singly.len() {
        effects.add(&[b"XTRIM", key, b"MAXLEN", &NumberText::integer(stream.entries.len())]);
    }
    deleted
}

fn xtrim(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (mut options, mut rest) = (TrimOptions::default(), &args[2..]);
    while let [option, after @ ..] = rest {
        rest = options.take(&Keyword::new(option), after)?.ok_or(Error::SYNTAX)?;
    }
    if options.threshold.is_none() && options.limit == Some(0) {
        options.limit = None;
    }
    let trim = options.finish(tx)?;
    let trim = trim.ok_or(Error::fixed("ERR syntax error, XTRIM must be called with a trimming strategy"))?;
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    let is_spelled_out = is_beyond_replicas(&trim, &effects);
    let deleted = editor.change(|stream| match is_spelled_out {
        true => trim_for_stock_replicas(stream, args[1], trim, &mut effects),
        false => stream.trim(trim),
    });
    let deleted = deleted.unwrap_or(0);
    if deleted > 0 {
        editor.notify(EventClasses::STREAM, "xtrim");
        if !is_spelled_out && (trim.whole_nodes.is_some() || options.names_references()) {
            replicate(&mut effects, args, editor.view().map(|stream| (trim, &stream.entries)), &[], &[]);
        }
    }
    reply.count(deleted);
    Ok(())
}
