//! What monitors read: `INFO`, the times of calls, and the metrics port.

mod health;
mod hot_keys;
mod info;
mod latency;
