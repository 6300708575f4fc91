//! What is known about a setting, and reading and changing settings by name.

use bitflags::bitflags;

use super::Config;
use super::{inert, settings};
use crate::protocol::Error;
use crate::text::glob_matches_ignoring_case;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Traits: u8 {
        /// `CONFIG SET` may change it.
        const LIVE = 1;
        /// Only where `enable-protected-configs` allows.
        const PROTECTED = 1 << 1;
        /// Kept out of logs, `MONITOR` and `SLOWLOG`.
        const SECRET = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    /// Tunes a part of Redis that has no counterpart here: stored, and nothing more.
    Stored,
    /// Not implemented, so accepted only at its default, which describes what this server does.
    Fixed,
}

pub struct Setting {
    /// The name, then its aliases.
    pub names: &'static [&'static str],
    pub default: &'static str,
    pub summary: &'static str,
    pub traits: Traits,
    pub effect: Effect,
    pub(super) is_list: bool,
    pub(super) read: fn(&mut Config, &[u8]) -> Result<(), String>,
    pub(super) show: fn(&Config) -> Vec<u8>,
    pub(super) describe: fn() -> String,
}

impl Setting {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        settings::SECTIONS.iter().flat_map(|(_, settings)| *settings).chain(inert::STORED).chain(inert::FIXED)
    }

    /// The honoured settings, under their headings.
    pub fn sections() -> &'static [(&'static str, &'static [Self])] {
        settings::SECTIONS
    }

    pub fn named(name: &[u8]) -> Option<&'static Self> {
        Self::all().find(|setting| setting.names.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(name)))
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn value(&self, config: &Config) -> Vec<u8> {
        (self.show)(config)
    }

    /// The error is the reason for a refusal.
    pub fn set(&self, config: &mut Config, value: &[u8]) -> Result<(), String> {
        (self.read)(config, value)
    }

    pub fn allowed_values(&self) -> String {
        (self.describe)()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum SetError {
    Unknown(Vec<u8>),
    Refused { name: Vec<u8>, reason: String },
}

impl From<SetError> for Error {
    fn from(error: SetError) -> Self {
        match error {
            SetError::Unknown(name) => {
                Self::quoting("ERR Unknown option or number of arguments for CONFIG SET - '", &name, "'")
            }
            SetError::Refused { name, reason } => {
                Self::quoting("ERR CONFIG SET failed (possibly related to argument '", &name, &format!("') - {reason}"))
            }
        }
    }
}

impl Config {
    /// The names and values that match any of the glob patterns, each once.
    pub fn matching(&self, patterns: &[&[u8]]) -> Vec<(&'static str, Vec<u8>)> {
        let names = Setting::all().flat_map(|setting| setting.names.iter().map(move |name| (*name, setting)));
        names
            .filter(|(name, _)| patterns.iter().any(|pattern| glob_matches_ignoring_case(pattern, name.as_bytes())))
            .map(|(name, setting)| (name, setting.value(self)))
            .collect()
    }

    /// A copy with all the changes made, as `CONFIG SET` would make them.
    pub fn with_changes(&self, changes: &[[&[u8]; 2]], may_change_protected: bool) -> Result<Self, SetError> {
        let (mut changed, mut seen) = (self.clone(), Vec::new());
        for [name, value] in changes {
            let refuse = |reason: &str| SetError::Refused { name: name.to_vec(), reason: reason.to_owned() };
            let setting = Setting::named(name).ok_or_else(|| SetError::Unknown(name.to_vec()))?;
            if setting.traits.contains(Traits::PROTECTED) && !may_change_protected {
                return Err(refuse("can't set protected config"));
            }
            if !setting.traits.contains(Traits::LIVE) {
                return Err(refuse("can't set immutable config"));
            }
            if seen.contains(&setting.name()) {
                return Err(refuse("duplicate parameter"));
            }
            seen.push(setting.name());
            (setting.read)(&mut changed, value).map_err(|reason| refuse(&reason))?;
        }
        Ok(changed)
    }
}
