//! Seeded random calls of every data command, for tests that compare servers or walk the command table.
//!
//! Calls use a few keys of each type and a few names, so that most of them find something to work on. No call sets a
//! deadline that can pass during a test.

mod pattern;
mod templates;
mod words;

use fastrand::Rng;
use pattern::Pattern;
pub use templates::Answer;
use templates::{FILLERS, TEMPLATES};
use words::Words;

#[derive(Clone)]
pub struct Call {
    /// As in the command table: `hset`, `xgroup|create`.
    pub name: String,
    pub args: Vec<Vec<u8>>,
    pub answer: Answer,
    /// A small number in the wrong place would make the result depend on the clock.
    takes_duration: bool,
}

struct Template {
    name: String,
    family: usize,
    text: &'static str,
    pattern: Pattern,
    answer: Answer,
}

pub struct Generator {
    pub random: Rng,
    templates: Vec<Template>,
    words: Words,
    focus: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut templates = Vec::new();
        for (family, lines) in TEMPLATES.iter().enumerate() {
            for (answer, text) in lines.iter().copied() {
                // A line that starts with a choice stands for each of those commands.
                let (names, rest) = text.split_once(' ').unwrap_or((text, ""));
                for name in names.trim_matches(['(', ')']).split('|') {
                    let pattern = Pattern::parse(&format!("{} {rest}", name.replace(':', " ")));
                    let name = name.to_ascii_lowercase().replace(':', "|");
                    templates.push(Template { name, family, text, pattern, answer });
                }
            }
        }
        Self { random: Rng::with_seed(seed), templates, words: Words::default(), focus: 0 }
    }

    /// Writes that give every key a value, some small and some large. They also choose a family for the next calls
    /// to favour.
    pub fn fill(&mut self) -> Vec<Vec<Vec<u8>>> {
        self.focus = self.random.usize(..TEMPLATES.len());
        FILLERS.iter().map(|text| Pattern::parse(text).expand(&mut self.random, &mut self.words)).collect()
    }

    /// A well-formed call of any command.
    pub fn call(&mut self) -> Call {
        let is_focused = self.random.u8(..3) > 0;
        loop {
            let index = self.random.usize(..self.templates.len());
            let Template { name, family, .. } = &self.templates[index];
            let is_sweeping = matches!(name.as_str(), "flushall" | "flushdb" | "swapdb");
            if (!is_focused || *family == self.focus) && (!is_sweeping || self.random.u8(..20) == 0) {
                return self.expand(index);
            }
        }
    }

    /// A well-formed call of one command, unless there is no template for it.
    pub fn call_of(&mut self, name: &str) -> Option<Call> {
        let indexes: Vec<_> = (0..self.templates.len()).filter(|index| self.templates[*index].name == name).collect();
        self.random.choice(indexes).map(|index| self.expand(index))
    }

    fn expand(&mut self, index: usize) -> Call {
        let Template { name, text, pattern, answer, .. } = &self.templates[index];
        let takes_duration = ["$seconds", "$millis", "$renewal", "$idle"].iter().any(|word| text.contains(word));
        let args = pattern.expand(&mut self.random, &mut self.words);
        Call { name: name.clone(), args, answer: *answer, takes_duration }
    }

    /// Makes one mistake in a call's arguments. It may turn out harmless.
    pub fn spoil(&mut self, call: &mut Call) {
        const JUNK: &[&str] =
            &["", "x", "0", "-1", "nan", "-inf", "1e5000", " 1", "01", "9223372036854775807", "-9223372036854775808"];
        const SMALL: &[&str] = &["1", "2", "1.5"];
        let (random, args) = (&mut self.random, &mut call.args);
        let junk = if call.takes_duration || random.u8(..4) > 0 { JUNK } else { SMALL };
        let junk = junk[random.usize(..junk.len())].as_bytes().to_vec();
        let first = 1 + usize::from(call.name.contains('|'));
        let Some(at) = random.choice(first..args.len()) else { return args.push(junk) };
        match random.u8(..8) {
            0 => drop(args.remove(at)),
            1 => args.truncate(at),
            2 => args.push(junk),
            3 => args.extend_from_within(at..args.len().min(at + 2)),
            4 => args[at].make_ascii_lowercase(),
            _ => args[at] = junk,
        }
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.args.iter().take(24).try_for_each(|arg| write!(f, "\"{:.40}\" ", arg.escape_ascii().to_string()))
    }
}
