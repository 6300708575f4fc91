//! Which commands Lua source names in its `redis.call`s, and from which functions they can be reached.
//!
//! This reads tokens, not scopes. Where that leaves a doubt it finds nothing, since a false alarm would block a release.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use crate::commands::Flags as CommandFlags;
use crate::engine::Table;
use crate::scripting::lexer::{self, Token, TokenKind};
use crate::scripting::{Flags, InspectedFunction};

/// All that a script can call.
static COMMANDS: LazyLock<Table> = LazyLock::new(|| Table::new(std::iter::empty()));

/// `name`, or `owner.name`.
type Name<'a> = (Option<&'a [u8]>, &'a [u8]);

pub struct Calls<'a> {
    pub tokens: Vec<Token<'a>>,
    line_breaks: Vec<usize>,
    /// The tokens of each `function ... end`.
    bodies: Vec<Range<usize>>,
    /// The body that a name stands for. None if it is given several.
    helpers: HashMap<Name<'a>, Option<usize>>,
    /// The names given to `redis.call` and `redis.pcall`.
    aliases: HashSet<&'a [u8]>,
}

/// The text of a string, without its quotes or brackets.
fn contents<'a>(Token { kind, text, .. }: &Token<'a>) -> Option<&'a [u8]> {
    let edge = match kind {
        TokenKind::QuotedString => 1,
        TokenKind::LongString => memchr::memchr(b'[', &text[1..])? + 2,
        _ => return None,
    };
    text.get(edge..text.len() - edge)
}

/// Turns `redis['call']` into `redis.call`, so that there is one spelling to look for.
fn with_dotted_calls(tokens: Vec<Token>) -> Vec<Token> {
    let mut dotted = Vec::<Token>::with_capacity(tokens.len());
    for token in tokens {
        if let [.., owner, open, key] = &mut dotted[..]
            && (owner.kind, open.text, token.text) == (TokenKind::Word, b"[", b"]")
            && let Some(name @ (b"call" | b"pcall")) = contents(key)
        {
            (open.text, key.kind, key.text) = (b".", TokenKind::Word, name);
        } else {
            dotted.push(token);
        }
    }
    dotted
}

impl<'a> Calls<'a> {
    pub fn in_source(source: &'a [u8]) -> Self {
        // A `#!` line is no Lua. Its line break stays.
        let source = &source[memchr::memchr(b'\n', source).filter(|_| source.starts_with(b"#!")).unwrap_or(0)..];
        let (tokens, line_breaks) =
            (with_dotted_calls(lexer::tokens(source)), memchr::memchr_iter(b'\n', source).collect());
        let mut calls =
            Self { tokens, line_breaks, bodies: Vec::new(), helpers: HashMap::new(), aliases: HashSet::new() };
        let mut open_blocks = Vec::new();
        for at in 0..calls.tokens.len() {
            match calls.text(at) {
                b"function" | b"do" | b"if" => open_blocks.push(at),
                b"end" => open_blocks.pop().into_iter().for_each(|start| calls.close_block(start..at + 1)),
                b"local" if calls.text(at + 2) == b"=" && calls.is_redis_call(at + 5) && calls.text(at + 6) != b"(" => {
                    calls.aliases.insert(calls.text(at + 1));
                }
                _ => {}
            }
        }
        calls
    }

    fn close_block(&mut self, block: Range<usize>) {
        if self.text(block.start) != b"function" {
            return;
        }
        let named_at = match block.clone().find(|at| self.text(*at) == b"(") {
            Some(parenthesis) if parenthesis > block.start + 1 => Some(parenthesis - 1),
            _ => block.start.checked_sub(2).filter(|at| self.text(at + 1) == b"="),
        };
        if let Some(at) = named_at {
            let name = self.name_ending_at(at);
            self.helpers.entry(name).and_modify(|body| *body = None).or_insert(Some(self.bodies.len()));
        }
        self.bodies.push(block);
    }

