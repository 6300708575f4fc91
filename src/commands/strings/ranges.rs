//! Parts of strings.

use super::answer_part;
use crate::commands::prelude::*;
use crate::store::Str;

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[
        Command::read("strlen", strlen)
            .arity(Exactly(2))
            .keys(Keys::INSPECTS_FIRST)
            .fast()
            .help("key", "Returns the length of a string."),
        Command::read("getrange", getrange)
            .arity(Exactly(4))
            .keys(Keys::READS_FIRST)
            .help("key start end", "Returns part of a string."),
        Command::read("substr", getrange)
            .arity(Exactly(4))
            .keys(Keys::READS_FIRST)
            .help("key start end", "An older name for GETRANGE."),
        Command::write("setrange", setrange)
            .arity(Exactly(4))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .help("key offset value", "Overwrites part of a string, padding it with zero bytes if needed."),
        Command::write("append", append)
            .arity(Exactly(3))
            .keys(Keys::WRITES_FIRST)
            .deny_oom()
            .fast()
            .help("key value", "Adds to the end of a string."),
    ],
};

fn strlen(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.get::<Str>(args[1])?.unwrap_or_default().len());
    Ok(())
}

fn getrange(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, end) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let value = tx.get::<Str>(args[1])?.unwrap_or_default();
    let position = |index: i64| if index < 0 { (index + value.len() as i64).max(0) } else { index } as usize;
    let part = position(start)..value.len().min(position(end) + 1);
    answer_part(reply, value, if end < start && start < 0 { 0..0 } else { part });
    Ok(())
}

fn setrange(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = u64::try_from(parse::integer(args[2])?).or(Err(Error::fixed("ERR offset is out of range")))?;
    let (start, bytes) = (offset as usize, args[3]);
    let fits = tx.check_string_len(offset + bytes.len() as u64);
    let mut string = tx.edit::<Str>(args[1])?;
    if !bytes.is_empty() {
        fits?;
        string.write(start, bytes);
        string.notify(EventClasses::STRING, "setrange");
    }
    reply.count(string.string().len());
    Ok(())
}

fn append(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let context = tx.context();
    let mut string = tx.edit::<Str>(args[1])?;
    let len = string.string().len();
    context.check_string_len((len + args[2].len()) as u64)?;
    string.write(len, args[2]);
    string.notify(EventClasses::STRING, "append");
    reply.count(len + args[2].len());
    Ok(())
}
