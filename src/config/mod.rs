//! The server's settings, in redis-server's names and syntax.
//!
//! Each is declared once, in `settings.rs` or `inert.rs`; the file reader, `CONFIG` and the manual all read those
//! tables. A [`Config`] is a plain value: the running server shares one and replaces it whole on a change.

mod coordinator;
mod file;
mod inert;
mod kinds;
mod rewrite;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use coordinator::{CoordinatorUrl, ShardName};
pub use file::{Line, LoadError, lines_of_words, quote, replace_file};
pub use kinds::HostName;
pub use rewrite::line_of;
pub use settings::{Config, MAX_IDMP_RECEIPTS, MAX_IDMP_SECONDS};
pub use table::{Effect, SetError, Setting, Traits};
pub use values::{
    Address, AppendFsync, BindAddress, BufferLimit, BufferLimits, ClientCertificates, DefaultChannels, EventClasses,
    KeyOrder, LogLevel, MaxmemoryPolicy, MemoryShare, Permission, RdbDialect, SavePoint, ShutdownFlags, Supervised,
    SyslogFacility, TlsVersions,
};
