//! The data commands. Each is declared once, beside its handler, and cannot tell a socket from a script.
//!
//! A handler checks, then changes, then replies. When it returns an error it has changed and answered nothing.

mod bitmaps;
mod context;
mod deadline;
mod geo;
mod hashes;
mod hyperloglog;
mod items;
mod key_spec;
mod keys;
mod lists;
mod multi_pop;
mod random;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod spec;
mod streams;
mod strings;
mod tx;
mod vectors;
mod wrapped;

pub use context::{Context, KeyWait, Notes};
pub use hashes::EXPIRY_BATCH;
pub use key_spec::{KeyAccess, Keys};
pub use keys::{replicate_whole, stock_command};
pub use spec::{Arity, ChannelArgs, Command, Family, Flags, Handler, ReadFn, Spec, Topic, WriteFn};
pub use tx::{EffectSink, ReadTx, WriteTx};
pub use wrapped::unwrap_effect;

/// Each type's module lists its families.
const MODULES: &[&[Family]] = &[
    // One line for each module.
    keys::FAMILIES,
    strings::FAMILIES,
    hashes::FAMILIES,
    lists::FAMILIES,
    sets::FAMILIES,
    sort::FAMILIES,
    bitmaps::FAMILIES,
    hyperloglog::FAMILIES,
    sorted_sets::FAMILIES,
    geo::FAMILIES,
    streams::FAMILIES,
];

pub fn families() -> impl Iterator<Item = &'static Family> {
    MODULES.iter().copied().flatten()
}

/// What nearly every family needs.
mod prelude {
    pub use super::Arity::{AtLeast, Exactly};
    pub(super) use super::items::ItemReply;
    pub use super::{Command, Family, Flags, KeyAccess, Keys, ReadTx, Topic, WriteTx};
    pub use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
    pub use crate::store::{EventClasses, Record};
    pub use crate::text::NumberText;
}
