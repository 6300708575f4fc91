//! The commands that rules can name, and their categories.

use crate::commands::{Flags, Spec, Topic};

bitflags::bitflags! {
    /// Each is named in rules as here, in any case.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}

impl Categories {
    pub fn of(spec: &Spec, group: Topic) -> Self {
        let mut categories = match (group, spec.name) {
            (_, "sort" | "sort_ro") => Self::SET | Self::SORTEDSET | Self::LIST,
            (_, "role" | "lastsave") => Self::ADMIN,
            (_, "memory|usage" | "pubsub|help") | (Topic::Server | Topic::Cluster, _) => Self::empty(),
            (Topic::Keys, _) => Self::KEYSPACE,
            (Topic::Strings, _) => Self::STRING,
            (Topic::Bitmaps, _) => Self::BITMAP,
            (Topic::HyperLogLog, _) => Self::HYPERLOGLOG,
            (Topic::Hashes, _) => Self::HASH,
            (Topic::Lists, _) => Self::LIST,
            (Topic::Sets, _) => Self::SET,
            (Topic::SortedSets, _) => Self::SORTEDSET,
            (Topic::Geo, _) => Self::GEO,
            (Topic::Streams, _) => Self::STREAM,
            (Topic::PubSub, _) => Self::PUBSUB,
            (Topic::Transactions, _) => Self::TRANSACTION,
            (Topic::Scripting, _) => Self::SCRIPTING,
            (Topic::Connection, _) => Self::CONNECTION,
        };
        let has = |flag| spec.flags.intersects(flag);
        categories.set(Self::WRITE, has(Flags::WRITE));
        // `+@read` must not hand out scripting.
        categories.set(Self::READ, has(Flags::READ_ONLY) && group != Topic::Scripting && !spec.name.ends_with("|help"));
        categories.set(Self::ADMIN, has(Flags::ADMIN) || categories.contains(Self::ADMIN));
        categories.set(Self::DANGEROUS, has(Flags::ADMIN | Flags::DANGEROUS));
        categories.set(Self::BLOCKING, has(Flags::BLOCKING));
        categories | if has(Flags::FAST) { Self::FAST } else { Self::SLOW }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::from_name(&String::from_utf8_lossy(name).to_ascii_uppercase())
    }

    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}

/// Redis's and Valkey's commands that this server lacks. Their ACL and config files may still name them.
pub const ABSENT_COMMANDS: &[(&str, &str)] = &[
    (
        "Arrays",
        "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext arop \
         arring arscan arseek arset",
    ),
    ("Vector sets", "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim"),
    ("Modules", "module|load module|loadex module|unload"),
    ("Moving slots between servers", "restore-asking trimslots client|import-source"),
    ("Valkey's extensions for drivers", "client|capa clusterscan"),
    (
        "Diagnostics",
        "latency|doctor latency|graph memory|doctor memory|malloc-stats pfdebug \
         pfselftest lolwut commandlog",
    ),
];

/// `name` is in lower case. Modules put a dot in theirs.
pub fn is_absent(name: &[u8]) -> bool {
    let mut absent = ABSENT_COMMANDS.iter().flat_map(|(_, names)| names.split(' '));
    name.starts_with(b"debug|")
        || name.starts_with(b"cluster|")
        || name.contains(&b'.')
        || absent.any(|absent| is_or_is_under(name, absent.as_bytes()))
}

/// Those of arrays and of the modules that Redis 8 comes with.
pub(super) fn is_absent_category(name: &[u8]) -> bool {
    "array bloom cms cuckoo json search tdigest timeseries topk".split(' ').any(|absent| absent.as_bytes() == name)
}

/// Every command and subcommand, in the order of their ids.
pub struct Catalog(Vec<(&'static str, Categories)>);

impl Catalog {
    pub fn new<'a>(commands: impl IntoIterator<Item = (&'a Spec, Topic)>) -> Self {
        Self(commands.into_iter().map(|(spec, group)| (spec.name, Categories::of(spec, group))).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn in_category(&self, category: Categories) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(move |id| self.0[*id].1.contains(category))
    }

    /// The command with this lower-case name, and its subcommands.
    pub(super) fn named(&self, name: &[u8]) -> Vec<usize> {
        (0..self.len()).filter(|id| is_or_is_under(self.0[*id].0.as_bytes(), name)).collect()
    }
}

/// Whether `name` is `command` or `command|something`.
pub(super) fn is_or_is_under(name: &[u8], command: &[u8]) -> bool {
    matches!(name.strip_prefix(command), Some([] | [b'|', ..]))
}
