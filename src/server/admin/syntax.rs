//! A command's line of syntax, as the tree of arguments that `COMMAND DOCS` gives and redis-cli makes hints from.
//!
//! Capitals are literal, `[a]` is optional, `<a b>` is a group, `a | b` is a choice and `...` repeats.

use super::prelude::*;

#[derive(Clone, Default, PartialEq)]
pub struct Argument<'a> {
    /// Empty for a group or a choice.
    word: &'a str,
    parts: Vec<Argument<'a>>,
    is_choice: bool,
    is_optional: bool,
    repeats: bool,
}

pub fn arguments(syntax: &str) -> Vec<Argument<'_>> {
    let words = syntax.split_whitespace().flat_map(|word| word.split_inclusive(['[', '<', '|']));
    let mut tokens = words.flat_map(|word| {
        let (text, marks) = word.split_at(word.trim_end_matches(['[', ']', '<', '>', '|']).len());
        [text].into_iter().chain(marks.split("")).filter(|token| !token.is_empty())
    });
    sequence(&mut tokens)
}

/// Reads up to a closing bracket.
fn sequence<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Vec<Argument<'a>> {
    let (mut choices, mut current) = (Vec::new(), Vec::new());
    while let Some(token) = tokens.next() {
        match token {
            "]" | ">" => break,
            "|" => choices.push(group(std::mem::take(&mut current))),
            "..." => current = vec![Argument { repeats: true, ..group(current) }],
            "<" => current.push(group(sequence(tokens))),
            "[" => {
                let inner = group(sequence(tokens));
                // In `a b [a b ...]`, the brackets only say that what came before them repeats.
                let once = if inner.parts.is_empty() {
                    vec![Argument { repeats: false, ..inner.clone() }]
                } else {
                    inner.parts.clone()
                };
                let is_required = inner.repeats && current.ends_with(&once);
                current.truncate(current.len() - if is_required { once.len() } else { 0 });
                current.push(Argument { is_optional: !is_required, ..inner });
            }
            word => current.push(Argument { word, ..Argument::default() }),
        }
    }
    if choices.is_empty() {
        return current;
    }
    choices.push(group(current));
    vec![Argument { parts: choices, is_choice: true, ..Argument::default() }]
}

fn group(mut parts: Vec<Argument<'_>>) -> Argument<'_> {
    if parts.len() == 1 { parts.remove(0) } else { Argument { parts, ..Argument::default() } }
}

/// Writes the `arguments` entry of a map.
pub fn write_arguments(arguments: &[Argument], reply: &mut dyn Reply) {
    reply.bulk(b"arguments");
    reply.array(arguments.len());
    for Argument { word, parts, is_choice, is_optional, repeats } in arguments {
        let is_literal = parts.is_empty() && !word.contains(char::is_lowercase);
        let kind = match *word {
            "" if *is_choice => "oneof",
            "" => "block",
            _ if is_literal => "pure-token",
            "key" => "key",
            _ => "string",
        };
        reply.map(3 + usize::from(is_literal || !parts.is_empty()));
        text_field(reply, "name", if word.is_empty() { kind.into() } else { word.to_lowercase() });
        text_field(reply, "type", kind);
        reply.bulk(b"flags");
        reply.set(usize::from(*is_optional) + usize::from(*repeats));
        let flags = [(is_optional, b"optional"), (repeats, b"multiple")];
        flags.iter().filter(|(is_set, _)| **is_set).for_each(|(_, flag)| reply.status(*flag));
        if is_literal {
            text_field(reply, "token", word);
        } else if !parts.is_empty() {
            write_arguments(parts, reply);
        }
    }
}
