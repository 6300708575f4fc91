//! Lua files on disk.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use walkdir::WalkDir;

use super::library::{Libraries, Library};
use crate::tool::connection::without_credentials;

/// The files named, and the `.lua` files at any depth in the folders named, hidden ones aside. Each comes once.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        // A URL in the wrong place ends up here.
        path.metadata().map_err(|error| anyhow!("{}: {error}", without_credentials(&path.to_string_lossy())))?;
        let visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
            let entry = entry.map_err(|error| anyhow!("{error}"))?;
            let is_lua = entry.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("lua"));
            let wanted = !entry.file_type().is_dir() && (is_lua || entry.depth() == 0);
            if wanted && seen.insert(entry.path().canonicalize().unwrap_or_else(|_| entry.path().into())) {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(tidy(&std::fs::read(path).with_context(|| path.display().to_string())?))
}

/// Drops a byte-order mark, and makes LF of whatever Lua takes for one line break. The code means the same.
pub fn tidy(code: &[u8]) -> Vec<u8> {
    let mut rest = code.strip_prefix(b"\xef\xbb\xbf").unwrap_or(code);
    let mut tidied = Vec::with_capacity(rest.len());
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'\r', b'\n', rest @ ..] | [b'\n', b'\r', rest @ ..] | [b'\r', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return tidied,
        };
        tidied.push(byte);
    }
}

pub fn path_of(library: &Library, dir: &Path) -> PathBuf {
    dir.join(&library.name).with_extension("lua")
}

/// Writes each library as `NAME.lua`, byte for byte.
pub fn write(libraries: &Libraries, dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    libraries.values().try_for_each(|library| {
        let path = path_of(library, dir);
        let written =
            std::fs::File::create(&path).and_then(|mut file| file.write_all(&library.code).and(file.sync_all()));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}
