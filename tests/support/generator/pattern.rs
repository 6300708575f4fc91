//! The notation that templates are written in.
//!
//! | Written | Gives |
//! |---|---|
//! | `WORD` | itself |
//! | `$name` | one of the words or phrases of that name |
//! | `(a b\|c)` | one of the alternatives |
//! | `[a b\|c]` | the same, or nothing |
//! | `{a b}` | one to three repeats |
//! | `#{a b}` | the same, after their number |
//! | `*{a b}` | anything from one repeat to several hundred |

use fastrand::Rng;

use super::words::Words;

pub struct Pattern(Vec<Part>);

enum Part {
    Word(String),
    Choice(Vec<Pattern>),
    Repeat { of: Pattern, is_counted: bool, may_be_many: bool },
}

impl Pattern {
    pub fn parse(mut text: &str) -> Self {
        let pattern = Self::sequence(&mut text);
        assert!(text.is_empty(), "a stray bracket before {text}");
        pattern
    }

    /// Reads up to a closing bracket or a bar.
    fn sequence(text: &mut &str) -> Self {
        let mut parts = Vec::new();
        loop {
            *text = text.trim_start();
            let opener = ["(", "[", "{", "#{", "*{"].into_iter().find(|opener| text.starts_with(opener));
            let end = text.find([' ', ')', ']', '}', '|']).unwrap_or(text.len());
            let token;
            (token, *text) = text.split_at(opener.map_or(end, str::len));
            parts.push(match token {
                "" => return Self(parts),
                "(" => Part::Choice(Self::alternatives(text)),
                "[" => Part::Choice(vec![Self(Vec::new()), Self(vec![Part::Choice(Self::alternatives(text))])]),
                "{" | "#{" | "*{" => {
                    let of = Self(vec![Part::Choice(Self::alternatives(text))]);
                    Part::Repeat { of, is_counted: token == "#{", may_be_many: token == "*{" }
                }
                word => Part::Word(word.into()),
            });
        }
    }

    fn alternatives(text: &mut &str) -> Vec<Self> {
        let mut alternatives = Vec::new();
        loop {
            alternatives.push(Self::sequence(text));
            let mark;
            (mark, *text) = text.split_at(1);
            if mark != "|" {
                return alternatives;
            }
        }
    }

    pub fn expand(&self, random: &mut Rng, words: &mut Words) -> Vec<Vec<u8>> {
        let mut args = Vec::new();
        for part in &self.0 {
            match part {
                Part::Word(word) => match word.strip_prefix('$').filter(|name| !name.is_empty()) {
                    Some(name) => args.extend(words.draw(name, random)),
                    None => args.push(word.clone().into()),
                },
                Part::Choice(options) => args.extend(options[random.usize(..options.len())].expand(random, words)),
                Part::Repeat { of, is_counted, may_be_many } => {
                    let most = if *may_be_many { [6, 6, 150, 700][random.usize(..4)] } else { 3 };
                    let count = random.usize(1..=most);
                    args.extend(is_counted.then(|| count.to_string().into()));
                    (0..count).for_each(|_| args.extend(of.expand(random, words)));
                }
            }
        }
        args
    }
}
