//! `moonwake functions export`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::files;
use super::library::{Library, fetch};
use crate::tool::connection::{Target, Tls};
use crate::tool::output::{count, printable, say, say_json};

/// Write a server's libraries as NAME.lua files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  moonwake functions export redis://production lua/")]
pub struct Export {
    /// The server, a primary or a replica
    url: String,
    /// The folder, which is made if need be
    dir: PathBuf,
    /// Overwrite files whose code differs from the server's
    #[arg(long)]
    force: bool,
    /// Print the files' names as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: Tls,
}

impl Export {
    pub fn run(self) -> Result<ExitCode> {
        let libraries = fetch(&mut Target::parse(&self.url, &self.tls)?.connect()?)?;
        let mut paths = Vec::new();
        for library in libraries.values() {
            let path = files::path_of(library, &self.dir);
            let differs = |code| Library { code, ..library.clone() }.comparable() != library.comparable();
            if !self.force && std::fs::read(&path).is_ok_and(differs) {
                bail!("{} holds other code: choose another folder, or overwrite it with --force", path.display());
            }
            paths.push(path.display().to_string());
        }
        files::write(&libraries, &self.dir)?;
        if self.json {
            say_json(&serde_json::json!({"files": paths}))?;
        } else {
            paths.iter().for_each(|path| say!("{}", printable(path)));
            say!("Exported {}.", count(paths.len(), "library", "libraries"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
