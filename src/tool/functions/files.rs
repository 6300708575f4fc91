//! Lua files on disk.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use crate::tool::connection::without_credentials;

#[derive(PartialEq)]
pub enum FileKind {
    Library,
    Spec,
    Module,
}

impl FileKind {
    pub fn of(path: &Path, source: &[u8]) -> Self {
        match path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase() {
            _ if source.starts_with(b"#!") => Self::Library,
            stem if stem.ends_with("_spec") => Self::Spec,
            _ => Self::Module,
        }
    }
}

pub fn is_lua(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("lua"))
}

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
            let wanted = !entry.file_type().is_dir() && (is_lua(entry.path()) || entry.depth() == 0);
            if wanted && seen.insert(entry.path().canonicalize().unwrap_or_else(|_| entry.path().into())) {
                files.push(entry.path().strip_prefix(".").unwrap_or(entry.path()).into());
            }
        }
    }
    Ok(files)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
    ensure!(
        !matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
        "{} is UTF-16: save it as UTF-8",
        path.display()
    );
    Ok(tidy(&bytes))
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

/// The code with nothing that an editor or a shell's `$(cat ...)` may have changed: it ends in one LF.
pub fn comparable(code: &[u8]) -> Vec<u8> {
    let mut code = tidy(code);
    while code.pop_if(|last| *last == b'\n').is_some() {}
    code.push(b'\n');
    code
}

/// Empty for a file in the current folder, so that paths built from it stay short.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

pub fn make_folder(dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    make_folder(folder_of(path))?;
    let written = std::fs::File::create(path).and_then(|mut file| file.write_all(content).and(file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
