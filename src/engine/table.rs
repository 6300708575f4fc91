//! The one table of commands, gathered from the families of every layer.

use hashbrown::HashTable;

use super::EngineFn;
use crate::commands::{self, Arity, Command, Flags, Group, Handler, Spec};
use crate::protocol::{Args, Error, Outcome, Reply};

/// How much of an unknown command is quoted back.
const QUOTED_LEN: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum Run {
    Data(Handler),
    Engine(EngineFn),
    Host(usize),
    Help,
}

pub struct Entry {
    pub spec: Spec,
    pub group: Group,
    /// Its position in the table.
    pub id: usize,
    pub parent: Option<usize>,
    pub subcommands: Vec<usize>,
    pub(super) run: Run,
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

    /// The name without its parent's.
    pub fn own_name(&self) -> &'static str {
        self.spec.name.rsplit('|').next().unwrap_or_default()
    }
}

pub struct Table {
    entries: Vec<Entry>,
    by_name: HashTable<(Fingerprint, usize)>,
}

impl Table {
    pub fn new(host_commands: impl Iterator<Item = (Group, Spec)>) -> Self {
        let data = commands::families().flat_map(|family| {
            family.commands.iter().map(|command| (family.group, command.spec, Run::Data(command.handler)))
        });
        let engine = super::FAMILIES.iter().flat_map(|family| {
            family.commands.iter().map(|command| (family.group, command.spec, Run::Engine(command.handler)))
        });
        let host = host_commands.enumerate().map(|(index, (group, spec))| (group, spec, Run::Host(index)));
        let mut declared: Vec<_> = data.chain(engine).chain(host).collect();
        // A command sorts before its subcommands.
        declared.sort_by_key(|(_, spec, _)| spec.name);
        let mut table = Self { entries: Vec::new(), by_name: HashTable::new() };
        for (group, spec, run) in declared {
            let parent = spec.name.split_once('|').map(|(parent, _)| table.container(parent, group));
            table.add(spec, group, run, parent);
        }
        table
    }

    fn add(&mut self, spec: Spec, group: Group, run: Run, parent: Option<usize>) -> usize {
        assert!(self.named(spec.name.as_bytes()).is_none(), "{} is declared twice", spec.name);
        let id = self.entries.len();
        self.entries.push(Entry { spec, group, id, parent, subcommands: Vec::new(), run });
        match parent {
            Some(parent) => self.entries[parent].subcommands.push(id),
            None => {
                let name = Fingerprint::of(spec.name.as_bytes());
                self.by_name.insert_unique(name.hash(), (name, id), |(name, _)| name.hash());
            }
        }
        id
    }

    /// Finds or makes the command that holds subcommands, with its `HELP`.
    fn container(&mut self, name: &'static str, group: Group) -> usize {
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
    #[inline]
    pub fn find(&self, args: Args) -> Option<&Entry> {
        let entry = self.top_level(args.first()?)?;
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
        let (_, id) = self.by_name.find(wanted.hash(), |(known, id)| {
            *known == wanted && (name.len() <= 16 || self.entries[*id].spec.name.as_bytes().eq_ignore_ascii_case(name))
        })?;
        Some(&self.entries[*id])
    }

    fn subcommand(&self, parent: &Entry, name: &[u8]) -> Option<&Entry> {
        let mut subcommands = parent.subcommands.iter().map(|id| &self.entries[*id]);
        subcommands.find(|entry| entry.spec.name.as_bytes()[parent.spec.name.len() + 1..].eq_ignore_ascii_case(name))
    }

    /// The error for a request that [`Table::find`] does not know.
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

/// A name's length and its two ends in lower case. That is the whole of a name of up to 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Fingerprint {
    head: u64,
    tail: u64,
    len: usize,
}

impl Fingerprint {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let (head, tail) = if let (Some(head), Some(tail)) = (name.first_chunk(), name.last_chunk()) {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail))
        } else if let (Some(head), Some(tail)) = (name.first_chunk(), name.last_chunk()) {
            (u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into())
        } else {
            let byte = |at: usize| name.get(at).map_or(0, |byte| u64::from(*byte));
            (byte(0) | byte(1) << 8 | byte(2) << 16, 0)
        };
        Self { head: lower_case(head), tail: lower_case(tail), len: name.len() }
    }

    #[inline]
    fn hash(self) -> u64 {
        let mixed = (self.head ^ self.tail.rotate_left(29) ^ self.len as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }
}

/// Lowers eight ASCII letters at once.
#[inline]
fn lower_case(word: u64) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let low_bits = word & (0x7f * EACH);
    let (from_a, past_z) = (low_bits + (0x80 - b'A' as u64) * EACH, low_bits + (0x7f - b'Z' as u64) * EACH);
    word | (from_a & !past_z & !word & (0x80 * EACH)) >> 2
}
