//! Following a library's `require`s through its folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::bundle::{Parts, module_path};
use super::calls::Calls;
use super::files::{self, FileKind};
use crate::scripting::inspect_globals;

/// A library's files.
#[derive(Clone)]
pub struct Sources {
    pub file: PathBuf,
    pub parts: Parts,
    /// Where each module is, or was looked for.
    pub module_files: BTreeMap<String, PathBuf>,
}

/// Why a library cannot be bundled.
pub struct BundleFault {
    pub file: PathBuf,
    pub line: u32,
    pub message: String,
}

/// The file for a module, whatever the case of its `.lua`.
pub fn find_module(folder: &Path, name: &str) -> Result<PathBuf, String> {
    let relative = module_path(name).ok_or_else(|| {
        format!("'{name}' is not a module's name: write money for money.lua, or lib.money for lib/money.lua")
    })?;
    let path = folder.join(relative);
    let mut spellings = ["lua", "LUA", "Lua"].map(|extension| path.with_extension(extension)).into_iter();
    Ok(spellings.find(|path| path.exists()).unwrap_or(path))
}

pub fn read_module(path: &Path, name: &str) -> Result<Vec<u8>, String> {
    if !path.exists() && !path.is_symlink() {
        let advice = if name.ends_with(".lua") { " (leave .lua out of the name)" } else { "" };
        return Err(format!("module '{name}' not found: there is no {}{advice}", path.display()));
    }
    let source = files::read(path).map_err(|error| format!("{error:#}"))?;
    match FileKind::of(path, &source) {
        FileKind::Module => Ok(source),
        FileKind::Library => Err(format!("{} is a library, not a module: it starts with #!", path.display())),
        FileKind::Spec => Err(format!("{} is a spec, not a module", path.display())),
    }
}

impl Sources {
    pub fn alone(file: &Path, library: Vec<u8>) -> Self {
        Self { file: file.into(), parts: Parts { library, modules: BTreeMap::new() }, module_files: BTreeMap::new() }
    }

    pub fn gather(file: &Path, library: Vec<u8>) -> (Self, Vec<BundleFault>) {
        let (mut sources, mut obstacles) = (Self::alone(file, library.clone()), Vec::new());
        if memchr::memmem::find(&library, b"require").is_some() {
            sources.follow(file, &library, &mut Vec::new(), &mut obstacles);
        }
        (sources, obstacles)
    }

    /// `chain` holds the modules that led to `file`.
    fn follow(&mut self, file: &Path, source: &[u8], chain: &mut Vec<String>, obstacles: &mut Vec<BundleFault>) {
        let obstacle = |line, message| BundleFault { file: file.into(), line, message };
        // Compiled alone, a stray `end` is a fault of this file and cannot close the bundle's function.
        let globals = inspect_globals(source)
            .inspect_err(|(line, error)| obstacles.push(obstacle(*line, super::faults::explain_refusal(error))));
        // A library may have a `require` of its own.
        let is_global = |line| globals.iter().all(|globals| globals.is_read("require", line));
        for (line, name) in Calls::in_source(source).requires().filter(|(line, _)| is_global(*line)) {
            match self.open(name, chain) {
                Ok(Some((name, source))) => {
                    let path = self.module_files[&name].clone();
                    chain.push(name);
                    self.follow(&path, &source, chain, obstacles);
                    self.parts.modules.extend(chain.pop().map(|name| (name, source)));
                }
                Ok(None) => {}
                Err(message) => obstacles.push(obstacle(line, message)),
            }
        }
    }

    /// A module's name and source, unless it has been read already.
    fn open(&mut self, name: Option<String>, chain: &[String]) -> Result<Option<(String, Vec<u8>)>, String> {
        let name = name.ok_or("require takes a name in quotes, as modules are bundled before they run")?;
        if let Some(start) = chain.iter().position(|earlier| *earlier == name) {
            return Err(format!("a cycle of requires: {} -> {name}", chain[start..].join(" -> ")));
        }
        if self.parts.modules.contains_key(&name) {
            return Ok(None);
        }
        let path = find_module(files::folder_of(&self.file), &name)?;
        self.module_files.insert(name.clone(), path.clone());
        read_module(&path, &name).map(|source| Some((name, source)))
    }

    /// The file and line that a line of the bundle comes from. None for the glue.
    pub fn place(&self, line: u32) -> Option<(&Path, u32)> {
        let place = self.parts.place(line)?;
        Some((place.module.map_or(&self.file, |name| &self.module_files[name]), place.line))
    }
}
