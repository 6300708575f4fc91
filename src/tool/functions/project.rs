//! A set of Lua files, read and checked: its libraries, its specs, and their problems.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::bundle::module_path;
use super::calls::Calls;
use super::faults::{self, Fault, explain_refusal};
use super::files::{self, FileKind};
use super::library::{Libraries, LibraryCode};
use super::modules::{BundleFault, Sources};
use crate::scripting::{Extension, inspect_globals, inspect_library};
use crate::tool::output::{STRONG, count, printable};

#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub line: u32,
    pub message: String,
    /// Whether a server would refuse the library. Other faults wait for a call to reach them.
    pub stops_loading: bool,
    /// Unless its first line cannot be read.
    pub library: Option<String>,
    /// See [`Fault::unknown_command`].
    #[serde(skip)]
    pub unknown_command: Option<String>,
}

impl Problem {
    fn new(file: &Path, line: u32, message: String, stops_loading: bool) -> Self {
        Self { file: file.display().to_string(), line, message, stops_loading, library: None, unknown_command: None }
    }

    fn latent(file: &Path, line: u32, Fault { message, unknown_command, .. }: Fault) -> Self {
        Self { unknown_command, ..Self::new(file, line, message, false) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{STRONG}{}:{}:{STRONG:#} {}", printable(&self.file), self.line, printable(&self.message))
    }
}

/// A module's problems are found once for each library that requires it.
pub fn distinct<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Vec<&'a Problem> {
    let mut seen = HashSet::new();
    problems.into_iter().filter(|problem| seen.insert((&problem.file, problem.line, &problem.message))).collect()
}

/// Prints the problems and fails, if there are any.
pub fn refuse<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Result<()> {
    let problems = distinct(problems);
    problems.iter().for_each(|problem| anstream::eprintln!("{problem}"));
    match problems.len() {
        0 => Ok(()),
        found => bail!("fix {} first", count(found, "problem", "problems")),
    }
}

#[derive(Default)]
pub struct Project {
    pub libraries: Libraries,
    /// By the library's name.
    pub sources: BTreeMap<String, Sources>,
    pub problems: Vec<Problem>,
    /// What works on moonwake, but nowhere else.
    pub notes: Vec<Problem>,
    pub specs: Vec<PathBuf>,
    /// The modules that no library requires.
    pub spare_modules: Vec<PathBuf>,
    /// Every module that a library requires, found or not.
    pub required: Vec<PathBuf>,
    /// Where each name was first seen, as `file:line`.
    places: HashMap<String, String>,
}

impl Project {
    /// There must be some Lua at `paths`.
    pub fn at(paths: &[PathBuf]) -> Result<Self> {
        let files = files::find(paths)?;
        ensure!(!files.is_empty(), "there are no .lua files in {}", paths[0].display());
        Self::read(&files)
    }

    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let (mut project, mut modules) = (Self::default(), Vec::new());
        for file in files {
            let source = files::read(file)?;
            match FileKind::of(file, &source) {
                FileKind::Library => project.add(Sources::gather(file, source)),
                FileKind::Spec => project.specs.push(file.clone()),
                FileKind::Module => modules.push((file, source)),
            }
        }
        let required: HashSet<_> = project.required.iter().flat_map(|path| path.canonicalize()).collect();
        modules.retain(|(file, _)| !file.canonicalize().is_ok_and(|path| required.contains(&path)));
        for (file, source) in modules {
            // A library whose first line is wrong must not be left out of a release in silence.
            match source.trim_ascii_start().starts_with(b"#!")
                || Calls::in_source(&source).mentions("register_function")
            {
                true => project.add(Sources::gather(file, source)),
                false => project.spare_modules.push(file.clone()),
            }
        }
        Ok(project)
    }

    /// One library that is not on disk, and so has no modules.
    pub fn of_source(file: &Path, code: Vec<u8>) -> Self {
        let mut project = Self::default();
        project.add((Sources::alone(file, code), Vec::new()));
        project
    }

    /// The libraries, unless some problems are `serious`. Those are printed.
    pub fn unless(self, serious: impl Fn(&Problem) -> bool) -> Result<Libraries> {
        refuse(self.problems.iter().filter(|problem| serious(problem))).map(|()| self.libraries)
    }

