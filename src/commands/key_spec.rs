//! Where a command's keys are among its arguments.

use crate::protocol::Args;
use crate::text::parse_integer;

/// The ACL permission that a key needs. A command reads a key when its reply reveals the stored data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAccess {
    /// Only facts about the key, such as its type or length: either permission will do.
    Inspect,
    Read,
    Write,
    ReadWrite,
}

pub type FindKeys = fn(Args, &mut dyn FnMut(usize, KeyAccess));

#[derive(Clone, Copy)]
pub enum Keys {
    /// From `first` to `last` in steps. A negative `last` counts from the end: -1 is the last argument.
    Range { first: usize, last: isize, step: usize, access: KeyAccess },
    /// A count at this position, then that many keys.
    Counted { at: usize, access: KeyAccess },
    /// The first argument, with an access that depends on the options.
    First(fn(Args) -> KeyAccess),
    /// For keys that follow a keyword. Here and above, the arity may be wrong.
    Found(FindKeys),
}

impl Keys {
    pub const INSPECTS_FIRST: &[Self] = &[Self::at(1, KeyAccess::Inspect)];
    pub const READS_FIRST: &[Self] = &[Self::at(1, KeyAccess::Read)];
    pub const WRITES_FIRST: &[Self] = &[Self::at(1, KeyAccess::Write)];
    pub const READS_AND_WRITES_FIRST: &[Self] = &[Self::at(1, KeyAccess::ReadWrite)];

    pub const fn at(position: usize, access: KeyAccess) -> Self {
        Self::Range { first: position, last: position as isize, step: 1, access }
    }

    /// Every argument from `first` on.
    pub const fn from(first: usize, access: KeyAccess) -> Self {
        Self::Range { first, last: -1, step: 1, access }
    }

    /// Gives only positions that are inside `args`, however malformed those are.
    #[inline(always)]
    pub(super) fn for_each(&self, args: Args, visit: &mut impl FnMut(usize, KeyAccess)) {
        let (mut position, end, step, access) = match *self {
            Self::Range { first, last, step, access } => {
                let last = if last < 0 { args.len().saturating_add_signed(last) } else { last as usize };
                (first, last + 1, step, access)
            }
            Self::Counted { at, access } => {
                let count = args.get(at).and_then(|count| usize::try_from(parse_integer(count)?).ok());
                (at + 1, at + 1 + count.unwrap_or(0), 1, access)
            }
            Self::First(access) => (1, 2, 1, access(args)),
            Self::Found(find) => {
                return find(args, &mut |position, access| {
                    if position < args.len() {
                        visit(position, access);
                    }
                });
            }
        };
        while position < end.min(args.len()) {
            visit(position, access);
            position += step;
        }
    }
}
