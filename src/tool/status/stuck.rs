//! What a server that will not answer `INFO` is busy with.

use serde::Serialize;

use crate::tool::connection::{MapReply, Target};
use crate::tool::topology::connect_to_member;

#[derive(Serialize)]
pub struct Stuck {
    /// None for a script from `EVAL`, of which a server tells nothing.
    pub function: Option<String>,
    pub seconds: Option<u64>,
    #[serde(skip)]
    pub is_replica: bool,
}

impl Stuck {
    /// Both commands are answered once the run has passed `busy-reply-threshold`.
    pub fn on(target: &Target) -> Option<Self> {
        let mut server = connect_to_member(target).ok()?;
        let (function, seconds) = match redis::cmd("FUNCTION").arg("STATS").query::<MapReply>(&mut server.link) {
            Ok(mut stats) => {
                let mut run = stats.take::<Option<MapReply>>("running_script").ok()??;
                (run.take("name").ok(), run.take("duration_ms").ok().map(|millis: u64| millis / 1000))
            }
            Err(error) if error.code() == Some("BUSY") => (None, None),
            Err(_) => return None,
        };
        let role = server.ask::<MapReply>(&redis::cmd("HELLO")).and_then(|mut hello| hello.take::<String>("role"));
        Some(Self { function, seconds, is_replica: role.is_ok_and(|role| role == "replica") })
    }
}
