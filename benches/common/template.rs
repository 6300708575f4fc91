//! Commands with placeholders, encoded ahead of time as far as they can be.
//!
//! | Placeholder | Stands for |
//! |---|---|
//! | `<key>`, `<member>` | A number below the case's `keys` or `members`, the same throughout one operation |
//! | `<each>` | Nothing. A set-up command that has it is sent once for each member |
//! | `<seq>` | A number that no other operation has |
//! | `<rand>` | A number below a million, drawn anew at each place |
//! | `<time>` | A time in milliseconds, a little later in each operation |
//! | `<text:N>` | N letters, always the same |
//! | `<token:N>`, `<hex:N>` | N letters and digits, or hexadecimal digits, drawn anew at each place |
//! | `<script>`, `<sha>` | The case's script, and its SHA-1 |

use anyhow::{Context, Result};
use moonwake_resp::{split_words, write_bulk, write_header};
use sha1::{Digest, Sha1};

pub const FIRST_TIME: u64 = 1_800_000_000_000;
pub const TIME_STEP: u64 = 37;

#[derive(Clone)]
enum Piece {
    Text(Vec<u8>),
    Key,
    Member,
    Sequence,
    Random,
    Time,
    Drawn(usize, fn(&mut fastrand::Rng) -> char),
}

#[derive(Clone)]
enum Part {
    Encoded(Vec<u8>),
    Argument(Vec<Piece>),
}

/// How keys and members are chosen.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Random,
    /// Each member of each key once, for filling a server.
    Sweep,
}

/// An endless, repeatable series of operations, each of one or more commands.
#[derive(Clone)]
pub struct Operations {
    parts: Vec<Part>,
    pub commands_each: usize,
    keys: u64,
    members: u64,
    order: Order,
    sequence: u64,
    random: fastrand::Rng,
    scratch: Vec<u8>,
}

impl Operations {
    pub fn new(lines: &[String], script: &str, keys: u64, members: u64, order: Order) -> Result<Self> {
        let (mut parts, mut encoded) = (Vec::new(), Vec::new());
        for line in lines {
            let (mut bytes, mut words) = (line.clone().into_bytes(), Vec::new());
            split_words(&mut bytes, 0..line.len(), &mut words).with_context(|| line.clone())?;
            write_header(&mut encoded, b'*', words.len());
            for word in words {
                let pieces = pieces(str::from_utf8(&bytes[word])?, script);
                match pieces.as_slice() {
                    [Piece::Text(text)] => write_bulk(&mut encoded, text),
                    _ => parts.extend([Part::Encoded(std::mem::take(&mut encoded)), Part::Argument(pieces)]),
                }
            }
        }
        parts.push(Part::Encoded(encoded));
        let random = fastrand::Rng::with_seed(1);
        Ok(Self { parts, commands_each: lines.len(), keys, members, order, sequence: 0, random, scratch: Vec::new() })
    }

    /// Another series of the same commands, with other random parts.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), ..self }
    }

    /// Appends the next operation.
    pub fn write_next(&mut self, out: &mut Vec<u8>) {
        let (key, member) = match self.order {
            Order::Random => (self.random.u64(..self.keys), self.random.u64(..self.members)),
            Order::Sweep => (self.sequence / self.members, self.sequence % self.members),
        };
        self.sequence += 1;
        let mut digits = itoa::Buffer::new();
        for part in &self.parts {
            match part {
                Part::Encoded(bytes) => out.extend_from_slice(bytes),
                Part::Argument(pieces) => {
                    self.scratch.clear();
                    for piece in pieces {
                        let text = match piece {
                            Piece::Text(text) => text,
                            Piece::Key => digits.format(key).as_bytes(),
                            Piece::Member => digits.format(member).as_bytes(),
                            Piece::Sequence => digits.format(self.sequence).as_bytes(),
                            Piece::Random => digits.format(self.random.u32(..1_000_000)).as_bytes(),
                            Piece::Time => digits.format(FIRST_TIME + self.sequence * TIME_STEP).as_bytes(),
                            Piece::Drawn(length, draw) => {
                                self.scratch.extend((0..*length).map(|_| draw(&mut self.random) as u8));
                                continue;
                            }
                        };
                        self.scratch.extend_from_slice(text);
                    }
                    write_bulk(out, &self.scratch);
                }
            }
        }
    }
}

/// Splits a word at its placeholders. Constant text is joined into one piece.
fn pieces(word: &str, script: &str) -> Vec<Piece> {
    let mut segments = word.split('<');
    let mut pieces = vec![Piece::Text(segments.next().unwrap_or_default().into())];
    for segment in segments {
        let known = segment.split_once('>').and_then(|(name, rest)| Some((placeholder(name, script)?, rest)));
        let (piece, rest) = known.unwrap_or((Piece::Text(b"<".into()), segment));
        for piece in [piece, Piece::Text(rest.into())] {
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => text.extend(more),
                (_, piece) => pieces.push(piece),
            }
        }
    }
    pieces
}

fn placeholder(name: &str, script: &str) -> Option<Piece> {
    Some(match name {
        "key" => Piece::Key,
        "member" => Piece::Member,
        "each" => Piece::Text(Vec::new()),
        "seq" => Piece::Sequence,
        "rand" => Piece::Random,
        "time" => Piece::Time,
        "script" => Piece::Text(script.into()),
        "sha" => Piece::Text(hex::encode(Sha1::digest(script)).into()),
        _ => {
            let (kind, length) = name.split_once(':')?;
            let (length, mut random) = (length.parse().ok()?, fastrand::Rng::with_seed(1));
            match kind {
                "text" => Piece::Text((0..length).map(|_| random.alphabetic() as u8).collect()),
                "token" => Piece::Drawn(length, fastrand::Rng::alphanumeric),
                "hex" => Piece::Drawn(length, |random| random.digit(16)),
                _ => return None,
            }
        }
    })
}
