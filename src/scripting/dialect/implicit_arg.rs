//! Lua 5.1 gives every `function(...)` a local named `arg`: its extra arguments, or nil if the body uses `...`.

use super::lexer::{Token, is_field, text_at};
use super::names::{Names, parameters_start};
use super::{Edit, MayGoOn};

#[derive(Default)]
struct Function {
    /// Where the body starts, if the parameters end in `...`.
    variadic_body: Option<usize>,
    open_blocks: usize,
    uses_dots: bool,
    names_arg: bool,
}

pub(super) fn declare(tokens: &[Token], names: &Names, edits: &mut Vec<Edit>, may_go_on: MayGoOn) {
    let (mut alias, collect) = match names.is_global(b"select") {
        true => (None, " local arg={n=select('#',...),...};"),
        false => (Some("local __select=select;"), " local arg={n=__select('#',...),...};"),
    };
    let mut enclosing = Vec::new();
    let mut current = Function::default();
    let mut index = 0;
    while let Some(token) = tokens.get(index).filter(|_| may_go_on()) {
        match token.text {
            b"function" => {
                index = parameters_start(tokens, index);
                index += tokens.iter().skip(index).take_while(|token| token.text != b")").count();
                let variadic_body = tokens.get(index).filter(|_| text_at(tokens, index - 1) == b"...").map(Token::end);
                enclosing.push(std::mem::replace(&mut current, Function { variadic_body, ..Function::default() }));
            }
            b"do" | b"if" => current.open_blocks += 1,
            b"end" if current.open_blocks > 0 => current.open_blocks -= 1,
            b"end" => {
                let ended = std::mem::replace(&mut current, enclosing.pop().unwrap_or_default());
                match ended.variadic_body.filter(|_| ended.names_arg) {
                    Some(body) if ended.uses_dots => edits.push(Edit::insert(body, " local arg;")),
                    Some(body) => {
                        edits.extend(alias.take().map(|alias| Edit::insert(0, alias)));
                        edits.push(Edit::insert(body, collect));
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
