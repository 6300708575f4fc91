//! `moonwake functions deploy`
//!
//! Every server is looked at before any is changed. Each is then changed by one `FUNCTION RESTORE`, after its old
//! libraries are on disk. Whatever fails from there on, the servers already changed get their old libraries back.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::check::Checked;
use super::files;
use super::library::{Libraries, Restore, fetch, restore, same};
use super::plan::{Change, changes};
use crate::scripting;
use crate::tool::connection::{Connection, REPLY_TIME, Target, Tls};
use crate::tool::output::{BAD, GOOD, NOTICE, STRONG, count, printable, say, say_json, shell_word};
use crate::tool::topology::{primary_of, replicas_of};

/// Make each server's libraries equal to those in PATH, in one step per server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake functions deploy lua/ redis://127.0.0.1:6379 --dry-run
  moonwake functions deploy lua/ redis://canary redis://eu redis://us --verify ./smoke-test.sh
  moonwake functions deploy lua/ redis://staging --verify 'moonwake call rl_peek probe'

The command of --verify finds its server in MOONWAKE_URL, MOONWAKE_HOST and MOONWAKE_PORT.")]
pub struct Deploy {
    /// A folder with all the libraries that a server should have, or one .lua file
    path: PathBuf,
    /// Primaries, in order: the first is the canary
    #[arg(required = true, value_name = "URL", env = "MOONWAKE_URL", hide_env_values = true)]
    urls: Vec<String>,
    /// Show the plan and change nothing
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
    tls: Tls,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum DeployState {
    Unchanged,
    Planned,
    Deployed,
    RolledBack,
    RollbackFailed,
}

/// One server's part in a deploy.
#[derive(Serialize)]
struct Step<'a> {
    #[serde(skip)]
    url: &'a str,
    #[serde(skip)]
    target: Target,
    #[serde(skip)]
    previous: Libraries,
    server: String,
    state: DeployState,
    changes: Vec<Change>,
    rollback_command: Option<String>,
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
        let mut steps = Vec::new();
        let outcome = self.release(&mut steps);
        if self.json {
            let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            say_json(&serde_json::json!({"ok": outcome.is_ok(), "error": error, "servers": steps}))?;
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }

    /// Reports progress, out of the JSON's way.
    fn tell(&self, line: String) {
        if self.json { anstream::eprintln!("{line}") } else { say!("{line}") }
    }

