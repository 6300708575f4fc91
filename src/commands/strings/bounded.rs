//! `INCREX`: a counter with bounds and a deadline, which is a rate limiter in one command.

use std::ops::{Add, Sub};

use crate::commands::deadline::TimeForm;
use crate::commands::keys::delete;
use crate::commands::prelude::*;
use crate::store::Str;
use crate::text::{DecimalText, LongDouble, parse_integer};

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[Command::write("increx", increx)
        .arity(AtLeast(2))
        .keys(Keys::READS_AND_WRITES_FIRST)
        .deny_oom()
        .fast()
        .help(
            "key [BYFLOAT float | BYINT integer] [SATURATE] [LBOUND lowest] [UBOUND highest] \
             [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST] [ENX]",
            "Adds to a number if the sum is within bounds, and returns the number and what was added.",
        )],
};

trait Number: Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> {
    const EVENT: &str;
    /// What a text that does not parse is.
    const MALFORMED: &str;
    fn parse(text: &[u8]) -> Option<Self>;
    /// Zero, and the least and the greatest that can be stored.
    fn landmarks() -> [Self; 3];
    /// `None` if it cannot be stored.
    fn text(self) -> Option<DecimalText>;
    fn answer(text: &[u8], reply: &mut dyn Reply);
}

/// Wider than what is stored, so that no sum or difference overflows.
impl Number for i128 {
    const EVENT: &str = "incrby";
    const MALFORMED: &str = "not an integer or out of range";

    fn parse(text: &[u8]) -> Option<Self> {
        parse_integer(text).map(Self::from)
    }
    fn landmarks() -> [Self; 3] {
        [0, i64::MIN.into(), i64::MAX.into()]
    }
    fn text(self) -> Option<DecimalText> {
        Some(DecimalText::from_slice(&NumberText::integer(i64::try_from(self).ok()?)))
    }
    fn answer(text: &[u8], reply: &mut dyn Reply) {
        reply.integer(parse_integer(text).unwrap_or_default());
    }
}

impl Number for LongDouble {
    const EVENT: &str = "incrbyfloat";
    const MALFORMED: &str = "not a valid float";

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }
    fn landmarks() -> [Self; 3] {
        [Self::ZERO, Self::ZERO - Self::largest(), Self::largest()]
    }
    fn text(self) -> Option<DecimalText> {
        self.as_text()
    }
    fn answer(text: &[u8], reply: &mut dyn Reply) {
        reply.decimal(text);
    }
}

fn number<N: Number>(what: &str, text: &[u8]) -> Result<N, Error> {
    N::parse(text).ok_or_else(|| Error::new(format!("ERR {what} is {}", N::MALFORMED)))
}

#[derive(Default)]
struct IncrementOptions<'a> {
    increment: Option<&'a [u8]>,
    is_float: bool,
    bounds: [Option<&'a [u8]>; 2],
    saturates: bool,
    expiry: Option<(TimeForm, &'a [u8])>,
    persists: bool,
    /// The expiry is only for a key that has none.
    spares_deadline: bool,
}

impl<'a> IncrementOptions<'a> {
    fn parse(args: Args<'a>) -> Result<Self, Error> {
        let (mut options, mut rest) = (Self::default(), args.iter());
        while let Some(option) = rest.next() {
            let is_repeated = match &*Keyword::new(option) {
                option @ (b"BYINT" | b"BYFLOAT") => {
                    options.is_float = option == b"BYFLOAT";
                    options.increment.replace(parse::value(&mut rest)?).is_some()
                }
                b"LBOUND" => options.bounds[0].replace(parse::value(&mut rest)?).is_some(),
                b"UBOUND" => options.bounds[1].replace(parse::value(&mut rest)?).is_some(),
                b"SATURATE" => std::mem::replace(&mut options.saturates, true),
                b"PERSIST" => std::mem::replace(&mut options.persists, true),
                b"ENX" => std::mem::replace(&mut options.spares_deadline, true),
                option => {
                    let form = TimeForm::of_option(option).ok_or(Error::SYNTAX)?;
                    options.expiry.replace((form, parse::value(&mut rest)?)).is_some()
                }
            };
            if is_repeated || options.persists && (options.expiry.is_some() || options.spares_deadline) {
                return Err(Error::SYNTAX);
            }
        }
        Ok(options)
    }

    /// The increment, and the least and the greatest sum.
    fn numbers<N: Number>(&self) -> Result<[N; 3], Error> {
        let [_, least, greatest] = N::landmarks();
        let increment = number::<N>("Increment", self.increment.unwrap_or(b"1"))?;
        if increment < least || increment > greatest {
            return Err(Error::fixed("ERR BYFLOAT increment cannot be Infinity"));
        }
        let low = self.bounds[0].map_or(Ok(least), |text| number("LBOUND", text))?;
        let high = self.bounds[1].map_or(Ok(greatest), |text| number("UBOUND", text))?;
        if low > high {
            return Err(Error::fixed("ERR LBOUND can't be greater than UBOUND"));
        }
        Ok([increment, if low < least { least } else { low }, if high > greatest { greatest } else { high }])
    }
}

fn increx(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = IncrementOptions::parse(&args[2..])?;
    if options.is_float { add::<LongDouble>(tx, args, &options, reply) } else { add::<i128>(tx, args, &options, reply) }
}

fn add<N: Number>(tx: &mut WriteTx, args: Args, options: &IncrementOptions, reply: &mut dyn Reply) -> Outcome {
    let ([increment, low, high], [zero, ..], context) = (options.numbers::<N>()?, N::landmarks(), tx.context());
    if options.spares_deadline && options.expiry.is_none() {
        return Err(Error::fixed("ERR ENX flag requires an expiration"));
    }
    let deadline = options.expiry.map(|(form, time)| form.parse_positive(time, context.now(), args[0])).transpose()?;
    let (mut counter, mut effects) = tx.edit_with_effects::<Str>(args[1])?;
    let old = counter.view().map_or(Ok(zero), |string| number::<N>("value", &string.whole()))?;
    let old_text = old.text().ok_or(Error::fixed("ERR value cannot be Infinity"))?;
    let mut answer = |texts: [&[u8]; 2]| {
        reply.array(2);
        texts.iter().for_each(|text| N::answer(text, reply));
    };
    let new = match old + increment {
        sum if low <= sum && sum <= high => sum,
        _ if !options.saturates => {
            answer([&old_text, b"0"]);
            return Ok(());
        }
        sum if sum < low => low,
        _ => high,
    };
    let (text, added) =
        new.text().zip((new - old).text()).ok_or(Error::fixed("ERR applied increment would overflow"))?;
    answer([&text, &added]);

    let (key, had_deadline) = (args[1], counter.deadline().is_some());
    let deadline = deadline.filter(|_| !(options.spares_deadline && had_deadline));
    if deadline.is_some_and(|deadline| context.is_past(deadline)) {
        if delete(&mut counter) {
            effects.add(&[b"DEL", key]);
        }
        return Ok(());
    }
    counter.set(&text);
    counter.notify(EventClasses::STRING, N::EVENT);
    if let Some(deadline) = deadline {
        counter.set_deadline(Some(deadline as u64));
        counter.notify(EventClasses::GENERIC, "expire");
        effects.add(&[b"SET", key, &text, b"PXAT", &NumberText::integer(deadline)]);
    } else if options.persists && had_deadline {
        counter.set_deadline(None);
        counter.notify(EventClasses::GENERIC, "persist");
        effects.add(&[b"SET", key, &text]);
    } else {
        effects.add(&[b"SET", key, &text, b"KEEPTTL"]);
    }
    Ok(())
}
