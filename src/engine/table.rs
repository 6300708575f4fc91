//! The one table of commands, gathered from the families of every layer.

use super::EngineFn;
use crate::acl::is_absent;
use crate::commands::{self, Arity, Command, Flags, Handler, Spec, Topic};
use crate::config::{Line, LoadError};
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::text::{first_word, upper_case};

/// How much of an unknown command is quoted back.
const QUOTED_LEN: usize = 128;
/// So many more than there are commands that nearly every name is found at the first try.
const PLACES: usize = 4096;
/// In a free place. It is no command's id.
const FREE: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub(super) enum Run {
    Data(Handler),
    Engine(EngineFn),
    Frontend(usize),
    Help,
}

pub struct Entry {
    pub spec: Spec,
    pub group: Topic,
    /// Its position in the table.
    pub id: usize,
    pub parent: Option<usize>,
    pub subcommands: Vec<usize>,
    /// `enable-debug-command` decides who may call it.
    pub(super) is_debug: bool,
    pub(super) run: Run,
    /// What `rename-command` has made of its name. An empty one takes the command away.
    alias: Option<Box<[u8]>>,
    /// That of the name that clients call it by.
    fingerprint: Fingerprint,
    /// It or its parent has an alias.
    pub(super) is_renamed: bool,
}

impl Entry {
    #[inline]
    pub fn check_arity(&self, args: Args) -> Outcome {
        if self.spec.arity.accepts(args.len()) { Ok(()) } else { Err(Error::wrong_arity(self.spec.name)) }
    }

    /// Whether it can run beside other readers.
    #[inline]
    pub fn can_share(&self) -> bool {
        match self.run {
            Run::Data(Handler::Read(_)) => !self.spec.flags.intersects(Flags::BLOCKING | Flags::CACHES),
            _ => self.spec.flags.contains(Flags::SHARES),
        }
    }

    #[inline]
    pub fn is_exec(&self) -> bool {
        self.spec.name == "exec"
    }

    /// The first word of a call, as handlers, the log and replicas know it.
    pub(super) fn declared_word(&self) -> &'static [u8] {
        self.spec.name.split('|').next().unwrap_or_default().as_bytes()
    }

    fn called(&self) -> &[u8] {
        self.alias.as_deref().unwrap_or(self.spec.name.as_bytes())
    }

    pub fn is_taken_away(&self) -> bool {
        self.called().is_empty()
    }

    /// The name without its parent's.
    pub fn own_name(&self) -> &'static str {
        self.spec.name.rsplit('|').next().unwrap_or_default()
    }
}

pub struct CommandTable {
    entries: Vec<Entry>,
    /// The ids of the commands, but not of their subcommands.
    by_name: Box<[u16; PLACES]>,
    /// The ids of those that have an alias.
    renamed: Vec<usize>,
}

impl CommandTable {
    pub fn new(frontend_commands: impl Iterator<Item = (Topic, Spec)>) -> Self {
        let data = commands::families().flat_map(|family| {
            family.commands.iter().map(|command| (family.group, command.spec, Run::Data(command.handler)))
        });
        let engine = super::FAMILIES.iter().flat_map(|family| {
            family.commands.iter().map(|command| (family.group, command.spec, Run::Engine(command.handler)))
        });
        let frontend = frontend_commands.enumerate().map(|(index, (group, spec))| (group, spec, Run::Frontend(index)));
        let mut declared: Vec<_> = data.chain(engine).chain(frontend).collect();
        // A command sorts before its subcommands.
        declared.sort_by_key(|(_, spec, _)| spec.name);
        let mut table = Self { entries: Vec::new(), by_name: Box::new([FREE; PLACES]), renamed: Vec::new() };
        for (group, spec, run) in declared {
            let parent = spec.name.split_once('|').map(|(parent, _)| table.container(parent, group));
            table.add(spec, group, run, parent);
        }
        table
    }

    fn add(&mut self, spec: Spec, group: Topic, run: Run, parent: Option<usize>) -> usize {
        assert!(self.named(spec.name.as_bytes()).is_none(), "{} is declared twice", spec.name);
        let (id, fingerprint) = (self.entries.len(), Fingerprint::of(spec.name.as_bytes()));
        let is_debug = spec.name.split('|').next() == Some("debug");
        let (subcommands, alias, is_renamed) = (Vec::new(), None, false);
        self.entries.push(Entry {
            spec,
            group,
            id,
            parent,
            subcommands,
            is_debug,
            run,
            alias,
            fingerprint,
            is_renamed,
        });
        match parent {
            Some(parent) => self.entries[parent].subcommands.push(id),
            None => self.list_by_name(id),
        }
        id
    }

    fn list_by_name(&mut self, id: usize) {
        let free = self.entries[id].fingerprint.places().find(|place| self.by_name[*place] == FREE);
        self.by_name[free.expect("most places are free")] = id as u16;
    }

    /// Applies a `rename-command` line. An error never repeats the new name, which serves as a password.
    pub fn rename(&mut self, line: &Line) -> Result<(), LoadError> {
        let [old, new] = &line.words[..] else { return Err(line.error("'rename-command' takes two names")) };
        let Some(id) = self.top_level(old).map(|entry| entry.id) else {
            let unknown = format!("'rename-command': there is no command '{}'", old.escape_ascii());
            return if is_absent(&old.to_ascii_lowercase()) { Ok(()) } else { Err(line.error(unknown)) };
        };
        if self.top_level(new).is_some_and(|other| other.id != id) {
            return Err(line.error("'rename-command': the new name is taken"));
        }
        (self.entries[id].alias, self.entries[id].fingerprint) = (Some(new[..].into()), Fingerprint::of(new));
        self.renamed.push(id);
        self.by_name.fill(FREE);
        for other in 0..self.entries.len() {
            let entry = &mut self.entries[other];
            entry.is_renamed |= entry.parent.unwrap_or(other) == id;
            if entry.parent.is_none() && !entry.is_taken_away() {
                self.list_by_name(other);
            }
        }
        Ok(())
    }

