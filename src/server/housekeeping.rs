//! Gives the engine its regular turns for upkeep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Server;
use crate::engine::upkeep;

pub const PERIOD: Duration = Duration::from_millis(100);
/// Between slices of a backlog of work, such as a mass expiry. Clients have the lock meanwhile.
const PAUSE: Duration = Duration::from_millis(1);

pub async fn run(server: Arc<Server>) {
    let mut looked = Instant::now();
    loop {
        server.engine.follow_role().await;
        let hurries = upkeep::run_slice(&mut server.engine.exclusive().await.begin());
        let hurries = hurries | upkeep::collect_lua_garbage(&server.engine);
        server.persistence.commit.settle().await;
        if !hurries || looked.elapsed() >= PERIOD {
            server.persistence.commit.trim_effects().await;
            upkeep::look_around(&mut server.engine.exclusive().await.begin());
            looked = Instant::now();
        }
        tokio::time::sleep(if hurries { PAUSE } else { PERIOD }).await;
    }
}
