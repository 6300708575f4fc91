//! `moonwake functions check`, and the checks that other commands make first.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::calls::Calls;
use super::files;
use super::library::{Libraries, Library};
use crate::scripting::{Flags, GlobalUse, Inspection, inspect_library};
use crate::tool::output::{BAD, GOOD, STRONG, count, printable, say, say_json};

/// Find faults in libraries, with no server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake functions check lua/
  moonwake functions check --json limits.lua locks.lua

Exits 0 if there is no fault, or else 1.")]
pub struct Check {
    /// .lua files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let Checked { libraries, problems } = Checked::read(&some_files(&self.paths)?)?;
        if self.json {
            let describe = |library: &Library| json!({"name": library.name, "description": library.description, "functions": library.functions, "sha1": library.hash()});
            let libraries: Vec<_> = libraries.values().map(describe).collect();
            say_json(&json!({"ok": problems.is_empty(), "problems": problems, "libraries": libraries}))?;
        } else if problems.is_empty() {
            let functions =
                count(libraries.values().map(|library| library.functions.len()).sum(), "function", "functions");
            say!("{GOOD}ok{GOOD:#}: {}, {functions}", count(libraries.len(), "library", "libraries"));
        } else {
            problems.iter().for_each(|problem| say!("{problem}"));
            say!("{BAD}{}{BAD:#}", count(problems.len(), "problem", "problems"));
        }
        Ok(ExitCode::from(u8::from(!problems.is_empty())))
    }
}

fn some_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let files = files::find(paths)?;
    ensure!(!files.is_empty(), "there are no .lua files in {}", paths[0].display());
    Ok(files)
}

/// The libraries at `paths`, if there are some and they have no fault.
pub fn read_checked(paths: &[PathBuf]) -> Result<Libraries> {
    Checked::read(&some_files(paths)?)?.unless(|_| true)
}

#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub line: u32,
    pub message: String,
    /// Whether a server would refuse the library. Other faults wait for a call to reach them.
    pub stops_loading: bool,
    /// Unless its first line cannot be read.
    pub library: Option<String>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{STRONG}{}:{}:{STRONG:#} {}", printable(&self.file), self.line, printable(&self.message))
    }
}

#[derive(Default)]
pub struct Checked {
    pub libraries: Libraries,
    pub problems: Vec<Problem>,
}

/// Where each name was first seen, as `file:line`.
type Places = HashMap<String, String>;

impl Checked {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let (mut checked, mut places) = (Self::default(), Places::new());
        for file in files {
            checked.add(file, files::read(file)?, &mut places);
        }
        Ok(checked)
    }

    pub fn source(file: &Path, code: Vec<u8>) -> Self {
        let mut checked = Self::default();
        checked.add(file, code, &mut Places::new());
        checked
    }

    /// The libraries, unless some problems are `serious`. Those are printed.
    pub fn unless(mut self, serious: impl Fn(&Problem) -> bool) -> Result<Libraries> {
        self.problems.retain(serious);
        self.problems.iter().for_each(|problem| anstream::eprintln!("{problem}"));
        match self.problems.len() {
            0 => Ok(self.libraries),
            found => bail!("fix {} first", count(found, "problem", "problems")),
        }
    }

    fn add(&mut self, path: &Path, code: Vec<u8>, places: &mut Places) {
        let (file, mut inspection) = (path.display().to_string(), inspect_library(&code));
        inspection.functions.sort_by_key(|function| function.line);
        let mut refusals: Vec<_> =
            inspection.refusal.iter().map(|(line, error)| (*line, explain(&error.to_string()))).collect();
        let mut faults = latent_faults(&code, &inspection);
        // Loading fails at the first such global, and one message for a line is enough.
        faults.retain(|(line, _)| refusals.iter().all(|(refused, _)| refused != line));

        let names = inspection.functions.iter().map(|function| function.name.clone()).collect();
        let library = Library::new(code, names).ok();
        let name = library.as_ref().map(|library| library.name.clone());
        if let Some(library) = library {
            // Servers tell libraries apart by case, but not functions.
            let functions =
                inspection.functions.iter().map(|f| (format!("function {}", f.name), f.name.to_lowercase(), f.line));
            let own = format!("library {}", library.name);
            for (what, key, line) in [(own.clone(), own, 1)].into_iter().chain(functions) {
                if let Some(place) = places.get(&key) {
                    refusals.push((line, format!("{what} is already defined at {place}")));
                }
                places.entry(key).or_insert_with(|| format!("{file}:{line}"));
            }
            self.libraries.entry(library.name.clone()).or_insert(library);
        }

        let first = self.problems.len();
        for (found, stops_loading) in [(refusals, true), (faults, false)] {
            let problem =
                |(line, message)| Problem { file: file.clone(), line, message, stops_loading, library: name.clone() };
            self.problems.extend(found.into_iter().map(problem));
        }
        self.problems[first..].sort_by_key(|problem| problem.line);
    }
}

/// A server's refusal, without the parts that repeat the file and the line.
fn explain(refusal: &str) -> String {
    let after_line = refusal.rsplit_once("user_function:").and_then(|(_, rest)| rest.split_once(": "));
    let cause = after_line.map_or(refusal.rsplit("ERR ").next().unwrap_or(refusal), |(_, cause)| cause);
    match cause {
        _ if refusal.contains("Error compiling") => format!("syntax error: {cause}"),
        "Missing library metadata" | "Invalid library metadata" | "Library name was not given" => {
            format!("{cause}: the first line must be #!lua name=NAME")
        }
        _ if cause.contains("unknown flag") => {
            format!("{cause}: the flags are {}", Flags::all().names().collect::<Vec<_>>().join(", "))
        }
        _ => cause.to_owned(),
    }
}

/// What loads, but fails when a call reaches it.
fn latent_faults(code: &[u8], inspection: &Inspection) -> Vec<(u32, String)> {
    let globals = inspection.bad_globals.iter().map(|GlobalUse { name, line, assigned, .. }| {
        let message = match name.as_str() {
            _ if *assigned => format!("assignment to the global '{name}': declare it with local"),
            "KEYS" | "ARGV" => {
                format!("undefined global '{name}': a function gets its keys and arguments as parameters")
            }
            _ => format!("undefined global '{name}'"),
        };
        (*line, message)
    });
    let writes = Calls::in_source(code).forbidden_writes(&inspection.functions);
    let writes = writes.into_iter().map(|(function, line, command)| {
        (line, format!("{command} is a write command, but function {function} is flagged no-writes"))
    });
    let mut faults: Vec<_> = globals.chain(writes).collect();
    faults.sort();
    faults.dedup();
    faults
}
