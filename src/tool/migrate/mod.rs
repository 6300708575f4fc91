//! `moonwake migrate`: moving in from Redis or Valkey, checked before and after.

mod check;
mod pairing;
mod stream;
mod switch;
mod verify;

use std::process::ExitCode;

/// Move in from Redis or Valkey: check, verify and switch
#[derive(clap::Subcommand)]
pub enum Migrate {
    Check(check::MigrateCheck),
    Verify(verify::Verify),
    Switch(switch::Switch),
}

impl Migrate {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(check) => check.run(),
            Self::Verify(verify) => verify.run(),
            Self::Switch(switch) => switch.run(),
        }
    }
}
