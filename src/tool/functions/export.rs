//! `moonwake functions export`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::bundle::{Parts, module_path};
use super::files;
use super::library::{Libraries, LibraryCode, fetch};
use crate::tool::connection::{Target, TlsFiles};
use crate::tool::output::{count, printable, say, say_json};

/// Write a server's libraries as NAME.lua files, with their modules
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
    tls: TlsFiles,
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

impl Export {
    pub fn run(self) -> Result<ExitCode> {
        let libraries = fetch(&mut Target::parse(&self.url, &self.tls)?.connect()?)?;
        let laid_out = lay_out(&libraries, &self.dir);
        for (path, code) in &laid_out {
            if !self.force && std::fs::read(path).is_ok_and(|old| files::comparable(&old) != files::comparable(code)) {
                bail!("{} holds other code: choose another folder, or overwrite it with --force", path.display());
            }
        }
        files::make_folder(&self.dir)?;
        laid_out.iter().try_for_each(|(path, code)| files::write(path, code))?;
        let paths: Vec<_> = laid_out.keys().map(|path| path.display().to_string()).collect();
        if self.json {
            say_json(&serde_json::json!({"files": paths}))?;
        } else {
            paths.iter().for_each(|path| say!("{}", printable(path)));
            say!("Exported {}.", count(libraries.len(), "library", "libraries"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A library whose modules clash with other files, as when two were released with different versions of one, gets a
/// folder of its own.
fn lay_out(libraries: &Libraries, dir: &Path) -> Files {
    let mut all: Vec<_> = libraries.values().map(|library| (library, Parts::of(&library.code))).collect();
    all.sort_by_key(|(_, parts)| !parts.modules.is_empty());
    let mut laid_out = Files::new();
    for (library, parts) in all {
        let choices =
            [dir.to_owned(), dir.join(format!("{}.library", library.name))].map(|dir| unpack(library, &parts, &dir));
        let fits = |files: &Option<Files>| {
            files.as_ref().is_some_and(|files| {
                files.iter().all(|(path, code)| laid_out.get(path).is_none_or(|other| other == code))
            })
        };
        // Failing both, the bundle itself is a library like any other.
        let whole =
            || [(dir.join(format!("{}.library", library.name)).join(library.file_name()), library.code.clone())].into();
        laid_out.extend(choices.into_iter().find(fits).flatten().unwrap_or_else(whole));
    }
    laid_out
}

/// None if two of its files would share a path.
fn unpack(library: &LibraryCode, parts: &Parts, dir: &Path) -> Option<Files> {
    let own = if parts.modules.is_empty() { &library.code } else { &parts.library };
    let mut files = Files::from([(dir.join(library.file_name()), own.clone())]);
    for (name, code) in &parts.modules {
        if files.insert(dir.join(module_path(name)?), code.clone()).is_some_and(|other| other != *code) {
            return None;
        }
    }
    Some(files)
}
