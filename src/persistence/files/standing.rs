//! The small files that say where a server stands among others. They hold no data, and their owners read them at start.

use super::SealedFormat;

pub const ROLE: SealedFormat = SealedFormat { file: "role.cbor", name: "moonwake-role", version: 1 };
pub const NODE: SealedFormat = SealedFormat { file: "node.cbor", name: "moonwake-node", version: 1 };
pub const SHARD: SealedFormat = SealedFormat { file: "shard.cbor", name: "moonwake-shard", version: 1 };
pub const EDITION: SealedFormat = SealedFormat { file: "edition.cbor", name: "moonwake-edition", version: 1 };

/// Each, and what happens without it.
pub(super) const ALL: [(SealedFormat, &str); 4] = [
    (ROLE, "The server takes the role that its settings give: check replicaof before you start it"),
    (NODE, "The server gets a new node id"),
    (SHARD, "The server no longer knows what it has promised its shard"),
    (EDITION, "The server's libraries are merged into the cluster's, as a new shard's are"),
];
