//! `moonwake functions`: libraries handled like code.

mod backup;
mod calls;
mod check;
mod deploy;
mod diff;
mod export;
mod files;
mod library;
mod plan;
mod swap;
mod wrap;

use std::process::ExitCode;

pub use check::read_checked;
pub use library::Libraries;
pub use swap::load;

/// Check, release, compare and convert function libraries
#[derive(clap::Subcommand)]
pub enum Functions {
    Check(check::Check),
    Deploy(deploy::Deploy),
    Diff(diff::Diff),
    Export(export::Export),
    Wrap(wrap::Wrap),
}

impl Functions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(check) => check.run(),
            Self::Deploy(deploy) => deploy.run(),
            Self::Diff(diff) => diff.run(),
            Self::Export(export) => export.run(),
            Self::Wrap(wrap) => wrap.run(),
        }
    }
}
