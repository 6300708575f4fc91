//! One set of permissions: commands, keys and channels. A call must be allowed in full by a single selector.

use super::catalog::{is_absent, is_absent_category, is_or_is_under};
use super::databases::Databases;
use super::{Catalog, Categories, Denial, Reason};
use crate::commands::{ChannelArgs, Flags, KeyAccess, Spec};
use crate::protocol::{Args, Keyword};
use crate::text::glob_matches;

pub(super) const SYNTAX: &str = "Syntax error";
const UNKNOWN: &str = "Unknown command or category name in ACL";

#[derive(Clone, PartialEq, Eq)]
struct KeyPattern {
    glob: Vec<u8>,
    read: bool,
    write: bool,
}

#[derive(Clone, Default)]
pub struct Selector {
    /// By command id; empty allows nothing.
    allowed: Vec<bool>,
    /// Commands that are allowed only with a certain first argument, as in `+select|0`.
    first_args: Vec<(usize, Vec<u8>)>,
    /// For display: whether the rules began with `+@all`, and those since then that still matter.
    starts_with_all: bool,
    command_rules: Vec<Vec<u8>>,
    all_keys: bool,
    keys: Vec<KeyPattern>,
    all_channels: bool,
    channels: Vec<Vec<u8>>,
    databases: Databases,
}

impl Selector {
    pub(super) fn new(all_channels: bool) -> Self {
        Self { all_channels, ..Self::default() }
    }

    pub(super) fn allows_everything(&self) -> bool {
        self.all_keys
            && self.all_channels
            && self.databases == Databases::All
            && self.starts_with_all
            && !self.allowed.contains(&false)
    }

    pub(super) fn apply(&mut self, rule: &[u8], catalog: &Catalog) -> Result<(), &'static str> {
        let lower = rule.to_ascii_lowercase();
        match &lower[..] {
            b"allkeys" | b"~*" | b"resetkeys" => (self.all_keys, self.keys) = (lower != b"resetkeys", Vec::new()),
            b"allchannels" | b"&*" | b"resetchannels" => {
                (self.all_channels, self.channels) = (lower != b"resetchannels", Vec::new());
            }
            b"allcommands" | b"+@all" | b"nocommands" | b"-@all" => {
                self.starts_with_all = matches!(lower[0], b'a' | b'+');
                self.allowed = vec![self.starts_with_all; catalog.len()];
                self.first_args.clear();
                self.command_rules.clear();
            }
            b"alldbs" => self.databases = Databases::All,
            b"resetdbs" => self.databases = Databases::Only([].into()),
            [b'd', b'b', b'=', list @ ..] => self.databases = Databases::parse(list)?,
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => self.add_channels(&rule[1..])?,
            [sign @ (b'+' | b'-'), name @ ..] => {
                self.set_commands(name, *sign == b'+', catalog)?;
                self.command_rules.retain(|earlier| !is_or_is_under(&earlier[1..], name));
                self.command_rules.push(lower);
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        if self.all_keys {
            return Err("Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have \
                        any effect. Try 'resetkeys' to start with an empty list of patterns");
        }
        let mut parts = rule.splitn(2, |byte| *byte == b'~');
        let (read, write) = match &parts.next().unwrap_or_default().to_ascii_uppercase()[..] {
            b"" | b"%RW" | b"%WR" => (true, true),
            b"%R" => (true, false),
            b"%W" => (false, true),
            _ => return Err(SYNTAX),
        };
        let glob = one_word(parts.next().unwrap_or_default())?;
        match self.keys.iter_mut().find(|pattern| pattern.glob == glob) {
            Some(known) => (known.read, known.write) = (known.read | read, known.write | write),
            None => self.keys.push(KeyPattern { glob, read, write }),
        }
        // Read back from a file, `~*` would mean all keys and refuse any pattern after it.
        if self.keys.contains(&KeyPattern { glob: b"*".into(), read: true, write: true }) {
            (self.all_keys, self.keys) = (true, Vec::new());
        }
        Ok(())
    }

    fn add_channels(&mut self, glob: &[u8]) -> Result<(), &'static str> {
        if self.all_channels {
            return Err("Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
                        have any effect. Try 'resetchannels' to start with an empty list of channels");
        }
        let glob = one_word(glob)?;
        if !self.channels.contains(&glob) {
            self.channels.push(glob);
        }
        Ok(())
    }

    fn set_commands(&mut self, name: &[u8], allow: bool, catalog: &Catalog) -> Result<(), &'static str> {
        one_word(name)?;
        let ids = match name.strip_prefix(b"@") {
            Some(category) if is_absent_category(category) => Vec::new(),
            Some(category) => catalog.in_category(Categories::named(category).ok_or(UNKNOWN)?).collect(),
            None => catalog.named(name),
        };
        if ids.is_empty() && !name.starts_with(b"@") && !is_absent(name) {
            let bar = name.iter().rposition(|byte| *byte == b'|').filter(|_| allow).ok_or(UNKNOWN)?;
            let (command, first_arg) = (&name[..bar], &name[bar + 1..]);
            return match catalog.named(command)[..] {
                [_] if command.contains(&b'|') => Err("Allowing first-arg of a subcommand is not supported"),
                [_, ..] if first_arg.is_empty() => Err(SYNTAX),
                [id] => {
                    self.first_args.push((id, first_arg.to_vec()));
                    Ok(())
                }
                _ => Err(UNKNOWN),
            };
        }
        self.allowed.resize(catalog.len(), false);
        self.first_args.retain(|(id, _)| !ids.contains(id));
        ids.into_iter().for_each(|id| self.allowed[id] = allow);
        Ok(())
    }

