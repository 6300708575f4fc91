//! What Lua source plainly calls: modules, fields and commands, and from which functions those can be reached.
//!
//! This reads tokens, not scopes. Where that leaves a doubt it finds nothing, since a false alarm would block a release.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use super::faults::{COMMANDS, ENVIRONMENT, spelt};
use crate::commands::Flags;
use crate::scripting::lexer::{self, Lexeme, TokenKind};
use crate::scripting::{InspectedFunction, ScriptFlags};

/// `name`, or `owner.name`.
type Name<'a> = (Option<&'a [u8]>, &'a [u8]);

#[derive(Default)]
pub struct Calls<'a> {
    pub tokens: Vec<Lexeme<'a>>,
    line_breaks: Vec<usize>,
    /// The tokens of each `function ... end`.
    bodies: Vec<Range<usize>>,
    /// The body that a name stands for. None if it is given several.
    helpers: HashMap<Name<'a>, Option<usize>>,
    /// The names given to `redis.call` and `redis.pcall`.
    aliases: HashSet<&'a [u8]>,
    /// The module that a variable is given.
    required: HashMap<&'a [u8], &'a [u8]>,
    /// In a bundle, each module's body.
    module_bodies: HashMap<&'a [u8], usize>,
    /// The bodies that are defined as `something.name`, by that name.
    fields_defined: HashMap<&'a [u8], Vec<usize>>,
}

/// A `redis.call` whose command is a literal.
pub struct CommandCall<'a> {
    pub line: u32,
    /// `redis` or `server`, and its line, unless the call goes through an alias.
    pub table: Option<(&'a str, u32)>,
    /// The command, and the next argument if that is a literal too.
    pub words: Vec<&'a [u8]>,
    /// How many arguments it surely has, the command included.
    pub count: usize,
    /// It ends in something that may give any number more.
    pub is_open: bool,
}

/// `table.name`
pub struct FieldUse<'a> {
    pub line: u32,
    pub table: &'a str,
    pub name: &'a str,
    /// It stands where the code may only be asking whether it exists.
    pub is_tested: bool,
}

/// The text of a string, without its quotes or brackets.
fn contents<'a>(Lexeme { kind, text, .. }: &Lexeme<'a>) -> Option<&'a [u8]> {
    let edge = match kind {
        TokenKind::QuotedString => 1,
        TokenKind::LongString => memchr::memchr(b'[', &text[1..])? + 2,
        _ => return None,
    };
    text.get(edge..text.len() - edge)
}

