//! Which lines of libraries and modules the tests have run.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mlua::{Function, Lua, LuaOptions, StdLib, Table};

use super::lua_error;
use crate::scripting::lexer;
use crate::tool::functions::Project;

#[derive(Default)]
pub struct Coverage {
    /// How often each line of code has run, by the file's real path.
    files: BTreeMap<PathBuf, BTreeMap<u32, u64>>,
    real_paths: HashMap<PathBuf, PathBuf>,
}

/// The lines that do something. A lone `end` has instructions too, which may be out of any test's reach.
fn code_lines(lua: &Lua, source: &[u8]) -> mlua::Result<Vec<u32>> {
    let source = [if source.starts_with(b"#!") { &b"--"[..] } else { b"" }, source].concat();
    let util: Table = lua.named_registry_value::<Table>("_PRELOAD")?.get::<Function>("jit.util")?.call(())?;
    let mut lines: Vec<u32> =
        lua.load(include_str!("code_lines.lua")).call((util, lua.load(&source).into_function()?))?;
    let texts: Vec<_> = source.split(|byte| *byte == b'\n').collect();
    let only_closes =
        |text| lexer::tokens(text).iter().all(|it| matches!(it.text, b"end" | b"else" | b")" | b"}" | b"," | b";"));
    lines.retain(|line| texts.get(*line as usize - 1).is_some_and(|text| !only_closes(text)));
    Ok(lines)
}

impl Coverage {
    pub fn of(project: &Project) -> Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::JIT, LuaOptions::new()).map_err(lua_error)?;
        let mut coverage = Self::default();
        let modules = project.sources.values().flat_map(|sources| sources.module_files.values());
        for file in project.sources.values().map(|sources| &sources.file).chain(modules).chain(&project.spare_modules) {
            let lines = code_lines(&lua, &super::files::read(file)?).unwrap_or_default();
            coverage.files.insert(file.canonicalize()?, lines.into_iter().map(|line| (line, 0)).collect());
        }
        Ok(coverage)
    }

    pub fn add(&mut self, file: &Path, line: u32, runs: u64) {
        let real = self.real_paths.entry(file.into()).or_insert_with(|| file.canonicalize().unwrap_or_default());
        if let Some(total) = self.files.get_mut(real).and_then(|lines| lines.get_mut(&line)) {
            *total += runs;
        }
    }

    /// Each file, from the current folder if it is in that, with how often its lines have run.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &BTreeMap<u32, u64>)> {
        let here = std::env::current_dir().unwrap_or_default();
        self.files.iter().map(move |(file, lines)| (file.strip_prefix(&here).unwrap_or(file), lines))
    }

    pub fn to_lcov(&self) -> String {
        let mut text = String::new();
        for (file, lines) in self.files() {
            let counts: String = lines.iter().map(|(line, runs)| format!("DA:{line},{runs}\n")).collect();
            let (found, hit) = (lines.len(), lines.values().filter(|runs| **runs > 0).count());
            let _ = writeln!(text, "TN:\nSF:{}\n{counts}LF:{found}\nLH:{hit}\nend_of_record", file.display());
        }
        text
    }
}
