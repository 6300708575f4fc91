//! A run's effects, as commands.

use moonwake_replica::Batch;
use smallvec::SmallVec;

use crate::protocol::Args;
use crate::text::parse_integer;

const MOST_WORDS: usize = 64;
const LONGEST_WORD: usize = 1024;

pub type Words = Vec<Vec<u8>>;

/// A copy of a command to show. What is past the limits is counted, as `SLOWLOG` does it.
pub fn abridged(args: Args) -> Words {
    let word = |word: &&[u8]| match word.len().saturating_sub(LONGEST_WORD) {
        0 => word.to_vec(),
        more => [&word[..LONGEST_WORD], format!("... ({more} more bytes)").as_bytes()].concat(),
    };
    let more = args.len().saturating_sub(MOST_WORDS);
    args.iter()
        .take(MOST_WORDS)
        .map(word)
        .chain((more > 0).then(|| format!("... ({more} more arguments)").into()))
        .collect()
}

/// Visits the writes of a call that began in database `db`. The stream may first have had to select that.
pub fn for_each(effects: &[u8], db: usize, mut visit: impl FnMut(Args)) {
    let Ok(Some(batch)) = Batch::cut(&mut effects.into(), 0) else { return };
    let mut selected = Some(db as i64);
    for command in batch.commands() {
        let args: SmallVec<[_; 8]> = command.args().collect();
        if !matches!(args[..], [b"SELECT", index] if std::mem::replace(&mut selected, parse_integer(index)) == selected)
        {
            visit(&args);
        }
    }
}
