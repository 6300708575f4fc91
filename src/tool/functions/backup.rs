//! Keeping the libraries that a deploy replaces.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::files;
use super::library::Libraries;

/// Writes a server's libraries to a new folder in `root`, or in the user's state folder.
pub fn save(libraries: &Libraries, server: &str, root: Option<&Path>) -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let root = root.map(PathBuf::from).or_else(|| Some(state?.join("moonwake"))).context("give a --backup-dir")?;
    let server = server.replace(|letter: char| !letter.is_alphanumeric() && letter != '.', "-");
    let prefix = format!("{server}-{}-", SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let made = std::fs::create_dir_all(&root).and_then(|()| tempfile::Builder::new().prefix(&prefix).tempdir_in(&root));
    let dir = made
        .with_context(|| format!("cannot save the old libraries in {}: give a --backup-dir", root.display()))?
        .keep();
    libraries.values().try_for_each(|library| files::write(&dir.join(library.file_name()), &library.code))?;
    Ok(dir)
}
