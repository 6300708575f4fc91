//! Glob patterns: `*`, `?`, `[a-z]`, `[^a]` and backslash escapes.
//!
//! Only the latest `*` is ever retried, so the time is at most pattern length times text length.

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