    /// Finds or makes the command that holds subcommands, with its `HELP`.
    fn container(&mut self, name: &'static str, group: Topic) -> usize {
        let id = self.top_level(name.as_bytes()).map(|entry| entry.id).unwrap_or_else(|| {
            let container = Command::new(name, ()).arity(Arity::AtLeast(2));
            self.add(container.help("subcommand [arg ...]", "Holds subcommands.").spec, group, Run::Help, None)
        });
        if self.entries[id].subcommands.is_empty() {
            let help = Command::new(format!("{name}|help").leak(), ()).arity(Arity::Exactly(2));
            let help = help.flags(Flags::LOADING | Flags::STALE).help("", "Lists the subcommands.");
            self.add(help.spec, group, Run::Help, Some(id));
        }
        id
    }

    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The command or subcommand that a request names.
    #[inline(always)]
    pub fn find(&self, args: Args) -> Option<&Entry> {
        self.with_subcommand(self.top_level(args.first()?)?, args)
    }

    /// The same for the log or a primary's stream. Ours have the declared names, and a stock primary's its aliases.
    #[inline(always)]
    pub(super) fn find_effect(&self, args: Args) -> Option<&Entry> {
        let (name, mut renamed) = (args.first()?, self.renamed.iter().map(|id| &self.entries[*id]));
        let declared = renamed.find(|entry| entry.declared_word().eq_ignore_ascii_case(name));
        self.with_subcommand(declared.or_else(|| self.top_level(name))?, args)
    }

    #[inline(always)]
    fn with_subcommand<'t>(&'t self, entry: &'t Entry, args: Args) -> Option<&'t Entry> {
        match args.get(1) {
            Some(name) if !entry.subcommands.is_empty() => self.subcommand(entry, name),
            _ => Some(entry),
        }
    }

    /// Finds `get` or `config|get`, in any letter case.
    pub fn named(&self, name: &[u8]) -> Option<&Entry> {
        match memchr::memchr(b'|', name) {
            Some(bar) => self.subcommand(self.top_level(&name[..bar])?, &name[bar + 1..]),
            None => self.top_level(name),
        }
    }

    #[inline(always)]
    fn top_level(&self, name: &[u8]) -> Option<&Entry> {
        let wanted = Fingerprint::of(name);
        for place in wanted.places() {
            let entry = self.entries.get(usize::from(self.by_name[place]))?;
            if entry.fingerprint == wanted && (name.len() <= 16 || entry.called().eq_ignore_ascii_case(name)) {
                return Some(entry);
            }
        }
        None
    }

    fn subcommand(&self, parent: &Entry, name: &[u8]) -> Option<&Entry> {
        let mut subcommands = parent.subcommands.iter().map(|id| &self.entries[*id]);
        subcommands.find(|entry| entry.spec.name.as_bytes()[parent.spec.name.len() + 1..].eq_ignore_ascii_case(name))
    }

    /// The error for a request that [`CommandTable::find`] does not know.
    #[cold]
    pub fn unknown(&self, args: Args) -> Error {
        fn cut(text: &[u8], len: usize) -> &[u8] {
            &text[..text.len().min(len)]
        }
        let (name, rest) = args.split_first().map_or((&b""[..], args), |(name, rest)| (name, rest));
        if let (Some(parent), Some(subcommand)) = (self.top_level(name), rest.first()) {
            let advice = format!("'. Try {} HELP.", parent.spec.name.to_uppercase());
            return Error::quoting("ERR unknown subcommand '", cut(subcommand, QUOTED_LEN), &advice);
        }
        let mut quoted = Vec::new();
        for arg in rest {
            let Some(room @ 1..) = QUOTED_LEN.checked_sub(quoted.len()) else { break };
            quoted.extend([b"'", cut(arg, room), b"' "].concat());
        }
        let lead: &[u8] = if rest.is_empty() { b"'" } else { b"', with args beginning with: " };
        Error::new([b"ERR unknown command '", cut(name, QUOTED_LEN), lead, &quoted].concat())
    }

    pub(super) fn write_help(&self, help: &Entry, reply: &mut dyn Reply) {
        let parent = &self.entries[help.parent.unwrap_or(help.id)];
        reply.array(1 + 2 * parent.subcommands.len());
        let name = parent.spec.name.to_uppercase();
        reply.status(format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:").as_bytes());
        for entry in parent.subcommands.iter().map(|id| &self.entries[*id]) {
            reply.status(format!("{} {}", entry.own_name().to_uppercase(), entry.spec.syntax).trim_end().as_bytes());
            reply.status(format!("    {}", entry.spec.summary).as_bytes());
        }
    }
}

/// A name's length and its two ends in upper case. That is the whole of a name of up to 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Fingerprint {
    head: u64,
    tail: u64,
    len: usize,
}

impl Fingerprint {
    #[inline(always)]
    fn of(name: &[u8]) -> Self {
        let tail = name.last_chunk().map_or(0, |tail| upper_case(u64::from_le_bytes(*tail)));
        Self { head: upper_case(first_word(name)), tail, len: name.len() }
    }

    /// The places in [`CommandTable::by_name`] where it may be, in order.
    #[inline(always)]
    fn places(self) -> impl Iterator<Item = usize> {
        let first =
            (self.head ^ self.tail.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACES.ilog2());
        (first as usize..).map(|place| place % PLACES)
    }
}
