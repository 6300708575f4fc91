//! `moonwake functions`: libraries handled like code.

mod backup;
mod bundle;
mod calls;
mod check;
mod deploy;
mod diff;
mod editor;
pub mod errors;
mod export;
mod faults;
mod files;
mod library;
mod modules;
mod other_shards;
mod plan;
mod project;
mod reload;
mod shadow;
mod swap;
mod test;
mod watch;
mod wrap;

use std::process::ExitCode;

pub use faults::{COMMANDS, spelt};
pub use library::{Libraries, fetch, home_of};
pub use modules::Sources;
pub use project::Project;
pub use reload::Reloader;
pub use watch::WATCH_INTERVAL;

/// Check, test, release, compare and convert function libraries
#[derive(clap::Subcommand)]
pub enum Functions {
    Init(editor::Init),
    Check(check::Check),
    Test(test::Test),
    Deploy(deploy::Deploy),
    Diff(diff::Diff),
    Export(export::Export),
    Wrap(wrap::Wrap),
}

impl Functions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init(init) => init.run(),
            Self::Check(check) => check.run(),
            Self::Test(test) => test.run(),
            Self::Deploy(deploy) => deploy.run(),
            Self::Diff(diff) => diff.run(),
            Self::Export(export) => export.run(),
            Self::Wrap(wrap) => wrap.run(),
        }
    }
}
