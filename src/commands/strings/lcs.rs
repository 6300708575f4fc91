//! The longest common subsequence of two strings.

use std::ops::Range;

use crate::commands::prelude::*;
use crate::store::Str;

pub const FAMILY: Family = Family {
    group: Topic::Strings,
    commands: &[Command::read("lcs", lcs)
        .arity(AtLeast(3))
        .keys(&[Keys::Range { first: 1, last: 2, step: 1, access: KeyAccess::Read }])
        .help(
            "key1 key2 [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]",
            "Finds the longest common subsequence of two strings.",
        )],
};

#[derive(Default)]
struct LcsOptions {
    len: bool,
    indexes: bool,
    shortest_match: usize,
    with_match_len: bool,
}

impl LcsOptions {
    fn parse(args: Args) -> Result<Self, Error> {
        let mut options = Self::default();
        let mut rest = args.iter();
        while let Some(name) = rest.next() {
            match &*Keyword::new(name) {
                b"LEN" => options.len = true,
                b"IDX" => options.indexes = true,
                b"WITHMATCHLEN" => options.with_match_len = true,
                b"MINMATCHLEN" => options.shortest_match = parse::integer(parse::value(&mut rest)?)?.max(0) as usize,
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.len && options.indexes {
            return Err(Error::fixed("ERR If you want both the length and indexes, please just use IDX."));
        }
        Ok(options)
    }
}

fn lcs(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (Ok(left), Ok(right)) = (tx.get::<Str>(args[1]), tx.get::<Str>(args[2])) else {
        return Err(Error::fixed("ERR The specified keys must contain string values"));
    };
    let (left, right) = (left.unwrap_or_default(), right.unwrap_or_default());
    let options = LcsOptions::parse(&args[3..])?;
    // This is what Redis's table would take. Ours is smaller, but the bound also keeps the time short.
    if (left.len() + 1).saturating_mul(right.len() + 1).saturating_mul(4) > tx.config.proto_max_bulk_len {
        return Err(Error::fixed("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"));
    }
    let (left, right) = (&*left.whole(), &*right.whole());
    let mut matches = common_runs(left, right);
    let total = matches.iter().map(|(run, _)| run.len()).sum();
    if options.indexes {
        matches.retain(|(run, _)| run.len() >= options.shortest_match);
        reply.map(2);
        reply.bulk(b"matches");
        reply_matches(reply, &matches, options.with_match_len);
        reply.bulk(b"len");
    }
    if options.indexes || options.len {
        reply.count(total);
    } else {
        reply.bulk(&matches.into_iter().rev().flat_map(|(run, _)| &left[run]).copied().collect::<Vec<_>>());
    }
    Ok(())
}

fn reply_matches(reply: &mut dyn Reply, matches: &[(Range<usize>, usize)], with_len: bool) {
    reply.array(matches.len());
    for (run, right_start) in matches {
        reply.array(2 + usize::from(with_len));
        for start in [run.start, *right_start] {
            reply.array(2);
            reply.count(start);
            reply.count(start + run.len() - 1);
        }
        if with_len {
            reply.count(run.len());
        }
    }
}

/// The subsequence's unbroken runs from last to first: each one's place in `left`, and its start in `right`.
fn common_runs(left: &[u8], right: &[u8]) -> Vec<(Range<usize>, usize)> {
    let words = right.len().div_ceil(64);
    let rows = idle_bytes(left, right, words);
    let mut runs = Vec::<(Range<usize>, usize)>::new();
    let (mut row, mut column) = (left.len(), right.len());
    while row > 0 && column > 0 {
        if left[row - 1] == right[column - 1] {
            match runs.last_mut() {
                Some((run, start)) if (run.start, *start) == (row, column) => {
                    (run.start, *start) = (row - 1, column - 1)
                }
                _ => runs.push((row - 1..row, column - 1)),
            }
            (row, column) = (row - 1, column - 1);
        } else if rows[row * words + (column - 1) / 64] >> ((column - 1) % 64) & 1 == 0 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    runs
}

/// A row of `words` for each prefix of `left`, with a bit for each byte of `right`. The bit is set if taking in that
/// byte makes the common subsequence no longer. One addition then computes 64 cells of the usual table (Hyyrö, 2004).
fn idle_bytes(left: &[u8], right: &[u8], words: usize) -> Vec<u64> {
    // For each byte that `left` has, where `right` has it. All other bytes share the first row.
    let mut row_of_byte = [0; 256];
    let mut distinct = 0;
    for &byte in left {
        if row_of_byte[usize::from(byte)] == 0 {
            distinct += 1;
            row_of_byte[usize::from(byte)] = distinct;
        }
    }
    let mut places = vec![0u64; (distinct + 1) * words];
    for (column, &byte) in right.iter().enumerate() {
        places[row_of_byte[usize::from(byte)] * words + column / 64] |= 1 << (column % 64);
    }
    let mut rows = Vec::with_capacity((left.len() + 1) * words);
    rows.resize(words, u64::MAX);
    for &byte in left {
        let mut carry = false;
        for &equal in &places[row_of_byte[usize::from(byte)] * words..][..words] {
            let above = rows[rows.len() - words];
            let sum;
            (sum, carry) = above.carrying_add(above & equal, carry);
            rows.push(sum | above & !equal);
        }
    }
    rows
}
