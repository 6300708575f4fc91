//! `moonwake functions deploy`
//!
//! Every server is looked at before any is changed. Each is then changed by one swap, after its old libraries are on
//! disk. Whatever fails from there on, the servers already changed get their old libraries back, unless that would
//! erase what someone else has deployed since.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::library::{Libraries, ReleaseScope, fetch, same};
use super::plan::{PlannedChange, changes, coloured, differences};
use super::project::{Problem, Project, refuse};
use super::shadow::{ShadowOptions, ShadowReport};
use super::swap::{LibrarySwap, swap};
use super::{backup, files, other_shards};
use crate::scripting;
use crate::tool::connection::{REPLY_TIME, ServerConnection, Target, TlsFiles};
use crate::tool::output::{GOOD, NOTICE, STRONG, count, printable, say, say_json, shell_word};
use crate::tool::shards::is_sharded;
use crate::tool::topology::{Topology, count_replicas, primary_of};

/// Make each server's libraries equal to those in PATH, in one step per server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake functions deploy lua/ redis://127.0.0.1:6379 --dry-run
  moonwake functions deploy lua/ redis://127.0.0.1:6379 --only wallet
  moonwake functions deploy lua/ redis://production --shadow 30
  moonwake functions deploy lua/ redis://canary redis://eu redis://us --verify ./smoke-test.sh
  moonwake functions deploy lua/ redis://staging --verify 'moonwake call rl_peek probe'

The command of --verify finds its server in MOONWAKE_URL, MOONWAKE_HOST and MOONWAKE_PORT.")]
pub struct Deploy {
    /// A folder with all the libraries that a server should have, or one .lua file
    path: PathBuf,
    /// Primaries, in order: the first is the canary. Any one server stands for its whole cluster
    #[arg(required = true, value_name = "URL", env = "MOONWAKE_URL", hide_env_values = true)]
    urls: Vec<String>,
    /// Release only this library, and leave the server's others alone. It may be repeated
    #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
    only: Vec<String>,
    /// Show the plan and the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let functions that are not in PATH be removed
    #[arg(long)]
    allow_removal: bool,
    /// Run this shell command after each server, and roll them all back if it fails
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// How long to wait for a server's replicas before rolling back
    #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where to save replaced libraries [default: ~/.local/state/moonwake]
    #[arg(long, value_name = "DIR")]
    backup_dir: Option<PathBuf>,
    /// Accept libraries that load but have faults, such as undefined globals
    #[arg(long)]
    allow_faults: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shadow: ShadowOptions,
    #[command(flatten)]
    tls: TlsFiles,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum DeployState {
    Unchanged,
    Planned,
    Deployed,
    RolledBack,
    /// Someone else has deployed since, so it was not rolled back.
    Overtaken,
    RollbackFailed,
}

/// One server's part in a deploy.
#[derive(Serialize)]
struct ServerDeploy<'a> {
    #[serde(skip)]
    url: &'a str,
    #[serde(skip)]
    target: Target,
    #[serde(skip)]
    previous: Libraries,
    /// All that the server is to have.
    #[serde(skip)]
    next: Libraries,
    server: String,
    state: DeployState,
    changes: Vec<PlannedChange>,
    rollback_command: Option<String>,
}

impl ServerDeploy<'_> {
    fn changed(&self) -> ReleaseScope {
        ReleaseScope(self.changes.iter().map(|change| change.library.clone()).collect())
    }

    /// The functions of the libraries that it adds or updates.
    fn new_functions(&self) -> Vec<String> {
        self.changed().select(&self.next).into_values().flat_map(|library| library.functions).collect()
    }
}

/// Notes Ctrl-C or SIGTERM, so that there is time to roll back. A second signal ends the program.
fn catch_first_signal() -> Result<Arc<AtomicBool>> {
    let caught = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, caught.clone())?;
        signal_hook::flag::register(signal, caught.clone())?;
    }
    Ok(caught)
}

