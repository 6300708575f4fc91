//! `moonwake migrate check`. It sends only commands that read.

mod access;
mod cluster;
mod report;
mod settings;
mod survey;
mod usage;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::report::CheckReport;
use self::survey::SourceSurvey;
use super::pairing::is_stock_cluster;
use super::stream;
use crate::acl::Users;
use crate::config::{Config, line_of, quote};
use crate::tool::connection::{Target, TlsFiles};
use crate::tool::output::{STRONG, count, say, say_json};
use crate::tool::shards::is_coordinated;
use crate::tool::topology::{Topology, primary_of};

/// List what would break in a move from Redis or Valkey, and print the config to start with
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake migrate check redis://old:6379 --save moonwake.conf
  moonwake migrate check redis://old:6379 redis://new:6379

It changes nothing on either server. Exits 0 if it finds no problem, 1 if it does, and 2 on trouble.")]
pub struct MigrateCheck {
    /// The primary that you have
    source: String,
    /// The moonwake server that is to replace it
    target: Option<String>,
    /// Write the config to this new file, with SOURCE's password as masterauth
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

/// How to start the new servers.
struct StartPlan {
    /// The lines of a config file, less `masterauth`.
    config: Vec<String>,
    /// For a cluster, the further arguments of each shard's first server.
    shards: Vec<String>,
}

impl MigrateCheck {
    pub fn run(self) -> Result<ExitCode> {
        let (source, report) = (Target::parse(&self.source, &self.tls)?, &mut CheckReport::default());
        let target = self.target.as_ref().map(|url| Target::parse(url, &self.tls)).transpose()?;
        let mut server = source.connect()?;
        let StartPlan { config, shards } = match is_stock_cluster(&server.info("default")?) {
            true => cluster::check(&mut server, target.as_ref(), report)?,
            false => {
                let (mut config, (host, port)) =
                    (check_pair(&source, target.as_ref(), report)?, source.host_and_port());
                config.push(format!("{} {port}", line_of("replicaof", [host.as_bytes()].into_iter())));
                StartPlan { config, shards: Vec::new() }
            }
        };
        if let Some(path) = &self.save {
            save(path, &config, &source).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let reminder = source.has_password().then(|| "# masterauth PASSWORD: --save fills it in".to_owned());
        let config = Vec::from_iter(config.into_iter().chain(reminder));
        if self.json {
            let mut all = serde_json::to_value(&*report)?;
            (all["ok"], all["config"], all["shards"]) = (json!(report.is_ok()), json!(config), json!(shards));
            say_json(&all)?;
        } else {
            report.print();
            say!("{STRONG}Config and users to start with{STRONG:#}\n{}\n", config.join("\n"));
            if !shards.is_empty() {
                say!(
                    "{STRONG}Further arguments for each shard, besides --coordinator{STRONG:#}\n{}\n",
                    shards.join("\n")
                );
            }
            report.sum_up();
        }
        Ok(ExitCode::from(u8::from(!report.is_ok())))
    }
}

/// Gives the lines of a config file, less `masterauth` and `replicaof`.
fn check_pair(source: &Target, target: Option<&Target>, report: &mut CheckReport) -> Result<Vec<String>> {
    let mut source = SourceSurvey::of(source, report)?;
    if let Some(primary) = primary_of(source.target(), &source.info) {
        report.problem("replication", format!("{} is a replica: check its primary, {primary}", source.target()));
    }
    usage::check_commands(&source.server, report)?;
    let removed = usage::check_renames(&mut source.server, report);
    usage::check_modules(&mut source.server, report);
    usage::check_libraries(&mut source.server, report);
    let types = usage::check_types(&mut source.server, &source.info, report);
    report.unless_refused("keys", types);
    let (config, users) = (settings::carry_over(&source, report), access::users_of(&source, report));
    let known_users = source.users.is_some().then_some(&users);

    let target = target.map(|target| SourceSurvey::of(target, report)).transpose()?;
    let target_users = target.as_ref().filter(|it| it.users.is_some()).map(|it| access::users_of(it, report));
    match &target {
        Some(target) => {
            ensure!(target.is_moonwake(), "{} is not a moonwake server: the source comes first", target.target());
            settings::compare(&config, &source, target, report);
            if let Some((ours, theirs)) = known_users.zip(target_users.as_ref()) {
                access::compare(ours, theirs, report);
            }
            check_link(&source, target, known_users, report);
        }
        None => {
            let (name, password) = source.target().credentials();
            let login = [name, password].map(|text| text.map(str::as_bytes));
            if known_users.is_some_and(|users| !access::may_replicate(users, login[0], login[1])) {
                report
                    .problem("masterauth", "the user in the source's URL needs +psync +replconf +ping to be followed");
            }
        }
    }
    if !is_stock_cluster(&source.info) && !target.as_ref().is_some_and(|it| is_coordinated(&it.info)) {
        check_followers(&source, if target.is_some() { target_users.as_ref() } else { known_users }, report)?;
    }
    Ok(config_lines(source.target(), &config, &removed, &users))
}

fn check_link(source: &SourceSurvey, target: &SourceSurvey, source_users: Option<&Users>, report: &mut CheckReport) {
    let (info, address) = (&target.info, target.target());
    if !stream::is_shared(&source.info, info) {
        access::check_login(target, source_users, "to follow the source", report);
        let keys: u64 = info.databases().map(|(_, keys)| keys).sum();
        match (primary_of(address, info), info.text("replica_last_error")) {
            (Some(primary), Some(error)) if info.text("master_link_status") != Some("up") => {
                report.problem("replication", format!("{address} cannot follow {primary}: {error}"));
            }
            (None, _) if keys > 0 => {
                let keys = count(keys as usize, "key", "keys");
                report.note("replication", format!("{address} has {keys}, which following the source would replace"));
            }
            _ => report.note("replication", format!("{address} is not following the source yet")),
        }
    }
    if let Some(errors @ 1..) = info.number::<usize>("replica_apply_errors") {
        let writes = count(errors, "write", "writes");
        report.problem("replication", format!("{address} could not apply {writes} of the source's: see its log"));
    }
}

/// After the switch, the source and its other replicas log in to the target.
fn check_followers(source: &SourceSurvey, target_users: Option<&Users>, report: &mut CheckReport) -> Result<()> {
    let purpose = "to follow the target after the switch";
    if target_users.is_some() || source.target().has_password() {
        access::check_login(source, target_users, purpose, report);
    }
    for member in Topology::below(source.target())?.members.iter().filter(|member| member.primary == Some(0)) {
        if let Ok(replica) = SourceSurvey::of(&member.target, &mut CheckReport::default())
            && replica.settings.is_some()
            && target_users.is_some()
        {
            access::check_login(&replica, target_users, purpose, report);
        }
    }
    Ok(())
}

fn config_lines(source: &Target, config: &Config, removed: &[&str], users: &Users) -> Vec<String> {
    let mut lines: Vec<_> = settings::changed(config).map(|setting| config.line_for(setting)).collect();
    lines.extend(removed.iter().map(|name| format!("# rename-command {name} \"\"")));
    lines.extend(users.lines().iter().map(|words| line_of("user", words.iter().map(Vec::as_slice))));
    lines.extend(source.credentials().0.map(|name| line_of("masteruser", [name.as_bytes()].into_iter())));
    lines
}

/// Only its owner can read the file.
fn save(path: &Path, config: &[String], source: &Target) -> std::io::Result<()> {
    let masterauth = source.credentials().1.map(|password| format!("masterauth {}", quote(password.as_bytes())));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    config.iter().chain(&masterauth).try_for_each(|line| writeln!(file, "{line}"))
}
