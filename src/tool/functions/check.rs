//! `moonwake functions check`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::library::LibraryCode;
use super::project::{Project, distinct};
use crate::tool::output::{BAD, GOOD, count, say, say_json};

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
        let project = Project::at(&self.paths)?;
        let (libraries, others) = (&project.libraries, project.other_problems()?);
        let problems = distinct(project.problems.iter().chain(&others));
        let notes = distinct(&project.notes);
        if !self.json {
            notes.iter().for_each(|note| say!("{note}"));
        }
        if self.json {
            let describe = |library: &LibraryCode| {
                let modules: Vec<_> = project.sources[&library.name].parts.modules.keys().collect();
                let LibraryCode { name, description, functions, .. } = library;
                json!({"name": name, "description": description, "functions": functions, "modules": modules, "sha1": library.hash()})
            };
            let libraries: Vec<_> = libraries.values().map(describe).collect();
            say_json(
                &json!({"ok": problems.is_empty(), "problems": problems, "notes": notes, "libraries": libraries}),
            )?;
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
