//! Keeping a development server's libraries as they are in the files.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::files;
use super::library::{Libraries, ReleaseScope, fetch};
use super::plan::changes;
use super::project::Project;
use super::swap::{LibrarySwap, swap};
use super::watch::FileWatch;
use crate::tool::connection::Target;
use crate::tool::output::{BAD, GOOD, printable, say};
use crate::tool::topology::count_replicas;

const REPLICA_MILLIS: u64 = 2000;

pub struct Reloader {
    paths: Vec<PathBuf>,
    watch: FileWatch,
    /// What the files held when they last had no fault.
    pub libraries: Libraries,
}

impl Reloader {
    /// Reads nothing yet.
    pub fn new(paths: &[PathBuf]) -> Self {
        Self { paths: paths.into(), watch: FileWatch::new(paths), libraries: Libraries::new() }
    }

    /// Fails if the files have faults, after printing them.
    pub fn read(&mut self) -> Result<Libraries> {
        let project = Project::read(&files::find(&self.paths)?)?;
        self.watch.include(project.required.clone());
        project.unless(|_| true)
    }

    /// Gives the server these libraries in place of those that it was given before. Its others stay.
    pub fn load(&mut self, libraries: Libraries, target: &Target) -> Result<Vec<String>> {
        let scope = ReleaseScope(self.libraries.keys().chain(libraries.keys()).cloned().collect());
        if scope.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut server = target.connect()?;
        let live = scope.select(&fetch(&mut server)?);
        ensure!(
            swap(&mut server, &scope, &live, &libraries)? == LibrarySwap::Done,
            "something else is loading libraries"
        );
        self.libraries = libraries;
        // A replica that has been stopped on purpose is no reason to fail.
        let replicas = count_replicas(&mut server)?;
        server.ask::<usize>(redis::cmd("WAIT").arg(replicas).arg(REPLICA_MILLIS))?;
        Ok(changes(&live, &self.libraries).iter().map(ToString::to_string).collect())
    }

    pub fn reload_if_saved(&mut self, primary: impl FnOnce() -> Result<Target>) {
        if !self.watch.has_changed() {
            return;
        }
        match self.read().and_then(|libraries| self.load(libraries, &primary()?)) {
            Ok(changes) if changes.is_empty() => say!("No library has changed."),
            Ok(changes) => say!("{GOOD}Reloaded{GOOD:#}\n  {}", changes.join("\n  ")),
            Err(error) => say!("{BAD}Not reloaded{BAD:#}, so the old code stays: {}", printable(&format!("{error:#}"))),
        }
    }
}
