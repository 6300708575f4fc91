//! The functions' latest errors, gathered from every server.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use crate::tool::connection::{Fields, Target};
use crate::tool::functions::errors::{Frame, ListedError, errors_in};
use crate::tool::functions::{Libraries, Sources, fetch, home_of};
use crate::tool::topology::{TopologyMember, connect_to_member};

#[derive(Serialize)]
pub struct LatestError {
    pub server: String,
    pub function: String,
    pub error: String,
    pub crashed: bool,
    pub count: u64,
    pub unix_ms: u64,
    pub traceback: Vec<Frame>,
}

/// Nothing comes from a server that will not tell this user.
pub fn latest(members: &[TopologyMember]) -> Vec<LatestError> {
    let has_errors = |info: &Fields| info.records("fnstat_").any(|(_, it)| it.number("errors") > Some(0u64));
    let members = members.iter().filter(|member| member.info.as_ref().is_ok_and(has_errors));
    let mut errors: Vec<_> = members.flat_map(|member| kept_by(&member.target).unwrap_or_default()).collect();
    errors.sort_by_key(|error| std::cmp::Reverse((error.crashed, error.unix_ms)));
    errors
}

fn kept_by(target: &Target) -> Result<Vec<LatestError>> {
    let mut server = connect_to_member(target)?;
    let kept = errors_in(server.ask(redis::cmd("FUNCTION").arg("ERRORS"))?)?;
    let libraries =
        if kept.iter().any(|error| error.is_crash) { fetch(&mut server).unwrap_or_default() } else { Libraries::new() };
    let mut sources = HashMap::new();
    let describe = |error: ListedError| {
        let sources = sources
            .entry(error.function.clone())
            .or_insert_with(|| home_of(&libraries, &error.function).map(Sources::of_loaded));
        LatestError {
            server: target.to_string(),
            error: String::from_utf8_lossy(&error.message).into(),
            crashed: error.is_crash,
            count: error.count,
            unix_ms: error.unix_millis,
            traceback: sources.iter().flat_map(|sources| sources.traceback(&error.function, &error.lines)).collect(),
            function: error.function,
        }
    };
    Ok(kept.into_iter().map(describe).collect())
}