/// Turns `redis['call']` into `redis.call`, so that there is one spelling to look for.
fn with_dotted_calls(tokens: Vec<Lexeme>) -> Vec<Lexeme> {
    let mut dotted = Vec::<Lexeme>::with_capacity(tokens.len());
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
        let mut calls = Self { tokens, line_breaks, ..Self::default() };
        let mut open_blocks = Vec::new();
        for at in 0..calls.tokens.len() {
            match calls.text(at) {
                b"function" | b"do" | b"if" => open_blocks.push(at),
                b"end" => open_blocks.pop().into_iter().for_each(|start| calls.close_block(start..at + 1)),
                b"local" if calls.text(at + 2) == b"=" && calls.is_redis_call(at + 5) && calls.text(at + 6) != b"(" => {
                    calls.aliases.insert(calls.text(at + 1));
                }
                b"local" if calls.text(at + 2) == b"=" && calls.text(at + 3) == b"require" => {
                    let module = calls.first_argument(at + 3).map(|module| (calls.text(at + 1), module));
                    calls.required.extend(module);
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
            if let (b"]", Some(module)) = (name.1, self.string(at.wrapping_sub(1))) {
                self.module_bodies.insert(module, self.bodies.len());
            } else if name.0.is_some() {
                self.fields_defined.entry(name.1).or_default().push(self.bodies.len());
            }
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

    fn positions_of(&self, text: &str) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(move |at| self.text(*at) == text.as_bytes())
    }

    fn word(&self, at: usize) -> Option<&'a str> {
        str::from_utf8(self.tokens.get(at).filter(|token| token.kind == TokenKind::Word)?.text).ok()
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.positions_of(word).next().is_some()
    }

    /// Whether it has `...` outside any function.
    pub fn uses_chunk_arguments(&self) -> bool {
        self.positions_of("...").any(|at| !self.bodies.iter().any(|body| body.contains(&at)))
    }

    /// The line of each `require`, and the module's name if that is a literal.
    pub fn requires(&self) -> impl Iterator<Item = (u32, Option<String>)> {
        let uses = self.positions_of("require");
        let uses = uses.filter(|at| !lexer::is_field(&self.tokens, *at) && self.text(at + 1) != b"=");
        uses.map(|at| (self.line(at), self.first_argument(at).map(|name| String::from_utf8_lossy(name).into_owned())))
    }

    pub fn fields(&self) -> impl Iterator<Item = FieldUse<'a>> {
        self.positions_of(".").filter_map(|dot| {
            let owner = dot.checked_sub(1).filter(|at| !lexer::is_field(&self.tokens, *at))?;
            let (before, after) = (self.text(owner.wrapping_sub(1)), self.text(dot + 2));
            let is_called = matches!(after, b"(" | b"{") || self.string(dot + 2).is_some();
            let is_tested = matches!(after, b"or" | b"and" | b"then" | b"==" | b"~=")
                || !is_called && (matches!(before, b"or" | b"not") || self.text(owner.wrapping_sub(2)) == b"type");
            // An operand of arithmetic or of a comparison is used, whatever follows.
            let is_tested = is_tested && !matches!(before, b"<" | b">" | b"<=" | b">=" | b"+" | b"-" | b"*" | b"/");
            Some(FieldUse { line: self.line(owner), table: self.word(owner)?, name: self.word(dot + 1)?, is_tested })
        })
    }

    pub fn commands(&self) -> impl Iterator<Item = CommandCall<'a>> {
        (0..self.tokens.len()).filter_map(|at| {
            let words = self.command_words(at)?;
            let table =
                lexer::is_field(&self.tokens, at).then(|| (self.word(at - 2).unwrap_or_default(), self.line(at - 2)));
            let (count, is_open) = if self.text(at + 1) == b"(" { self.count_arguments(at + 1) } else { (1, false) };
            Some(CommandCall { line: self.line(at), table, words, count, is_open })
        })
    }

    /// Where the arguments that start at this token end, and how many commas part them.
    fn arguments(&self, parenthesis: usize) -> (usize, usize) {
        let (mut depth, mut commas) = (0, 0);
        let close = (parenthesis..self.tokens.len()).find(|at| {
            match self.text(*at) {
                b"(" | b"{" | b"[" | b"function" | b"do" | b"if" => depth += 1,
                b")" | b"}" | b"]" | b"end" => depth -= 1,
                b"," if depth == 1 => commas += 1,
                _ => {}
            }
            depth == 0
        });
        (close.unwrap_or(self.tokens.len()), commas)
    }

    /// The lines on which the function that spans `lines` ends in a call of one of the user's own.
    pub fn tail_calls(&self, lines: &RangeInclusive<u32>) -> Vec<u32> {
        let is_tail_call = |at: &usize| {
            let name_end = (at + 1..).step_by(2).find(|at| !matches!(self.text(at + 1), b"." | b":")).unwrap_or(0);
            self.text(*at) == b"return"
                && self.word(at + 1).is_some_and(|name| !ENVIRONMENT.contains_key(name) && name != "function")
                && self.text(name_end + 1) == b"("
                && matches!(self.text(self.arguments(name_end + 1).0 + 1), b";" | b"end" | b"else" | b"elseif")
        };
        let tokens = self.bodies_on(lines).flat_map(|body| self.bodies[body].clone());
        tokens.filter(is_tail_call).map(|at| self.line(at)).collect()
    }

    /// See [`CommandCall`].
    fn count_arguments(&self, parenthesis: usize) -> (usize, bool) {
        let (close, commas) = self.arguments(parenthesis);
        let last = close - 1;
        let is_call_with_string = self.string(last).is_some() && !matches!(self.text(last - 1), b"(" | b"," | b"..");
        let is_open = matches!(self.text(last), b")" | b"}" | b"...") || is_call_with_string;
        (commas + usize::from(!is_open), is_open)
    }

    fn is_redis_call(&self, at: usize) -> bool {
        match self.name_ending_at(at) {
            (Some(b"redis" | b"server"), b"call" | b"pcall") => true,
            (owner, name) => {
                owner.is_none() && self.aliases.contains(name) && !self.helpers.contains_key(&(None, name))
            }
        }
    }

    fn string(&self, at: usize) -> Option<&'a [u8]> {
        contents(self.tokens.get(at)?)
    }

    /// The text of a string that is a whole argument.
    fn literal(&self, at: usize) -> Option<&'a [u8]> {
        self.string(at).filter(|_| matches!(self.text(at + 1), b"," | b")"))
    }

    /// The literal that the function whose name ends at token `at` is given first.
    fn first_argument(&self, at: usize) -> Option<&'a [u8]> {
        if self.text(at + 1) == b"(" { self.literal(at + 2) } else { self.string(at + 1) }
    }

    /// See [`CommandCall::words`], for a `redis.call` whose name ends at token `at`.
    fn command_words(&self, at: usize) -> Option<Vec<&'a [u8]>> {
        let name = self.first_argument(at).filter(|name| self.is_redis_call(at) && !name.contains(&b'\\'))?;
        let next = self.literal(at + 4).filter(|_| self.text(at + 1) == b"(" && self.text(at + 3) == b",");
        Some([name].into_iter().chain(next).collect())
    }

    /// That call's command, and whether it writes.
    fn command_at(&self, at: usize) -> Option<(String, bool)> {
        let spec = COMMANDS.find(&self.command_words(at)?)?.spec;
        Some((spelt(spec.name), spec.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE)))
    }

    /// The body that the name ending at token `at` stands for.
    fn helper_at(&self, at: usize) -> Option<usize> {
        let name = self.name_ending_at(at);
        self.helpers.get(&name).copied().unwrap_or_else(|| {
            // In a bundle, `money.round` is what the module that `money` holds defines as `something.round`.
            let module = &self.bodies[*self.module_bodies.get(self.required.get(name.0?)?)?];
            let is_it = |body: &usize| module.contains(&self.bodies[*body].start);
            let mut found = self.fields_defined.get(name.1)?.iter().copied().filter(is_it);
            found.next().filter(|_| found.next().is_none())
        })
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
        let (readers, writers): (Vec<_>, Vec<_>) =
            functions.iter().partition(|f| f.flags.contains(ScriptFlags::NO_WRITES));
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
                    given.extend(self.helper_at(at));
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
                pending.extend(called.filter_map(|at| self.helper_at(at)));
            }
        }
        reached
    }
}