    /// The problems of the files that no server gets.
    pub fn other_problems(&self) -> Result<Vec<Problem>> {
        let (mut problems, for_specs) = (Vec::new(), self.specs_and_helpers()?);
        for file in self.specs.iter().chain(&self.spare_modules) {
            let source = files::read(file)?;
            match inspect_globals(&source) {
                Err((line, error)) => problems.push(Problem::new(file, line, explain_refusal(&error), false)),
                // These may use what only a spec has.
                Ok(_) if for_specs.contains(file) => {}
                Ok(_) => {
                    problems.extend(faults::find(&source, &[]).into_iter().map(|it| Problem::latent(file, it.line, it)))
                }
            }
        }
        Ok(problems)
    }

    /// The specs, and the spare modules that they require, however indirectly.
    fn specs_and_helpers(&self) -> Result<HashSet<&PathBuf>> {
        let (mut found, mut unread): (HashSet<_>, Vec<_>) = (self.specs.iter().collect(), self.specs.iter().collect());
        while let Some(file) = unread.pop() {
            let source = files::read(file)?;
            for path in Calls::in_source(&source).requires().filter_map(|(_, name)| module_path(&name?)) {
                let named = self.spare_modules.iter().filter(|module| module.with_extension("lua").ends_with(&path));
                unread.extend(named.filter(|module| found.insert(module)));
            }
        }
        Ok(found)
    }

    fn add(&mut self, (mut sources, obstacles): (Sources, Vec<BundleFault>)) {
        self.required.extend(sources.module_files.values().cloned());
        if !obstacles.is_empty() {
            // As it stands it may still load, if it requires only inside functions.
            sources.parts.modules.clear();
        }
        let code = sources.parts.join();
        let mut inspection = inspect_library(&code);
        inspection.functions.sort_by_key(|function| function.line);
        let place = |line| sources.place(line).unwrap_or((&sources.file, 1));
        let refused = |line, message| Problem::new(place(line).0, place(line).1, message, true);

        let is_refused = inspection.refusal.is_some();
        let blocked = |BundleFault { file, line, message }| Problem::new(&file, line, message, is_refused);
        let mut problems: Vec<_> = obstacles.into_iter().map(blocked).collect();
        if problems.is_empty() {
            problems.extend(inspection.refusal.iter().map(|(line, error)| refused(*line, explain_refusal(error))));
        }
        // Loading fails at the first bad global, and one message for a line is enough.
        let mut faults = faults::find(&code, &inspection.functions);
        faults.retain(|fault| inspection.refusal.iter().all(|(line, _)| *line != fault.line));
        problems
            .extend(faults.into_iter().map(|fault| Problem::latent(place(fault.line).0, place(fault.line).1, fault)));

        let note = Extension::first_in(&code).map(|Extension { line, what }| {
            let message = format!("note: Redis and Valkey cannot load this library, as it uses {what}");
            Problem::new(place(line).0, place(line).1, message, false)
        });

        let names = inspection.functions.iter().map(|function| function.name.clone()).collect();
        let library = LibraryCode::new(code, names).ok();
        if let Some(library) = &library {
            // Servers tell libraries apart by case, but not functions.
            let functions =
                inspection.functions.iter().map(|f| (format!("function {}", f.name), f.name.to_lowercase(), f.line));
            let own = format!("library {}", library.name);
            for (what, key, line) in [(own.clone(), own, 1)].into_iter().chain(functions) {
                let here = format!("{}:{}", place(line).0.display(), place(line).1);
                match self.places.get(&key) {
                    Some(first) => problems.push(refused(line, format!("{what} is already defined at {first}"))),
                    None => drop(self.places.insert(key, here)),
                }
            }
        }

        let own_file = sources.file.display().to_string();
        problems.sort_by_key(|problem| (problem.file != own_file, problem.file.clone(), problem.line));
        let name = library.as_ref().map(|library| library.name.clone());
        self.problems.extend(problems.into_iter().map(|problem| Problem { library: name.clone(), ..problem }));
        self.notes.extend(note.map(|note| Problem { library: name, ..note }));
        if let Some(library) = library {
            self.sources.entry(library.name.clone()).or_insert(sources);
            self.libraries.entry(library.name.clone()).or_insert(library);
        }
    }
}
