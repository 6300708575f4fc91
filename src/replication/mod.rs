//! The replication layer.
