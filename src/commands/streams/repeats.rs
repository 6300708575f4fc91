//! Idempotent `XADD`: recognising an entry that a producer sends again.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::ids;
use crate::commands::prelude::*;
use crate::commands::{Context, EffectSink};
use crate::config::{MAX_IDMP_RECEIPTS, MAX_IDMP_SECONDS};
use crate::store::stream::{Name, Producers, Receipt, ReceiptWindow, Stream, StreamId, StreamWriter};

pub const FAMILY: Family = Family {
    group: Topic::Streams,
    commands: &[
        Command::write("xcfgset", xcfgset).arity(AtLeast(2)).keys(Keys::WRITES_FIRST).fast().help(
            "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]",
            "Sets how long a stream recognises repeats, and how many of each producer's. A change forgets them all.",
        ),
        Command::write("xidmprecord", xidmprecord)
            .arity(Exactly(5))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key producer token id", "Notes that a producer's token has made an entry."),
    ],
};

pub fn window(stream: &Stream, Context { config, .. }: &Context) -> ReceiptWindow {
    let default = ReceiptWindow { seconds: config.stream_idmp_duration, receipts: config.stream_idmp_maxsize };
    stream.producers.as_ref().map_or(default, |producers| producers.window)
}

/// The `IDMP` or `IDMPAUTO` option.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    producer: &'a [u8],
    token: Option<&'a [u8]>,
}

impl<'a> Sender<'a> {
    pub fn new(earlier: Option<Self>, producer: &'a [u8], token: Option<&'a [u8]>) -> Result<Self, Error> {
        let problem = match (earlier, producer, token) {
            (Some(_), ..) => "IDMP/IDMPAUTO specified multiple times",
            (_, [], None) => "IDMPAUTO requires a non-empty producer ID",
            (_, [], _) => "IDMP requires a non-empty producer ID",
            (_, _, Some([])) => "IDMP requires a non-empty idempotent ID",
            _ => return Ok(Self { producer, token }),
        };
        Err(Error::new(format!("ERR syntax error, {problem}")))
    }

    /// Without a token of the producer's own, an entry is known by its fields, in any order.
    pub fn sending(self, fields: Args) -> Sending<'a> {
        let of_content = || {
            let pairs = fields.as_chunks().0.iter().map(|[name, value]| xxh3_128_with_seed(value, xxh3_64(name)));
            pairs.fold(0, u128::wrapping_add).to_le_bytes()[..].into()
        };
        Sending { producer: self.producer, token: self.token.map_or_else(of_content, Name::from) }
    }
}

/// One entry of one producer.
pub struct Sending<'a> {
    producer: &'a [u8],
    token: Name,
}

impl Sending<'_> {
    fn earlier(&self, stream: &Stream, context: &Context) -> Option<StreamId> {
        stream.producers.as_ref()?.find(self.producer, &self.token, context.now())
    }

    /// If it has been sent before, counts the repeat and returns the id that it got.
    pub fn repeated(&self, stream: &mut StreamWriter, context: &Context) -> Option<StreamId> {
        let id = self.earlier(stream, context)?;
        stream.producers_mut(window(stream, context)).repeats += 1;
        Some(id)
    }

    pub fn record(self, stream: &mut StreamWriter, key: &[u8], id: StreamId, context: &Context, sink: &mut EffectSink) {
        let window = window(stream, context);
        // Whoever replays this may have other settings.
        if stream.producers.is_none() {
            replicate_window(sink, key, window);
        }
        sink.add_for_moonwake(&[b"XIDMPRECORD", key, self.producer, &self.token, &id.text()]);
        let receipt = Receipt { id, producer: self.producer.into(), token: self.token };
        stream.producers_mut(window).add(receipt, context.now());
    }
}

fn replicate_window(effects: &mut EffectSink, key: &[u8], window: ReceiptWindow) {
    let [seconds, receipts] = [window.seconds, window.receipts].map(NumberText::integer);
    effects.add_for_moonwake(&[b"XCFGSET", key, b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &receipts]);
}

fn xcfgset(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let context = tx.context();
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    let stream = editor.view().ok_or(Error::NO_SUCH_KEY)?;
    let (old, mut seconds, mut receipts) = (window(stream, context), None, None);
    for option in args[2..].chunks(2) {
        let (name, slot, most, unit) = match (&*Keyword::new(option[0]), option.len()) {
            (b"IDMP-DURATION", 2) => ("IDMP-DURATION", &mut seconds, MAX_IDMP_SECONDS, "seconds"),
            (b"IDMP-MAXSIZE", 2) => ("IDMP-MAXSIZE", &mut receipts, MAX_IDMP_RECEIPTS, "entries"),
            _ => return Err(Error::SYNTAX),
        };
        if slot.is_some() {
            return Err(Error::new(format!("ERR {name} specified multiple times")));
        }
        let value = Some(parse::integer(option[1])?).filter(|value| (1..=most).contains(value));
        *slot =
            Some(value.ok_or_else(|| Error::new(format!("ERR {name} must be between 1 and {most} {unit}")))? as u32);
    }
    if seconds.or(receipts).is_none() {
        return Err(Error::fixed("ERR At least one parameter must be specified"));
    }
    let new = ReceiptWindow { seconds: seconds.unwrap_or(old.seconds), receipts: receipts.unwrap_or(old.receipts) };
    if stream.producers.is_none() || new != old {
        editor.change(|stream| {
            let producers = stream.producers_mut(new);
            let (added, repeats) = (producers.added, producers.repeats);
            *producers = Producers::new(new);
            (producers.added, producers.repeats) = (added, repeats);
        });
        replicate_window(&mut effects, args[1], new);
    }
    reply.ok();
    Ok(())
}

fn xidmprecord(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (context, id) = (tx.context(), ids::exact(args[4])?);
    let sending = match (args[2], args[3]) {
        ([], _) => return Err(Error::fixed("ERR producer ID must be non-empty")),
        (_, []) => return Err(Error::fixed("ERR idempotent ID must be non-empty")),
        (producer, token) => Sending { producer, token: token.into() },
    };
    let (mut editor, mut effects) = tx.edit_with_effects::<Stream>(args[1])?;
    let stream = editor.view().ok_or(Error::NO_SUCH_KEY)?;
    match sending.earlier(stream, context) {
        Some(earlier) if earlier == id => {}
        // The `XADD` before it may have trimmed its own entry.
        None if !context.replaying && stream.entries.get(id).is_none() => {
            return Err(Error::fixed("ERR No such message in stream"));
        }
        Some(_) if !context.replaying => {
            return Err(Error::fixed("ERR IID already exists for this producer with a different stream ID"));
        }
        _ => drop(editor.change(|stream| sending.record(stream, args[1], id, context, &mut effects))),
    }
    reply.ok();
    Ok(())
}