impl Deploy {
    pub fn run(self) -> Result<ExitCode> {
        let (mut steps, mut shadow) = (Vec::new(), None);
        let outcome = self.release(&mut steps, &mut shadow);
        if self.json {
            let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            say_json(&serde_json::json!({"ok": outcome.is_ok(), "error": error, "servers": steps, "shadow": shadow}))?;
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }

    /// Reports progress, out of the JSON's way.
    fn tell(&self, line: String) {
        if self.json { anstream::eprintln!("{line}") } else { say!("{line}") }
    }

    fn scope(&self) -> ReleaseScope {
        ReleaseScope(self.only.clone())
    }

    fn release<'a>(&'a self, steps: &mut Vec<ServerDeploy<'a>>, shadow: &mut Option<ShadowReport>) -> Result<()> {
        let files = files::find(std::slice::from_ref(&self.path))?;
        ensure!(!files.is_empty() || self.allow_removal, "there are no .lua files in {}", self.path.display());
        let (scope, Project { libraries, mut problems, sources, .. }) = (self.scope(), Project::read(&files)?);
        problems.retain(|problem| problem.library.as_ref().is_none_or(|name| scope.covers(name)));
        problems.retain(|problem| problem.stops_loading || !self.allow_faults);
        problems.retain(|problem| !self.is_known_everywhere(problem));
        refuse(&problems)?;
        ensure!(files.is_empty() || !libraries.is_empty(), "there is no library in {}", self.path.display());
        let wanted = scope.select(&libraries);
        for url in &self.urls {
            steps.push(self.plan(url, &wanted)?);
        }
        steps.iter().for_each(|step| self.show(step));
        steps.iter().try_for_each(|step| self.permit(step))?;
        if let Some(seconds) = self.shadow.seconds.filter(|_| steps.iter().any(|step| !step.changes.is_empty())) {
            self.tell(format!("Shadowing live calls for {seconds} s."));
            let changing = || steps.iter().filter(|step| !step.changes.is_empty());
            let releases: Vec<_> = changing().map(|step| (&step.target, &step.next)).collect();
            let report = shadow.insert(self.shadow.run(
                &releases,
                changing().flat_map(ServerDeploy::new_functions).collect(),
                &sources,
            )?);
            report.lines().into_iter().for_each(|line| self.tell(line));
            self.shadow.judge(report)?;
        }
        if self.dry_run {
            self.tell("Dry run: nothing was changed.".into());
            return Ok(());
        }
        let interrupted = catch_first_signal()?;
        let go_on = || if interrupted.load(Ordering::Relaxed) { Err(anyhow!("interrupted")) } else { Ok(()) };
        let outcome = steps.iter_mut().try_for_each(|step| {
            self.apply(step)?;
            go_on().and_then(|()| self.verify(step)).and_then(|()| go_on())
        });
        outcome.map_err(|error| anyhow!("{error:#}; {}", self.roll_back(steps)))
    }

    /// Whether the problem is only a command that moonwake lacks, such as a module's, and that these servers have.
    fn is_known_everywhere(&self, problem: &Problem) -> bool {
        let has = |url: &str, name: &str| -> Result<bool> {
            let mut server = Target::parse(url, &self.tls)?.connect()?;
            match server.ask::<Vec<Option<redis::Value>>>(redis::cmd("COMMAND").arg("INFO").arg(name)) {
                Ok(found) => Ok(matches!(found[..], [Some(_)])),
                Err(_) => Ok(server.info("server")?.text("moonwake_version").is_none()),
            }
        };
        problem.unknown_command.as_ref().is_some_and(|name| self.urls.iter().all(|url| has(url, name).unwrap_or(false)))
    }

