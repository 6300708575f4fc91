//! Lua 5.1 gives every `function(...)` a local named `arg`: its extra arguments, or nil if the body uses `...`.

use super::lexer::{Lexeme, is_field, text_at};
use super::names::{Names, parameters_start};
use super::{Insertion, MayGoOn};

#[derive(Default)]
struct OpenFunction {
    /// Where the body starts, if the parameters end in `...`.
    variadic_body: Option<usize>,
    open_blocks: usize,
    uses_dots: bool,
    names_arg: bool,
}

pub(super) fn declare(tokens: &[Lexeme], names: &Names, edits: &mut Vec<Insertion>, may_go_on: MayGoOn) {
    let (mut alias, collect) = match names.is_global(b"select") {
        true => (None, " local arg={n=select('#',...),...};"),
        false => (Some("local __select=select;"), " local arg={n=__select('#',...),...};"),
    };
    let mut enclosing = Vec::new();
    let mut current = OpenFunction::default();
    let mut index = 0;
    while let Some(token) = tokens.get(index).filter(|_| may_go_on()) {
        match token.text {
            b"function" => {
                index = parameters_start(tokens, index);
                index += tokens.iter().skip(index).take_while(|token| token.text != b")").count();
                let variadic_body = tokens.get(index).filter(|_| text_at(tokens, index - 1) == b"...").map(Lexeme::end);
                enclosing
                    .push(std::mem::replace(&mut current, OpenFunction { variadic_body, ..OpenFunction::default() }));
            }
            b"do" | b"if" => current.open_blocks += 1,
            b"end" if current.open_blocks > 0 => current.open_blocks -= 1,
            b"end" => {
                let ended = std::mem::replace(&mut current, enclosing.pop().unwrap_or_default());
                match ended.variadic_body.filter(|_| ended.names_arg) {
                    Some(body) if ended.uses_dots => edits.push(Insertion::insert(body, " local arg;")),
                    Some(body) => {
                        edits.extend(alias.take().map(|alias| Insertion::insert(0, alias)));
                        edits.push(Insertion::insert(body, collect));
                    }
                    None => current.names_arg |= ended.names_arg,
                }
            }
            b"..." => current.uses_dots = true,
            b"arg" => current.names_arg |= !is_field(tokens, index),
            _ => {}
        }
        index += 1;
    }
}
