//! Where the libraries are, when only specs are named.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use crate::tool::functions::files::{self, FileKind};

/// None if the paths hold a library. Otherwise the folder of each, or else the one above its folder of specs.
pub fn library_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if has_library(paths)? {
        return Ok(Vec::new());
    }
    let mut folders = Vec::new();
    for path in paths {
        let beside = if path.is_dir() { path.clone() } else { above(path) };
        if has_library(std::slice::from_ref(&beside))? {
            folders.push(beside);
        } else if let Some(depth) = depth_in_specs(&beside)? {
            folders.push((0..=depth).fold(beside, |folder, _| above(&folder)));
        }
    }
    Ok(folders)
}

fn has_library(paths: &[PathBuf]) -> Result<bool> {
    let is_library =
        |file: &PathBuf| files::read(file).is_ok_and(|source| FileKind::of(file, &source) == FileKind::Library);
    Ok(files::find(paths)?.iter().any(is_library))
}

/// How far `folder` lies below the nearest folder of specs.
fn depth_in_specs(folder: &Path) -> Result<Option<usize>> {
    let here = std::env::current_dir()?;
    let mut full = here.clone();
    for part in folder.components() {
        if part == Component::ParentDir { _ = full.pop() } else { full.push(part) }
    }
    Ok(full.ancestors().position(|ancestor| match ancestor.file_name().and_then(|name| name.to_str()) {
        Some("spec" | "specs") => true,
        // Further out, it is as likely to be where someone keeps whole projects.
        Some("test" | "tests") => ancestor == full || ancestor.parent().is_some_and(|it| it.starts_with(&here)),
        _ => false,
    }))
}

/// It stays relative, so that messages stay short.
fn above(path: &Path) -> PathBuf {
    match (path.file_name(), files::folder_of(path)) {
        (None, _) => path.strip_prefix(".").unwrap_or(path).join(".."),
        (_, folder) if folder.as_os_str().is_empty() => ".".into(),
        (_, folder) => folder.into(),
    }
}