    fn release<'a>(&'a self, steps: &mut Vec<Step<'a>>) -> Result<()> {
        let files = files::find(std::slice::from_ref(&self.path))?;
        ensure!(!files.is_empty() || self.allow_removal, "there are no .lua files in {}", self.path.display());
        let wanted = Checked::read(&files)?.unless(|problem| problem.stops_loading || !self.allow_faults)?;
        for url in &self.urls {
            steps.push(self.plan(url, &wanted)?);
        }
        steps.iter().for_each(|step| self.show(step));
        steps.iter().try_for_each(|step| self.permit(step))?;
        if self.dry_run {
            self.tell("Dry run: nothing was changed.".into());
            return Ok(());
        }
        let interrupted = catch_first_signal()?;
        let go_on = || if interrupted.load(Ordering::Relaxed) { Err(anyhow!("interrupted")) } else { Ok(()) };
        let outcome = steps.iter_mut().try_for_each(|step| {
            self.apply(step, &wanted)?;
            go_on().and_then(|()| self.verify(step)).and_then(|()| go_on())
        });
        outcome.map_err(|error| anyhow!("{error:#}; {}", self.roll_back(steps)))
    }

    fn plan<'a>(&self, url: &'a str, wanted: &Libraries) -> Result<Step<'a>> {
        let target = Target::parse(url, &self.tls)?;
        let mut server = target.connect()?;
        let info = server.info("default")?;
        if let Some(primary) = primary_of(&target, &info) {
            bail!("{target} is a replica: deploy to its primary, {}", primary.public_url());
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
        let changes = changes(&previous, wanted);
        let state = if changes.is_empty() { DeployState::Unchanged } else { DeployState::Planned };
        Ok(Step { url, server: target.to_string(), target, previous, state, changes, rollback_command: None })
    }

    fn show(&self, step: &Step) {
        let remark = if step.changes.is_empty() { " up to date, no changes" } else { "" };
        self.tell(format!("{STRONG}{}{STRONG:#}:{remark}", step.server));
        for change in &step.changes {
            let style = [("add", GOOD), ("remove", BAD)]
                .iter()
                .find(|(action, _)| *action == change.action)
                .map_or(NOTICE, |it| it.1);
            let lists = [
                ("adds", &change.added_functions),
                ("removes", &change.removed_functions),
                ("hands over", &change.moved_functions),
            ];
            let lists = lists.iter().filter(|(_, names)| !names.is_empty());
            let details: String =
                lists.map(|(verb, names)| format!("; {verb} {}", printable(&names.join(", ")))).collect();
            self.tell(format!(
                "  {style}{:<6}{style:#} {}{}",
                change.action,
                change.library,
                details.replacen(';', ":", 1)
            ));
        }
    }

    fn permit(&self, step: &Step) -> Result<()> {
        let removed: Vec<_> = step.changes.iter().flat_map(|change| change.removed_functions.clone()).collect();
        let (server, names) = (&step.server, removed.join(", "));
        ensure!(
            removed.is_empty() || self.allow_removal,
            "this would remove {names} from {server}: deploy a folder that has them too or, if nothing calls them, add --allow-removal"
        );
        Ok(())
    }

    fn apply(&self, step: &mut Step, wanted: &Libraries) -> Result<()> {
        let mut server = step.target.connect()?;
        // Earlier servers and their verifying take time.
        let current = fetch(&mut server)?;
        if same(&current, wanted) {
            step.state = DeployState::Unchanged;
            return Ok(());
        }
        ensure!(
            same(&current, &step.previous),
            "the libraries on {} have changed since the plan was made",
            step.server
        );
        let command = self.save(step)?;
        let needs = if step.target.has_password() { " (with MOONWAKE_PASSWORD set)" } else { "" };
        self.tell(format!("Deploying to {}. To roll back{needs}:\n  {}", step.server, printable(&command)));
        // Set beforehand: if the reply is lost, the server may have changed all the same.
        (step.state, step.rollback_command) = (DeployState::Deployed, Some(command));
        let replicas = self.replace_all(&mut server, wanted)?;
        let replicas =
            if replicas == 0 { String::new() } else { format!(" and {}", count(replicas, "replica", "replicas")) };
        self.tell(format!("{GOOD}Deployed{GOOD:#} to {}{replicas}.", step.server));
        Ok(())
    }

    /// Gives the number of replicas, once all have the libraries.
    fn replace_all(&self, server: &mut Connection, libraries: &Libraries) -> Result<usize> {
        let replicas = replicas_of(&server.target.clone(), &server.info("replication")?).len();
        restore(server, libraries, Restore::Flush)?;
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
        Ok(replicas)
    }

    /// Saves a server's previous libraries, and gives the command that puts them back.
    fn save(&self, step: &Step) -> Result<String> {
        let state = std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let root = self.backup_dir.clone().or_else(|| Some(state?.join("moonwake"))).context("give a --backup-dir")?;
        let server = step.server.replace(|letter: char| !letter.is_alphanumeric() && letter != '.', "-");
        let prefix = format!("{server}-{}-", SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
        let made =
            std::fs::create_dir_all(&root).and_then(|()| tempfile::Builder::new().prefix(&prefix).tempdir_in(&root));
        let dir = made
            .with_context(|| format!("cannot save the old libraries in {}: give a --backup-dir", root.display()))?
            .keep();
        files::write(&step.previous, &dir)?;
        let [dir, url] = [&*dir.to_string_lossy(), &step.target.public_url()].map(shell_word);
        let tls: String =
            self.tls.files().map(|(name, path)| format!(" --{name} {}", shell_word(&path.to_string_lossy()))).collect();
        Ok(format!("moonwake functions deploy {dir} {url} --allow-removal --allow-faults{tls}"))
    }

    fn verify(&self, step: &Step) -> Result<()> {
        let Some(line) = &self.verify else { return Ok(()) };
        let (host, port) = step.target.host_and_port();
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .env("MOONWAKE_URL", step.url)
            .env("MOONWAKE_HOST", host)
            .env("MOONWAKE_PORT", port.to_string());
        command.envs(self.tls.files().map(|(name, path)| (format!("MOONWAKE_{}", name.to_uppercase()), path)));
        if self.json {
            command.stdout(Stdio::from(std::io::stderr()));
        }
        let status = command.status().context("cannot run --verify")?;
        ensure!(status.success(), "--verify failed on {} ({status})", step.server);
        self.tell(format!("{GOOD}Verified{GOOD:#} {}.", step.server));
        Ok(())
    }

    /// Undoes the deployed steps, last first, and says where that leaves things.
    fn roll_back(&self, steps: &mut [Step]) -> String {
        let mut stuck = Vec::new();
        for step in steps.iter_mut().rev().filter(|step| step.state == DeployState::Deployed) {
            let restored = step.target.connect().and_then(|mut server| {
                if same(&fetch(&mut server)?, &step.previous) {
                    return Ok(());
                }
                // Replicas that are slow to confirm still get the change, so only the primary's state decides.
                let replaced = self.replace_all(&mut server, &step.previous);
                if same(&fetch(&mut step.target.connect()?)?, &step.previous) { Ok(()) } else { replaced.map(drop) }
            });
            step.state = if restored.is_ok() { DeployState::RolledBack } else { DeployState::RollbackFailed };
            match restored {
                Ok(()) => self.tell(format!("{NOTICE}Rolled back{NOTICE:#} {}.", step.server)),
                Err(error) => stuck.push(format!(
                    "{} was NOT rolled back ({error:#}): run {}",
                    step.server,
                    step.rollback_command.as_deref().unwrap_or_default()
                )),
            }
        }
        if stuck.is_empty() { "every server has its previous libraries".into() } else { stuck.join("; ") }
    }
}
