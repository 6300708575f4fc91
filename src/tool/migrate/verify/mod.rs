//! `moonwake migrate verify`

mod pair;
mod probe;
mod suspects;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;

use self::pair::ServerPair;
pub use self::probe::shown;
use self::suspects::KeyVerdict;
use self::walk::Walk;
use super::pairing::{Pairing, pairings};
use crate::cluster::{SlotSet, key_slot};
use crate::tool::connection::{Target, TlsFiles};
use crate::tool::functions::fetch;
use crate::tool::output::{BAD, GOOD, NOTICE, count, printable, progress_bar, say, say_json};

/// So many keys are kept for `--json`, and remembered so as to be named only once.
const MAX_REMEMBERED: usize = 100_000;

/// Compare all keys, TTLs and libraries of two servers, while writes go on
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  moonwake migrate verify redis://old:6379 redis://new:6379

Exits 0 if no difference is found, 1 if one is, and 2 on trouble.")]
pub struct Verify {
    /// A server's URL. In a cluster, any one server stands for all
    a: String,
    /// Another's: usually its replica, or its primary
    b: String,
    /// Compare only these two servers, and not the rest of their clusters
    #[arg(long)]
    one_shard: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

#[derive(Serialize)]
struct VerifyFindings {
    keys: u64,
    libraries: usize,
    differing: usize,
    differences: Vec<serde_json::Value>,
    /// The keys that changed too fast to be compared.
    kept_changing: Vec<serde_json::Value>,
    not_checked: BTreeSet<String>,
    #[serde(skip)]
    named: HashSet<u64>,
    #[serde(skip)]
    is_quiet: bool,
    #[serde(skip)]
    progress: ProgressBar,
}

impl VerifyFindings {
    fn differs(&self, db: u32, key: &[u8]) -> bool {
        self.named.contains(&self.fingerprint(db, key, true))
    }

    fn fingerprint(&self, db: u32, key: &[u8], differs: bool) -> u64 {
        self.named.hasher().hash_one((db, key, differs))
    }

    fn add_key(&mut self, db: u32, key: &[u8], verdict: KeyVerdict) {
        if self.named.len() == MAX_REMEMBERED {
            self.named.clear();
        }
        let fingerprint = self.fingerprint(db, key, matches!(verdict, KeyVerdict::Differs(_)));
        if self.differs(db, key) || !self.named.insert(fingerprint) {
            return;
        }
        let name = crate::tool::reply::to_json(&redis::Value::BulkString(key.to_vec()));
        match verdict {
            KeyVerdict::Differs(what) => {
                self.add(format!("db{db} {}: {what}", shown(key)), json!({"db": db, "key": name, "what": what}));
            }
            KeyVerdict::KeptChanging => {
                self.tell(format!("{NOTICE}not compared{NOTICE:#} db{db} {}: it kept changing", shown(key)));
                if self.kept_changing.len() < MAX_REMEMBERED {
                    self.kept_changing.push(json!({"db": db, "key": name}));
                }
            }
        }
    }

    fn add(&mut self, line: String, record: serde_json::Value) {
        self.differing += 1;
        self.tell(format!("{BAD}differs{BAD:#} {line}"));
        if self.is_quiet && self.differences.len() < MAX_REMEMBERED {
            self.differences.push(record);
        }
    }

    fn tell(&self, line: String) {
        if !self.is_quiet {
            self.progress.suspend(|| say!("{line}"));
        }
    }