    pub fn text(&self, at: usize) -> &'a [u8] {
        lexer::text_at(&self.tokens, at)
    }

    fn line(&self, at: usize) -> u32 {
        self.line_at(self.tokens[at].start)
    }

    fn line_at(&self, byte: usize) -> u32 {
        self.line_breaks.partition_point(|end| *end < byte) as u32 + 1
    }

    pub fn name_ending_at(&self, at: usize) -> Name<'a> {
        (lexer::is_field(&self.tokens, at).then(|| self.text(at.wrapping_sub(2))), self.text(at))
    }

    pub fn is_in_a_function(&self, at: usize) -> bool {
        self.bodies.iter().any(|body| body.contains(&at))
    }

    fn is_redis_call(&self, at: usize) -> bool {
        match self.name_ending_at(at) {
            (Some(b"redis" | b"server"), b"call" | b"pcall") => true,
            (owner, name) => owner.is_none() && self.aliases.contains(name),
        }
    }

    fn string(&self, at: usize) -> Option<&'a [u8]> {
        contents(self.tokens.get(at)?)
    }

    /// The text of a string that is a whole argument.
    fn literal(&self, at: usize) -> Option<&'a [u8]> {
        self.string(at).filter(|_| matches!(self.text(at + 1), b"," | b")"))
    }

    /// If a `redis.call` with a literal command ends at token `at`: that command, and whether it writes.
    fn command_at(&self, at: usize) -> Option<(String, bool)> {
        let name = if self.text(at + 1) == b"(" { self.literal(at + 2) } else { self.string(at + 1) };
        let name = name.filter(|_| self.is_redis_call(at))?;
        let subcommand = self.literal(at + 4).map(|subcommand| [name, b"|", subcommand].concat());
        let spec = subcommand.and_then(|name| COMMANDS.named(&name)).or_else(|| COMMANDS.named(name))?.spec;
        Some((
            spec.name.to_uppercase().replace('|', " "),
            spec.flags.intersects(CommandFlags::WRITE | CommandFlags::MAY_REPLICATE),
        ))
    }

    /// Whether every use of `redis` is plain to see, and none of them writes.
    pub fn surely_only_reads(&self) -> bool {
        (0..self.tokens.len()).all(|at| match self.text(at) {
            b"_G" | b"loadstring" | b"load" => false,
            b"redis" | b"server" => self.text(at + 1) == b".",
            _ => !self.is_redis_call(at) || self.command_at(at).is_some_and(|(_, writes)| !writes),
        })
    }

    /// Each `no-writes` function's literal writes, its helpers' included: the function, the line and the command.
    pub fn forbidden_writes<'f>(&self, functions: &'f [InspectedFunction]) -> Vec<(&'f str, u32, String)> {
        let (readers, writers): (Vec<_>, Vec<_>) = functions.iter().partition(|f| f.flags.contains(Flags::NO_WRITES));
        let writing = writers.iter().flat_map(|f| self.bodies_on(&f.callback_lines).chain(self.handed_over(f.line)));
        let shared = self.reach(writing.collect(), &HashSet::new());
        let mut found = Vec::new();
        for reader in readers {
            let mut starts: Vec<_> = self.bodies_on(&reader.callback_lines).collect();
            if starts.len() > 1 {
                // Functions that share their lines cannot be told apart.
                starts.retain(|body| !shared.contains(body));
            }
            starts.extend(self.handed_over(reader.line));
            for at in self.reach(starts, &shared).into_iter().flat_map(|body| self.sure_tokens(body, &shared)) {
                if let Some((command, true)) = self.command_at(at) {
                    found.push((reader.name.as_str(), self.line(at), command));
                }
            }
        }
        found
    }

    fn bodies_on(&self, lines: &RangeInclusive<u32>) -> impl Iterator<Item = usize> {
        let matches =
            |body: &Range<usize>| self.line(body.end - 1) == *lines.end() && self.line(body.start) == *lines.start();
        (0..self.bodies.len()).filter(move |body| matches(&self.bodies[*body]))
    }

    /// The body that the registration on `line` is given, perhaps through a wrapper, as in `callback = logged(take)`.
    fn handed_over(&self, line: u32) -> Option<usize> {
        let first = self.tokens.partition_point(|token| self.line_at(token.start) < line);
        let on_line = (first..self.tokens.len()).take_while(|at| self.line(*at) == line);
        let [name] = on_line.filter(|at| self.text(*at) == b"register_function").collect::<Vec<_>>()[..] else {
            return None;
        };
        let (mut at, mut depth, mut given) = (name + 1, 0, Vec::new());
        loop {
            match self.text(at) {
                b"(" | b"{" => depth += 1,
                b")" | b"}" => depth -= 1,
                b"function" => {
                    let body = self.bodies.iter().position(|body| body.start == at)?;
                    at = self.bodies[body].end - 1;
                    given.push(body);
                }
                _ if matches!(self.text(at + 1), b"," | b")" | b"}") => {
                    given.extend(self.helpers.get(&self.name_ending_at(at)).copied().flatten());
                }
                _ => {}
            }
            at += 1;
            if depth <= 0 || at >= self.tokens.len() {
                return given.pop().filter(|_| given.is_empty());
            }
        }
    }

    /// A body that writing functions also use may write on their behalf only, so it counts up to its first branch.
    fn sure_tokens(&self, body: usize, shared: &HashSet<usize>) -> impl Iterator<Item = usize> {
        let is_shared = shared.contains(&body);
        let branches = |at: usize| matches!(self.text(at), b"if" | b"and" | b"or" | b"for" | b"while");
        self.bodies[body].clone().take_while(move |at| !(is_shared && branches(*at)))
    }

    /// These bodies, and all that they call by name.
    fn reach(&self, mut pending: Vec<usize>, shared: &HashSet<usize>) -> HashSet<usize> {
        let mut reached = HashSet::new();
        while let Some(body) = pending.pop() {
            if reached.insert(body) {
                let is_called =
                    |at: &usize| matches!(self.text(at + 1), b"(" | b"{") || self.text(at.wrapping_sub(2)) == b"pcall";
                let called = self.sure_tokens(body, shared).filter(is_called);
                pending.extend(called.filter_map(|at| *self.helpers.get(&self.name_ending_at(at))?));
            }
        }
        reached
    }
}
