//! The files of `benches/workloads`. Each is a group of cases; a case is a dataset and the rows measured on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::generator::{Generator, Pace, Until};
use super::support::Client;
use super::template::{Operations, Order};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The file's name, without its leading number.
    #[serde(skip)]
    pub name: String,
    pub title: String,
    pub pipeline: Option<u64>,
    /// Rows of other groups to measure again, by the starts of their names.
    #[serde(default)]
    borrow: Vec<String>,
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// A primary that takes the load.
    #[default]
    Primary,
    /// A replica that takes the load.
    Replica,
    /// A replica that keeps up with a primary under load.
    Following,
    /// A replica that was frozen during the load, and now applies it at full speed.
    CatchingUp,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub subject: Subject,
    /// Lua files, relative to the package's root.
    libraries: Vec<PathBuf>,
    script: String,
    pub keys: u64,
    members: u64,
    /// Commands that fill the server. One that mentions `<key>` or `<member>` is sent for each of them.
    setup: Vec<String>,
    /// A `maxmemory-policy`. With one, `maxmemory` becomes what each server uses once it is filled.
    evicts: Option<String>,
    /// By name, the commands of one operation. They must leave the dataset at about its size.
    pub rows: BTreeMap<String, Vec<String>>,
}

impl Default for Case {
    fn default() -> Self {
        let (libraries, script, setup, evicts, rows) = Default::default();
        Self { subject: Subject::Primary, libraries, script, keys: 100_000, members: 1, setup, evicts, rows }
    }
}

impl Case {
    /// Loads the libraries and the data.
    pub fn set_up(&self, port: u16) -> Result<()> {
        let mut client = Client::connect(port);
        for path in &self.libraries {
            let code = std::fs::read_to_string(root().join(path)).with_context(|| path.display().to_string())?;
            client.load(&code);
        }
        if !self.script.is_empty() {
            client.call(["SCRIPT", "LOAD", &self.script]).succeeds();
        }
        for line in &self.setup {
            let keys = if line.contains("<key>") { self.keys } else { 1 };
            let members = if line.contains("<member>") || line.contains("<each>") { self.members } else { 1 };
            let operations = Operations::new(std::slice::from_ref(line), &self.script, keys, members, Order::Sweep)?;
            // One connection, so that lists and streams are filled in order.
            let filled =
                Generator::connect(&[port], 1, operations)?.run(Pace::Pipeline(500), Until::Sent(keys * members));
            filled.with_context(|| line.clone())?;
        }
        if let Some(policy) = &self.evicts {
            let limit = client.info_int("used_memory");
            client.call(format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}")).succeeds();
        }
        Ok(())
    }

    pub fn operations(&self, row: &str) -> Result<Operations> {
        Operations::new(&self.rows[row], &self.script, self.keys, self.members, Order::Random)
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The groups, with only those rows whose `group/row` name contains one of `filters`, if there are any.
pub fn select(filters: &[String]) -> Result<Vec<Group>> {
    let all = read_all()?;
    let mut groups = all.clone();
    for group in &mut groups {
        for other in &all {
            let borrowed = other.only(|name| group.borrow.iter().any(|start| name.starts_with(start)));
            group.cases.extend(borrowed);
        }
        group.cases = group.only(|name| super::is_selected(name, filters));
    }
    groups.retain(|group| !group.cases.is_empty());
    ensure!(!groups.is_empty(), "no workload matches {filters:?}: see --list");
    Ok(groups)
}

/// The case that holds the row called `group/row`, and that row's operations.
pub fn named(name: &str) -> Result<(Case, Operations)> {
    let case = read_all()?.iter().find_map(|group| group.only(|row| row == name).pop());
    let case = case.with_context(|| format!("no row is called {name}"))?;
    let operations = case.operations(name.split_once('/').unwrap_or_default().1)?;
    Ok((case, operations))
}

impl Group {
    fn only(&self, wanted: impl Fn(&str) -> bool) -> Vec<Case> {
        let mut cases = self.cases.clone();
        cases.iter_mut().for_each(|case| case.rows.retain(|row, _| wanted(&format!("{}/{row}", self.name))));
        cases.retain(|case| !case.rows.is_empty());
        cases
    }
}

fn read_all() -> Result<Vec<Group>> {
    let entries = std::fs::read_dir(root().join("benches/workloads"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let read = |path: &PathBuf| {
        let group = toml::from_str(&std::fs::read_to_string(path)?).with_context(|| path.display().to_string())?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Group { name: stem.trim_start_matches(|c: char| !c.is_alphabetic()).to_owned(), ..group })
    };
    paths.iter().map(read).collect()
}
