//! How a command is declared. Dispatch, `COMMAND`, ACLs, the script gate and the docs all read this one entry.

use super::{KeyAccess, Keys, ReadTx, WriteTx};
use crate::protocol::{Args, Outcome, Reply};

pub type ReadFn = fn(&ReadTx, Args, &mut dyn Reply) -> Outcome;
pub type WriteFn = fn(&mut WriteTx, Args, &mut dyn Reply) -> Outcome;

#[derive(Clone, Copy)]
pub enum Handler {
    Read(ReadFn),
    Write(WriteFn),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Set by [`Command::write`].
        const WRITE = 1;
        /// Set by [`Command::read`].
        const READ_ONLY = 1 << 1;
        /// May grow the data, so it is refused over `maxmemory`.
        const DENY_OOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NO_SCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        /// Allowed while the data is loading.
        const LOADING = 1 << 7;
        /// Allowed on a replica that refuses to serve stale data.
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        const FAST = 1 << 11;
        /// Allowed before authentication.
        const NO_AUTH = 1 << 12;
        /// Not a write, but may add to the replication stream.
        const MAY_REPLICATE = 1 << 13;
        const NO_MULTI = 1 << 14;
        /// Allowed while a script is running long.
        const ALLOW_BUSY = 1 << 15;
        /// In the `@dangerous` ACL category, as every `ADMIN` command is.
        const DANGEROUS = 1 << 16;
        /// Allowed on a RESP2 connection that has subscriptions.
        const SUBSCRIBED = 1 << 17;
        /// Runs at once inside `MULTI`.
        const NOT_QUEUED = 1 << 18;
        /// Runs a script, whose own flags say what it may do.
        const RUNS_SCRIPT = 1 << 19;
        /// Not a plain read, yet it can run beside other readers on a replica.
        const SHARES = 1 << 20;
        /// A read that stores its result in the value, so it cannot.
        const CACHES = 1 << 21;
        /// Its effects quote the data, so they may be far longer than the request.
        const LOGS_DATA = 1 << 22;
        /// In cluster mode its channels have slots, as keys do.
        const SHARDED = 1 << 23;
    }
}

/// A command's family, which is also its ACL category and its heading in the docs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Keys,
    Strings,
    Bitmaps,
    HyperLogLog,
    Hashes,
    Lists,
    Sets,
    SortedSets,
    Geo,
    Streams,
    PubSub,
    Transactions,
    Scripting,
    Connection,
    Server,
    Cluster,
}

/// The number of arguments, counting the command's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

impl Arity {
    #[inline]
    pub fn accepts(self, count: usize) -> bool {
        match self {
            Self::Exactly(wanted) => count == wanted,
            Self::AtLeast(least) => count >= least,
        }
    }
}

/// Which of a command's arguments are channels that it listens or sends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelArgs {
    None,
    First,
    All,
    /// All, and each is a pattern.
    Patterns,
}

impl ChannelArgs {
    pub fn among<'a>(self, args: Args<'a>) -> Args<'a> {
        match self {
            Self::None => &[],
            Self::First => args.get(1..2).unwrap_or_default(),
            Self::All | Self::Patterns => &args[1..],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Spec {
    /// In lower case; `object|encoding` for a subcommand.
    pub name: &'static str,
    pub arity: Arity,
    pub flags: Flags,
    pub keys: &'static [Keys],
    pub channels: ChannelArgs,
    /// The position of a field or member of the first argument's collection, which is worth prefetching.
    pub member: Option<u8>,
    /// The arguments after the name, as in `key [NX | XX] member [member ...]`.
    pub syntax: &'static str,
    pub summary: &'static str,
}

impl Spec {
    /// Gives the position of each key in `args`, and what the command does with it.
    #[inline(always)]
    pub fn for_each_key(&self, args: Args, mut visit: impl FnMut(usize, KeyAccess)) {
        self.keys.iter().for_each(|keys| keys.for_each(args, &mut visit));
    }
}

/// Higher layers declare their commands with handlers of their own type.
#[derive(Clone, Copy)]
pub struct Command<H = Handler> {
    pub spec: Spec,
    pub handler: H,
}

/// Commands that are declared together.
pub struct Family<H: 'static = Handler> {
    pub group: Topic,
    pub commands: &'static [Command<H>],
}

impl Command {
    pub const fn read(name: &'static str, handler: ReadFn) -> Self {
        Self::new(name, Handler::Read(handler)).flags(Flags::READ_ONLY)
    }

    pub const fn write(name: &'static str, handler: WriteFn) -> Self {
        Self::new(name, Handler::Write(handler)).flags(Flags::WRITE)
    }
}

impl<H: Copy> Command<H> {
    pub const fn new(name: &'static str, handler: H) -> Self {
        let spec = Spec {
            name,
            arity: Arity::AtLeast(1),
            flags: Flags::empty(),
            keys: &[],
            channels: ChannelArgs::None,
            member: None,
            syntax: "",
            summary: "",
        };
        Self { spec, handler }
    }

    pub const fn arity(mut self, arity: Arity) -> Self {
        self.spec.arity = arity;
        self
    }

    pub const fn keys(mut self, keys: &'static [Keys]) -> Self {
        self.spec.keys = keys;
        self
    }

    pub const fn channels(mut self, channels: ChannelArgs) -> Self {
        self.spec.channels = channels;
        self
    }

    pub const fn member_at(mut self, position: u8) -> Self {
        self.spec.member = Some(position);
        self
    }

    /// Adds flags; call it once for each.
    pub const fn flags(mut self, flags: Flags) -> Self {
        self.spec.flags = self.spec.flags.union(flags);
        self
    }

    pub const fn fast(self) -> Self {
        self.flags(Flags::FAST)
    }

    pub const fn deny_oom(self) -> Self {
        self.flags(Flags::DENY_OOM)
    }

    pub const fn help(mut self, syntax: &'static str, summary: &'static str) -> Self {
        self.spec.syntax = syntax;
        self.spec.summary = summary;
        self
    }
}
