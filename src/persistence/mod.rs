//! The persistence layer.
