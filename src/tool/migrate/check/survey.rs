//! What a server says of itself.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use redis::cmd;

use super::report::CheckReport;
use crate::config::Setting;
use crate::tool::connection::{Fields, ServerConnection, Target};

pub struct SourceSurvey {
    pub server: ServerConnection,
    pub info: Fields,
    /// By moonwake's name for each, where it has one. None if the server will not tell.
    pub settings: Option<BTreeMap<String, Vec<u8>>>,
    /// The lines of `ACL LIST`.
    pub users: Option<Vec<Vec<u8>>>,
}

impl SourceSurvey {
    pub fn of(target: &Target, report: &mut CheckReport) -> Result<Self> {
        let mut server = target.connect()?;
        let info = server.info("default")?;
        let is_sentinel = ["redis_mode", "server_mode"].iter().any(|name| info.text(name) == Some("sentinel"));
        ensure!(!is_sentinel, "{target} is a Sentinel: name the primary, which `moonwake status` shows");
        let settings = server.ask::<BTreeMap<String, Option<Vec<u8>>>>(cmd("CONFIG").arg("GET").arg("*"));
        let usual_name = |(name, value): (String, Option<Vec<u8>>)| {
            (Setting::named(name.as_bytes()).map_or(name, |setting| setting.name().into()), value.unwrap_or_default())
        };
        let settings = report.unless_refused("settings", settings).map(|all| all.into_iter().map(usual_name).collect());
        let users = report.unless_refused("users", server.ask(cmd("ACL").arg("LIST")));
        Ok(Self { server, info, settings, users })
    }

    pub fn target(&self) -> &Target {
        &self.server.target
    }

    pub fn setting(&self, name: &str) -> Option<&[u8]> {
        Some(self.settings.as_ref()?.get(name)?)
    }

    pub fn is_moonwake(&self) -> bool {
        self.info.text("moonwake_version").is_some()
    }
}
