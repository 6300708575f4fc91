//! With a coordinator, every server also answers as a Sentinel, so that Sentinel's clients find the primary.
//!
//! Nothing is decided here: the commands and the events only put the coordinator's view in Sentinel's words.

mod commands;
mod events;
mod sighting;

pub use self::commands::FAMILY;
pub use self::events::announce_changes;
