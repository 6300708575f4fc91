//! The commands that need more than the data: the session or the subscriptions. Those for scripts are in `scripts`.

pub mod basics;
pub mod multi;
pub mod pubsub;
pub mod read_only;
