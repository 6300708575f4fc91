//! Where servers stand in a replication stream.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::tool::connection::{Fields, ServerConnection};

/// A replica that applies nothing for this long is not waited for.
const STALL_TIME: Duration = Duration::from_secs(15);

pub fn offset(info: &Fields) -> Option<u64> {
    info.number("master_repl_offset")
}

/// Whether two servers are on one stream: one follows the other, or both a third.
pub fn is_shared(left: &Fields, right: &Fields) -> bool {
    let is_linked = |info: &Fields| info.text("master_link_status").is_none_or(|status| status == "up");
    is_linked(left) && is_linked(right) && left.text("master_replid") == right.text("master_replid")
}

/// Waits until the server has applied the stream up to `goal`.
pub fn wait_for(server: &mut ServerConnection, goal: u64) -> Result<()> {
    let (mut reached, mut since) = (None, Instant::now());
    loop {
        match offset(&server.info("replication")?) {
            Some(offset) if offset >= goal => return Ok(()),
            offset if offset != reached => (reached, since) = (offset, Instant::now()),
            _ => {}
        }
        ensure!(since.elapsed() < STALL_TIME, "{} has stopped catching up: see `moonwake status`", server.target);
        std::thread::sleep(Duration::from_millis(1));
    }
}