    fn plan<'a>(&self, url: &'a str, wanted: &Libraries) -> Result<ServerDeploy<'a>> {
        let mut target = Target::parse(url, &self.tls)?;
        let mut server = target.connect()?;
        let info = server.info("default")?;
        if let Some(primary) = primary_of(&target, &info) {
            ensure!(is_sharded(&info), "{target} is a replica: deploy to its primary, {}", primary.public_url());
            (server, target) = (primary.connect()?, primary);
        }
        if info.text("moonwake_version").is_none() {
            let loaded = scripting::Libraries::from_sources(wanted.values().map(|library| &library.code));
            let loaded = loaded.map_err(|error| anyhow!("{error}"))?;
            if let Some((name, extension)) =
                loaded.iter().find_map(|library| Some((&library.name, library.extension()?)))
            {
                bail!("library {name} has {extension}, which only moonwake accepts: remove it to deploy to {target}");
            }
        }
        let previous = fetch(&mut server)?;
        let is_unknown = |name: &&String| !wanted.contains_key(*name) && !previous.contains_key(*name);
        if let Some(name) = self.only.iter().find(is_unknown).filter(|_| !self.allow_removal) {
            bail!("there is no library {name} in {} or on {target}", self.path.display());
        }
        let (next, server) = (self.scope().apply(&previous, wanted), target.to_string());
        let mut changes = changes(&previous, &next);
        for (change, difference) in changes.iter_mut().zip(differences(&previous, &next)).filter(|_| self.dry_run) {
            change.diff = Some(difference.patch(&server, &self.path.to_string_lossy()));
        }
        let state = if changes.is_empty() { DeployState::Unchanged } else { DeployState::Planned };
        Ok(ServerDeploy { url, server, target, previous, next, state, changes, rollback_command: None })
    }

    fn show(&self, step: &ServerDeploy) {
        let remark = if step.changes.is_empty() { " up to date, no changes" } else { "" };
        self.tell(format!("{STRONG}{}{STRONG:#}:{remark}", step.server));
        for change in &step.changes {
            self.tell(format!("  {change}"));
            change.diff.iter().flat_map(|diff| coloured(diff)).for_each(|line| self.tell(line));
        }
    }

    fn permit(&self, step: &ServerDeploy) -> Result<()> {
        let removed: Vec<_> = step.changes.iter().flat_map(|change| change.removed_functions.clone()).collect();
        let (server, names) = (&step.server, removed.join(", "));
        ensure!(
            removed.is_empty() || self.allow_removal,
            "this would remove {names} from {server}: deploy a folder that has them too, name your libraries with --only or, if nothing calls them, add --allow-removal"
        );
        let moved =
            step.changes.iter().flat_map(|change| change.moved_functions.iter().map(|name| (&change.library, name)));
        if !self.allow_removal && moved.clone().next().is_some() {
            let members = Topology::sharing_with(&step.target)?.members;
            let figures = || members.iter().flat_map(|member| &member.info).flat_map(|info| info.records("fnstat_"));
            for (library, name) in moved {
                ensure!(
                    !figures().any(|(function, figures)| function == name && figures.text("by_library") == Some("1")),
                    "clients of {server} call {library}.{name}, which would fail once it has moved: change them to call {name}, and add --allow-removal"
                );
            }
        }
        Ok(())
    }

    fn apply(&self, step: &mut ServerDeploy) -> Result<()> {
        let (mut server, scope) = (step.target.connect()?, self.scope());
        let [seen, wanted] = [&step.previous, &step.next].map(|libraries| scope.select(libraries));
        // Earlier servers and their verifying take time.
        if same(&scope.select(&fetch(&mut server)?), &wanted) {
            step.state = DeployState::Unchanged;
            return Ok(());
        }
        let overtaken = anyhow!("the libraries on {} have changed since the plan was made", step.server);
        if step.changes.is_empty() {
            return Err(overtaken);
        }
        let command = self.save(step)?;
        let needs = if step.target.has_password() { " (with MOONWAKE_PASSWORD set)" } else { "" };
        self.tell(format!("Deploying to {}. To roll back{needs}:\n  {}", step.server, printable(&command)));
        let replicas = count_replicas(&mut server)?;
        // Set beforehand: if the reply is lost, the server may have changed all the same.
        (step.state, step.rollback_command) = (DeployState::Deployed, Some(command));
        if swap(&mut server, &scope, &seen, &wanted)? == LibrarySwap::Overtaken {
            (step.state, step.rollback_command) = (DeployState::Planned, None);
            return Err(overtaken);
        }
        self.wait_for(replicas, &mut server)?;
        let replicas =
            if replicas == 0 { String::new() } else { format!(" and {}", count(replicas, "replica", "replicas")) };
        self.tell(format!("{GOOD}Deployed{GOOD:#} to {}{replicas}.", step.server));
        other_shards::confirm(&mut server, Duration::from_secs(self.timeout.into()), |line| self.tell(line))
    }

    fn wait_for(&self, replicas: usize, server: &mut ServerConnection) -> Result<()> {
        if replicas > 0 {
            let timeout = Duration::from_secs(self.timeout.into());
            server.link.set_read_timeout(Some(timeout + REPLY_TIME))?;
            let confirmed: usize = server.ask(redis::cmd("WAIT").arg(replicas).arg(timeout.as_millis() as u64))?;
            let target = &server.target;
            ensure!(
                confirmed >= replicas,
                "only {confirmed} of the {replicas} replicas of {target} confirmed within {timeout:?}: see `moonwake status`"
            );
        }
        Ok(())
    }

    /// Saves a server's previous libraries, and gives the command that puts back those that change.
    fn save(&self, step: &ServerDeploy) -> Result<String> {
        let dir = backup::save(&step.previous, &step.server, self.backup_dir.as_deref())?;
        let [dir, url] = [&*dir.to_string_lossy(), &step.target.public_url()].map(shell_word);
        let tls: String =
            self.tls.files().map(|(name, path)| format!(" --{name} {}", shell_word(&path.to_string_lossy()))).collect();
        let only = step.changed().0.join(",");
        Ok(format!("moonwake functions deploy {dir} {url} --only {only} --allow-removal --allow-faults{tls}"))
    }

    fn verify(&self, step: &ServerDeploy) -> Result<()> {
        let Some(line) = &self.verify else { return Ok(()) };
        let others = other_shards::of(&mut step.target.connect()?)?;
        let others =
            others.iter().filter_map(|shard| shard.primary.as_ref()).filter(|primary| primary.connect().is_ok());
        [&step.target].into_iter().chain(others).try_for_each(|target| self.verify_on(line, target, step.url))
    }

    fn verify_on(&self, line: &str, target: &Target, given_url: &str) -> Result<()> {
        let (host, port) = target.host_and_port();
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .env("MOONWAKE_URL", target.in_place_of(given_url))
            .env("MOONWAKE_HOST", host)
            .env("MOONWAKE_PORT", port.to_string());
        command.envs(self.tls.files().map(|(name, path)| (format!("MOONWAKE_{}", name.to_uppercase()), path)));
        if self.json {
            command.stdout(Stdio::from(std::io::stderr()));
        }
        let status = command.status().context("cannot run --verify")?;
        ensure!(status.success(), "--verify failed on {target} ({status})");
        self.tell(format!("{GOOD}Verified{GOOD:#} {target}."));
        Ok(())
    }

    /// Undoes the deployed steps, last first, and says where that leaves things.
    fn roll_back(&self, steps: &mut [ServerDeploy]) -> String {
        let mut stuck = Vec::new();
        for step in steps.iter_mut().rev().filter(|step| step.state == DeployState::Deployed) {
            let (server, command) = (&step.server, step.rollback_command.as_deref().unwrap_or_default());
            step.state = match self.undo(step) {
                Ok(LibrarySwap::Done) => {
                    self.tell(format!("{NOTICE}Rolled back{NOTICE:#} {server}."));
                    DeployState::RolledBack
                }
                Ok(LibrarySwap::Overtaken) => {
                    stuck.push(format!(
                        "{server} was NOT rolled back, as that would erase a later deploy: to do so anyway, run {command}"
                    ));
                    DeployState::Overtaken
                }
                Err(error) => {
                    stuck.push(format!("{server} was NOT rolled back ({error:#}): run {command}"));
                    DeployState::RollbackFailed
                }
            };
        }
        if stuck.is_empty() { "nothing of this deploy is left on any server".into() } else { stuck.join("; ") }
    }

    /// Puts back the libraries that the step changed, if they are all still as it left them.
    fn undo(&self, step: &ServerDeploy) -> Result<LibrarySwap> {
        let (mut server, scope) = (step.target.connect()?, step.changed());
        let [previous, deployed] = [&step.previous, &step.next].map(|libraries| scope.select(libraries));
        if same(&scope.select(&fetch(&mut server)?), &previous) {
            return Ok(LibrarySwap::Done);
        }
        let replicas = count_replicas(&mut server)?;
        let outcome = swap(&mut server, &scope, &deployed, &previous)?;
        if outcome == LibrarySwap::Done {
            // Replicas that are slow to confirm still get the change, so only the primary's state decides.
            let _ = self.wait_for(replicas, &mut server);
        }
        Ok(outcome)
    }
}