    pub(super) fn check(&self, id: usize, spec: &Spec, args: Args, db: Option<usize>) -> Result<(), Denial> {
        let deny = |reason, position| Err(Denial { reason, position, command: spec.name });
        if !spec.flags.contains(Flags::NO_AUTH) && !self.allows_command(id, args) {
            return deny(Reason::Command, 0);
        }
        if !self.databases.allow(db, spec, args) {
            return deny(Reason::Database, 0);
        }
        if spec.flags.contains(Flags::PUBSUB) {
            let is_refused = |channel: &&[u8]| !self.allows_channel(channel, spec.channels == ChannelArgs::Patterns);
            let refused = spec.channels.among(args).iter().position(is_refused);
            return refused.map_or(Ok(()), |index| deny(Reason::Channel, 1 + index));
        }
        if self.all_keys {
            return Ok(());
        }
        let mut refused = None;
        spec.for_each_key(args, |at, access| {
            refused = refused.or_else(|| self.refuses_key(args[at], access).then_some(at))
        });
        if let Some(position) = refused {
            return deny(Reason::Key, position);
        }
        let reads_any_key = || self.keys.iter().any(|pattern| pattern.read && pattern.glob == b"*");
        let pattern =
            if matches!(spec.name, "sort" | "sort_ro") && !reads_any_key() { sort_pattern(args) } else { None };
        pattern.map_or(Ok(()), |position| deny(Reason::KeyPattern, position))
    }

    fn allows_command(&self, id: usize, args: Args) -> bool {
        let is_first_arg = |wanted: &[u8]| args.get(1).is_some_and(|arg| arg.eq_ignore_ascii_case(wanted));
        self.allowed.get(id) == Some(&true) || self.first_args.iter().any(|it| it.0 == id && is_first_arg(&it.1))
    }

    pub(super) fn may_inspect(&self, key: &[u8]) -> bool {
        self.all_keys || !self.refuses_key(key, KeyAccess::Inspect)
    }

    fn refuses_key(&self, key: &[u8], access: KeyAccess) -> bool {
        !self.keys.iter().any(|pattern| {
            let suffices = match access {
                KeyAccess::Inspect => true,
                KeyAccess::Read => pattern.read,
                KeyAccess::Write => pattern.write,
                KeyAccess::ReadWrite => pattern.read && pattern.write,
            };
            suffices && glob_matches(&pattern.glob, key)
        })
    }

    /// A subscription's pattern must be one of the rules' own, letter for letter.
    pub(super) fn allows_channel(&self, channel: &[u8], is_pattern: bool) -> bool {
        let covers = |glob: &Vec<u8>| if is_pattern { glob == channel } else { glob_matches(glob, channel) };
        self.all_channels || self.channels.iter().any(covers)
    }

    pub fn command_rules(&self) -> Vec<Vec<u8>> {
        let first = if self.starts_with_all { b"+@all" } else { b"-@all" };
        [&[first.to_vec()], &self.command_rules[..]].concat()
    }

    pub fn key_rules(&self) -> Vec<Vec<u8>> {
        let rule = |pattern: &KeyPattern| match (pattern.read, pattern.write) {
            (true, true) => [b"~", &pattern.glob[..]].concat(),
            (true, false) => [b"%R~", &pattern.glob[..]].concat(),
            (false, _) => [b"%W~", &pattern.glob[..]].concat(),
        };
        if self.all_keys { vec![b"~*".into()] } else { self.keys.iter().map(rule).collect() }
    }

    pub fn channel_rules(&self) -> Vec<Vec<u8>> {
        if self.all_channels {
            vec![b"&*".into()]
        } else {
            self.channels.iter().map(|it| [b"&", &it[..]].concat()).collect()
        }
    }

    pub fn database_rule(&self) -> Option<Vec<u8>> {
        self.databases.rule()
    }

    /// The rules that would build this selector.
    pub fn rules(&self) -> Vec<Vec<u8>> {
        let reset = if self.all_channels { vec![] } else { vec![b"resetchannels".into()] };
        [self.key_rules(), reset, self.channel_rules(), Vec::from_iter(self.database_rule()), self.command_rules()]
            .concat()
    }
}

/// Rules are saved with spaces between them and no quoting.
pub(super) fn one_word(text: &[u8]) -> Result<Vec<u8>, &'static str> {
    if text.iter().any(|byte| matches!(byte, 0 | b' ' | b'\t'..=b'\r')) { Err(SYNTAX) } else { Ok(text.to_vec()) }
}

/// The position of the first `BY` or `GET` pattern that reads other keys.
fn sort_pattern(args: Args) -> Option<usize> {
    let mut at = 2;
    while let Some([option, value]) = args.get(at..at + 2) {
        at += match &*Keyword::new(option) {
            b"BY" if value.contains(&b'*') => return Some(at + 1),
            b"GET" if *value != b"#" => return Some(at + 1),
            b"BY" | b"GET" | b"STORE" => 2,
            b"LIMIT" => 3,
            _ => 1,
        };
    }
    None
}
