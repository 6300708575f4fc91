//! Valkey's rules about which databases a user may touch: `alldbs`, `resetdbs` and `db=0,1`.

use std::collections::BTreeSet;

use super::selector::SYNTAX;
use crate::commands::{Flags, Spec};
use crate::protocol::Args;
use crate::text::parse_integer;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Databases {
    #[default]
    All,
    Only(BTreeSet<i64>),
}

impl Databases {
    /// Reads what follows `db=`.
    pub fn parse(list: &[u8]) -> Result<Self, &'static str> {
        let index = |text| match parse_integer(text).ok_or(SYNTAX)? {
            index @ 0..=0x7fff_ffff => Ok(index),
            _ => Err("The provided database ID is out of range"),
        };
        list.split(|byte| *byte == b',').map(index).collect::<Result<_, _>>().map(Self::Only)
    }

    /// `selected` is `None` for a call that is only being queued, since a `SELECT` may come before it.
    pub fn allow(&self, selected: Option<usize>, spec: &Spec, args: Args) -> bool {
        let Self::Only(allowed) = self else { return true };
        let is_allowed = |arg: &[u8]| parse_integer(arg).is_none_or(|index| allowed.contains(&index));
        let others_are_allowed = match spec.name {
            "flushall" => return false,
            "select" | "swapdb" => return args[1..].iter().all(|arg| is_allowed(arg)),
            "move" => args.iter().skip(2).all(|arg| is_allowed(arg)),
            "copy" => args.windows(2).skip(3).all(|pair| !pair[0].eq_ignore_ascii_case(b"DB") || is_allowed(pair[1])),
            _ => true,
        };
        let uses_keys = !spec.keys.is_empty() || spec.flags.intersects(Flags::WRITE | Flags::READ_ONLY);
        others_are_allowed && selected.filter(|_| uses_keys).is_none_or(|db| allowed.contains(&(db as i64)))
    }

    /// None for the default, so that Redis can still read what `ACL SAVE` writes.
    pub fn rule(&self) -> Option<Vec<u8>> {
        let Self::Only(allowed) = self else { return None };
        let list: Vec<_> = allowed.iter().map(i64::to_string).collect();
        Some(if list.is_empty() { "resetdbs".into() } else { format!("db={}", list.join(",")).into() })
    }
}
