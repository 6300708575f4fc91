//! How collections keep their items: encoded, and laid end to end in runs of bytes.
//!
//! An item is a *head*, one byte that gives its form and size, and a *payload*. A *row* is a fixed number of items, such
//! as a member and its score. A small collection is one run of rows in its key's record, and a large one has many.

mod block;
mod item;
mod member;
mod nibbles;
mod rows;
mod small;
#[cfg(test)]
pub mod tests;

pub use block::{Block, BlockBuilder};
pub use item::{Coded, Item, Label, label_of};
pub use member::Member;
pub use rows::{At, Edit, Rows, Splice};
pub use small::{PackingFlags, Small, SmallBuilder};

/// Where bytes are put together. Few stay on the stack.
pub type Buffer = smallvec::SmallVec<[u8; 256]>;
