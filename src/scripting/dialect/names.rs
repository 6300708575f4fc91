//! Which names surely mean a global. Scopes are ignored: a name declared anywhere is doubted everywhere.

use hashbrown::HashMap;

use super::MayGoOn;
use super::lexer::{Lexeme, TokenKind, is_field, text_at};

/// `global`, or `global.field`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Path<'a> {
    pub global: &'a [u8],
    pub field: Option<&'a [u8]>,
}

impl<'a> Path<'a> {
    /// The path that starts at `index`, and the index after it.
    pub fn at(tokens: &[Lexeme<'a>], index: usize) -> (Self, usize) {
        let field = (text_at(tokens, index + 1) == b".").then(|| text_at(tokens, index + 2));
        (Self { global: text_at(tokens, index), field }, index + if field.is_some() { 3 } else { 1 })
    }
}

/// Every declared name, with the path it stands for if it only ever comes from `local name = path`.
pub(super) struct Names<'a>(HashMap<&'a [u8], Option<Path<'a>>>);

impl<'a> Names<'a> {
    pub fn declared_in(tokens: &[Lexeme<'a>], may_go_on: MayGoOn) -> Self {
        let mut names = Self(HashMap::new());
        for (index, token) in tokens.iter().enumerate().take_while(|_| may_go_on()) {
            match token.text {
                b"local" if text_at(tokens, index + 2) == b"=" => {
                    names.declare(tokens[index + 1].text, lone_path(tokens, index + 3));
                }
                b"local" | b"for" => names.declare_list(tokens, index + 1),
                b"function" => {
                    if text_at(tokens, index + 2) == b"(" {
                        names.declare(tokens[index + 1].text, None);
                    }
                    names.declare_list(tokens, parameters_start(tokens, index));
                }
                _ if may_be_assigned(tokens, index) => {
                    names.0.entry(token.text).and_modify(|path| *path = None);
                }
                _ => {}
            }
        }
        names
    }

    pub fn is_global(&self, name: &[u8]) -> bool {
        self.0.get(name).is_none_or(|&path| path == Some(Path { global: name, field: None }))
    }

    /// What `path` is in terms of globals, if that is certain.
    pub fn resolve(&self, path: Path<'a>) -> Option<Path<'a>> {
        if self.is_global(path.global) {
            return Some(path);
        }
        let alias = (*self.0.get(path.global)?)?;
        (path.field.is_none() && self.is_global(alias.global)).then_some(alias)
    }

    fn declare(&mut self, name: &'a [u8], path: Option<Path<'a>>) {
        self.0.entry(name).and_modify(|known| *known = known.filter(|_| *known == path)).or_insert(path);
    }

    fn declare_list(&mut self, tokens: &[Lexeme<'a>], mut index: usize) {
        self.declare(text_at(tokens, index), None);
        while text_at(tokens, index + 1) == b"," {
            index += 2;
            if matches!(text_at(tokens, index), b"local" | b"for" | b"function") {
                return;
            }
            self.declare(text_at(tokens, index), None);
        }
    }
}

/// The index of the first parameter of the function whose keyword is at `index`.
pub(super) fn parameters_start(tokens: &[Lexeme], index: usize) -> usize {
    let in_name = |token: &&Lexeme| token.text != b"(" && token.text != b"function";
    index + tokens[index + 1..].iter().take_while(in_name).count() + 2
}

/// The path at `index`, if it is the whole expression.
fn lone_path<'a>(tokens: &[Lexeme<'a>], index: usize) -> Option<Path<'a>> {
    let (path, after) = Path::at(tokens, index);
    let next = tokens.get(after)?;
    (next.text == b";" || next.kind == TokenKind::Word && !matches!(next.text, b"and" | b"or")).then_some(path)
}

fn may_be_assigned(tokens: &[Lexeme], index: usize) -> bool {
    matches!(text_at(tokens, index + 1), b"=" | b",")
        && !is_field(tokens, index)
        && text_at(tokens, index.wrapping_sub(1)) != b"local"
}
