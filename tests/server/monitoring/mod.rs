//! What monitors read: `INFO`, the times of calls, and the metrics port.

mod health;
mod info;
mod latency;
