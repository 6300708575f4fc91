//! `moonwake functions diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::files;
use super::library::{Libraries, LibraryCode, fetch};
use super::plan::{Difference, coloured, differences};
use super::project::Project;
use crate::tool::connection::{Target, TlsFiles};
use crate::tool::output::{BAD, GOOD, NOTICE, STRONG, printable, say, say_json};
use crate::tool::shards::shards_around;
use crate::tool::topology::Topology;

/// Compare a folder or a server with others, and with their replicas
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake functions diff lua/ redis://eu redis://us
  moonwake functions diff redis://staging redis://production

Exits 0 if all are the same, 1 on drift, and 2 on trouble. Line ends alone are not drift.")]
pub struct Diff {
    /// The reference: a folder, a .lua file or a URL
    #[arg(value_name = "A")]
    reference: String,
    /// What to compare with it
    #[arg(required = true, value_name = "B")]
    others: Vec<String>,
    /// Leave out the servers' replicas, as when they cannot be reached from here
    #[arg(long)]
    no_replicas: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

/// A place that holds libraries, by its name.
type Side = (String, Result<Libraries>);

#[derive(Serialize)]
struct Comparison {
    name: String,
    same: bool,
    error: Option<String>,
    drift: Vec<Drift>,
}

#[derive(Serialize)]
struct Drift {
    library: String,
    /// `missing`, `extra` or `changed`.
    kind: &'static str,
    expected: Option<Version>,
    found: Option<Version>,
    diff: Option<String>,
}

#[derive(Serialize)]
struct Version {
    sha1: String,
    description: Option<String>,
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        let mut sides = self.open(&self.reference)?;
        let (reference_name, reference) = sides.remove(0);
        let reference = reference?;
        for other in &self.others {
            let name = crate::tool::connection::without_credentials(other);
            sides.extend(self.open(other).unwrap_or_else(|error| vec![(name, Err(error))]));
        }
        // A replica may be named, and also found through its primary.
        let mut seen = std::collections::HashSet::new();
        sides.retain(|(name, _)| seen.insert(name.clone()));

        let compare = |(name, libraries): Side| {
            let found = libraries.iter().flat_map(|libraries| differences(&reference, libraries));
            let drift: Vec<_> = found.map(|difference| Drift::new(&difference, &reference_name, &name)).collect();
            let error = libraries.err().map(|error| format!("{error:#}"));
            Comparison { name, same: drift.is_empty() && error.is_none(), error, drift }
        };
        let comparisons: Vec<_> = sides.into_iter().map(compare).collect();
        let same = comparisons.iter().all(|comparison| comparison.same);
        if self.json {
            say_json(&serde_json::json!({"same": same, "reference": reference_name, "compared": comparisons}))?;
        } else {
            comparisons.iter().for_each(|comparison| comparison.show(&reference_name));
        }
        let errors: Vec<_> = comparisons.into_iter().filter_map(|comparison| comparison.error).collect();
        if errors.is_empty() { Ok(ExitCode::from(u8::from(!same))) } else { Err(anyhow!(errors.join("; "))) }
    }

    /// The place itself, then its replicas and the rest of its cluster.
    fn open(&self, place: &str) -> Result<Vec<Side>> {
        if !place.contains("://") {
            let project = Project::read(&files::find(&[PathBuf::from(place)])?)?;
            return Ok(vec![(place.to_owned(), project.unless(|problem| problem.stops_loading))]);
        }
        let target = Target::parse(place, &self.tls)?;
        let libraries = |target: &Target| fetch(&mut target.connect()?);
        let mut sides = vec![(target.to_string(), Ok(libraries(&target)?))];
        if self.no_replicas {
            // A user who may only list libraries can still compare one server.
            for shard in shards_around(&mut target.connect()?).unwrap_or_default() {
                let name = shard.primary.as_ref().map_or(shard.name.clone(), Target::to_string);
                sides.extend((name != sides[0].0).then(|| (name, shard.primary().and_then(libraries))));
            }
            return Ok(sides);
        }
        for member in Topology::sharing_with(&target)?.members.into_iter().skip(1) {
            let advice = if member.primary.is_some() { " (--no-replicas skips it)" } else { "" };
            let found = member.info.and_then(|_| libraries(&member.target));
            sides.push((member.target.to_string(), found.map_err(|error| anyhow!("{error:#}{advice}"))));
        }
        Ok(sides)
    }
}

impl Drift {
    fn new(difference: &Difference, reference: &str, other: &str) -> Self {
        let &Difference { name, old, new } = difference;
        let version =
            |library: &LibraryCode| Version { sha1: library.hash(), description: library.description.clone() };
        let diff = old.and(new).map(|_| difference.patch(reference, other));
        let kind = match (old, new) {
            (None, _) => "extra",
            (_, None) => "missing",
            _ => "changed",
        };
        Self { library: name.to_owned(), kind, expected: old.map(version), found: new.map(version), diff }
    }

    fn show(&self) {
        let versions: Vec<_> = self.expected.iter().chain(&self.found).collect();
        let hashes: Vec<_> = versions.iter().map(|version| &version.sha1[..12]).collect();
        say!("  {NOTICE}{:<7}{NOTICE:#} {} (sha1 {})", self.kind, self.library, hashes.join(" -> "));
        if versions.iter().any(|version| version.description.is_some()) {
            let quoted =
                |version: &&Version| version.description.as_ref().map_or("none".into(), |text| format!("{text:?}"));
            let mut descriptions: Vec<_> = versions.iter().map(quoted).collect();
            descriptions.dedup();
            say!("          description: {}", descriptions.join(" -> "));
        }
        self.diff.iter().flat_map(|diff| coloured(diff)).for_each(|line| say!("{line}"));
    }
}

impl Comparison {
    fn show(&self, reference: &str) {
        let (verdict, style) = match (self.same, &self.error) {
            (true, _) => ("same as", GOOD),
            (false, None) => ("differs from", BAD),
            (false, Some(_)) => return,
        };
        say!("{STRONG}{}{STRONG:#}: {style}{verdict}{style:#} {}", printable(&self.name), printable(reference));
        self.drift.iter().for_each(Drift::show);
    }
}
