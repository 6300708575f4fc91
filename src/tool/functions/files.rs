//! Lua files on disk.

use std::collections::HashSet;
use std::io::{ErrorKind, Write};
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
    walk(paths).collect()
}

/// As [`find`], but it goes on past what it cannot look at.
pub fn walk(paths: &[PathBuf]) -> impl Iterator<Item = Result<PathBuf>> {
    let mut seen = HashSet::new();
    let is_new = move |found: &Result<PathBuf>| {
        found.iter().all(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())))
    };
    let entries = paths.iter().flat_map(|path| {
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()))
    });
    entries.filter_map(|entry| wanted(entry).transpose()).filter(is_new)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn wanted(entry: Result<walkdir::DirEntry, walkdir::Error>) -> Result<Option<PathBuf>> {
    let short = |path: &Path| path.strip_prefix(".").unwrap_or(path).to_path_buf();
    let error = match entry {
        Ok(entry) if entry.file_type().is_dir() => return Ok(None),
        Ok(entry) => return Ok((entry.depth() == 0 || is_lua(entry.path())).then(|| short(entry.path()))),
        Err(error) => error,
    };
    match (error.path(), error.io_error()) {
        (Some(path), Some(cause)) if error.depth() == 0 => Err(explain(path, cause)),
        // A link back to a folder that is being read has nothing new.
        (_, None) => Ok(None),
        // Links are followed before hidden names are left out.
        (Some(path), _) if is_hidden(path) => Ok(None),
        // Reading it gives the reason, and a watch sees it come and go.
        (Some(path), _) if !path.exists() && path.is_symlink() => Ok(is_lua(path).then(|| short(path))),
        _ => Err(anyhow!("{error}")),
    }
}

fn explain(path: &Path, error: &std::io::Error) -> anyhow::Error {
    // A URL in the wrong place ends up here.
    let name = without_credentials(&path.to_string_lossy()).to_string();
    match path.read_link() {
        Ok(target) if error.kind() == ErrorKind::NotFound => {
            anyhow!("{name} is a link to {}, which does not exist", target.display())
        }
        _ => anyhow!("{name}: {error}"),
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| explain(path, &error))?;
    ensure!(
        !matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
        "{} is UTF-16: save it as UTF-8",
        path.display()
    );
    Ok(tidy(&bytes))
}

/// Drops a byte-order mark, and makes LF of whatever Lua takes for one line break. The code means the same.
pub fn tidy(code: &[u8]) -> Vec<u8> {
    let mut rest = crate::text::without_byte_order_mark(code);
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
