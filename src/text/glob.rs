//! Glob patterns: `*`, `?`, `[a-z]`, `[^a]` and backslash escapes.
//!
//! Only the latest `*` is ever retried, so the time is at most pattern length times text length.

use memchr::memmem::Finder;

use super::same_bytes;

/// Preparing a run takes far more memory than the run does.
const MAX_PREPARED: usize = 256;

/// A pattern made ready for many texts.
pub struct Glob<'a> {
    /// The plain bytes that it starts with.
    prefix: &'a [u8],
    rest: Rest<'a>,
}

enum Rest<'a> {
    /// Only stars and plain bytes: each run of those follows a star.
    Runs {
        inner: Vec<Finder<'a>>,
        suffix: &'a [u8],
    },
    General(&'a [u8]),
}

impl<'a> Glob<'a> {
    pub fn new(pattern: &'a [u8]) -> Self {
        let plain = pattern.iter().take_while(|byte| !b"*?[\\".contains(byte)).count();
        let (prefix, rest) = pattern.split_at(plain);
        let mut runs = rest.split(|byte| *byte == b'*');
        let is_simple = rest.len() <= MAX_PREPARED && memchr::memchr3(b'?', b'[', b'\\', rest).is_none();
        let rest = match runs.next_back().filter(|_| is_simple && !rest.is_empty()) {
            Some(suffix) => Rest::Runs { inner: runs.filter(|run| !run.is_empty()).map(Finder::new).collect(), suffix },
            None => Rest::General(rest),
        };
        Self { prefix, rest }
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some((start, text)) = text.split_at_checked(self.prefix.len()) else { return false };
        same_bytes(start, self.prefix)
            && match &self.rest {
                Rest::General(rest) => glob_matches(rest, text),
                Rest::Runs { inner, suffix } => text.len().checked_sub(suffix.len()).is_some_and(|end| {
                    let after = |text: &'_ [u8], from: usize, run: &Finder| {
                        Some(from + run.find(&text[from..])? + run.needle().len())
                    };
                    same_bytes(&text[end..], suffix)
                        && inner.iter().try_fold(0, |from, run| after(&text[..end], from, run)).is_some()
                }),
            }
    }
}

pub fn glob_matches(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte)
}

pub fn glob_matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte.to_ascii_lowercase())
}

fn matches(mut pattern: &[u8], mut text: &[u8], fold: impl Fn(u8) -> u8 + Copy) -> bool {
    let mut last_star = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                last_star = Some((rest, text));
            }
            (_, []) => return false,
            (_, [byte, text_rest @ ..]) => match (match_one(pattern, fold(*byte), fold), last_star) {
                (Some(rest), _) => (pattern, text) = (rest, text_rest),
                (None, Some((after_star, [_, shorter @ ..]))) => {
                    (pattern, text) = (after_star, shorter);
                    last_star = Some((after_star, shorter));
                }
                (None, _) => return false,
            },
        }
    }
}

/// The rest of the pattern, if its first item matches `byte`.
fn match_one(pattern: &[u8], byte: u8, fold: impl Fn(u8) -> u8) -> Option<&[u8]> {
    let (negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', rest @ ..] => (true, rest),
        [b'[', rest @ ..] => (false, rest),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => return (fold(*literal) == byte).then_some(rest),
    };
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found != negated).then_some(class),
            [b']', rest @ ..] => return (found != negated).then_some(rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (fold(*from)..=fold(*to)).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prepared_pattern_matches_the_same_texts() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text =
            |bytes: &[u8]| Vec::from_iter((0..random.usize(..8)).map(|_| bytes[random.usize(..bytes.len())]));
        for _ in 0..50_000 {
            let (pattern, text) = (text(b"aaabbb****?[]\\"), text(b"aab"));
            assert_eq!(Glob::new(&pattern).matches(&text), glob_matches(&pattern, &text), "{pattern:?} on {text:?}");
        }
    }

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("a*b*c", "axxbyybzc", true),
            ("a*b", "abx", false),
            ("h?llo", "hllo", false),
            ("h[^e]llo", "hallo", true),
            ("h[b-a]llo", "hallo", true),
            ("h[\\]]llo", "h]llo", true),
            ("a\\*", "ab", false),
            ("a\\", "a\\", true),
            ("[ab", "b", true),
        ] {
            assert_eq!(glob_matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
        }
        assert!(glob_matches_ignoring_case(b"MAX[L-N]*", b"maxmemory"));
        assert!(!glob_matches("a*".repeat(500).as_bytes(), &[b'a'; 499]));
    }
}