    fn sum_up(&self) {
        self.not_checked.iter().for_each(|what| say!("{NOTICE}not checked{NOTICE:#} {}", printable(what)));
        let keys = count(self.keys as usize, "key", "keys");
        let mut scope = format!("{keys} and {}", count(self.libraries, "library", "libraries"));
        if !self.kept_changing.is_empty() {
            scope += &format!(", apart from {} that kept changing", count(self.kept_changing.len(), "key", "keys"));
        }
        match self.differing {
            0 => say!("{GOOD}ok{GOOD:#}: all equal in {scope}"),
            found => say!("{BAD}{}{BAD:#} in {scope}", count(found, "difference", "differences")),
        }
    }
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        let [a, b] = [&self.a, &self.b].map(|url| Target::parse(url, &self.tls));
        let mut findings = VerifyFindings {
            keys: 0,
            libraries: 0,
            differing: 0,
            differences: Vec::new(),
            kept_changing: Vec::new(),
            not_checked: BTreeSet::new(),
            named: HashSet::new(),
            is_quiet: self.json,
            progress: progress_bar(0, "keys"),
        };
        let (a, b) = (a?, b?);
        let pairings = match self.one_shard {
            true => vec![Pairing { shard: String::new(), slots: SlotSet::ALL, source: a, target: Some(b) }],
            false => pairings(&a, &b)?,
        };
        let mut work = Vec::new();
        for Pairing { shard, slots, source, target } in pairings {
            let Some(target) = target else {
                let line = format!("{}: no server of B has the slots {slots}", printable(&shard));
                findings.add(line, json!({"slots": slots, "what": "only in A"}));
                continue;
            };
            let databases = survey(&mut ServerPair::connect([&source, &target])?, &findings.progress)?;
            work.push((source, target, slots, databases));
        }
        for (source, target, slots, databases) in work {
            let mut pair = ServerPair::connect([&source, &target])?;
            compare_libraries(&mut pair, &mut findings)?;
            for db in databases {
                for server in &mut pair.servers {
                    server.select(db).with_context(|| format!("cannot read database {db}"))?;
                }
                Walk::new(&mut pair, &mut findings, db).run(|key| slots.contains(key_slot(key)))?;
            }
        }
        findings.progress.finish_and_clear();
        if self.json {
            let mut report = serde_json::to_value(&findings)?;
            report["ok"] = json!(findings.differing == 0);
            say_json(&report)?;
        } else {
            findings.sum_up();
        }
        Ok(ExitCode::from(u8::from(findings.differing > 0)))
    }
}

/// The databases that either side uses. Their keys are added to the progress bar's length.
fn survey(pair: &mut ServerPair, progress: &ProgressBar) -> Result<BTreeSet<u32>> {
    pair.catch_up()?;
    let (mut databases, mut ids) = (BTreeSet::new(), Vec::new());
    for server in &mut pair.servers {
        let info = server.info("default")?;
        let is_syncing = info.text("master_sync_in_progress") == Some("1");
        ensure!(!is_syncing, "{} is still taking its primary's data: wait until its link is up", server.target);
        ids.push(info.text("run_id").map_or_else(|| server.target.to_string(), String::from));
        for (db, keys) in info.databases() {
            databases.insert(db);
            progress.inc_length(keys);
        }
    }
    ensure!(ids[0] != ids[1], "{} and {} are one server", pair.servers[0].target, pair.servers[1].target);
    Ok(databases)
}

fn compare_libraries(pair: &mut ServerPair, findings: &mut VerifyFindings) -> Result<()> {
    let mut lasting: Option<Vec<(String, &str)>> = None;
    // A release may be on its way.
    for _ in 0..4 {
        let [left, right] = match pair.servers.each_mut().map(fetch) {
            [Ok(left), Ok(right)] => [left, right],
            [Err(error), _] | [_, Err(error)] => {
                findings.not_checked.insert(format!("libraries: {error:#}"));
                return Ok(());
            }
        };
        findings.libraries = findings.libraries.max(left.len());
        let difference = |name: &String| match (left.get(name), right.get(name)) {
            (Some(left), Some(right)) => (left.code != right.code).then(|| (name.clone(), "code")),
            (left, _) => Some((name.clone(), if left.is_some() { "only in A" } else { "only in B" })),
        };
        let names: BTreeSet<_> = left.keys().chain(right.keys()).collect();
        let found = names.into_iter().filter_map(difference);
        let found = Vec::from_iter(found.filter(|it| lasting.as_ref().is_none_or(|earlier| earlier.contains(it))));
        if lasting.insert(found).is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
        pair.catch_up()?;
    }
    for (name, what) in lasting.unwrap_or_default() {
        // Each pair of shards may show the same.
        if !findings.named.insert(findings.fingerprint(u32::MAX, name.as_bytes(), true)) {
            continue;
        }
        findings.add(format!("library {}: {what}", printable(&name)), json!({"library": name, "what": what}));
    }
    Ok(())
}
