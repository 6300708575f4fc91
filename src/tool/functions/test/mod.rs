//! `moonwake functions test`: specs, run against the real engine inside this process.

mod bench;
mod commands;
mod coverage;
mod layout;
mod report;
mod spec;

use std::cell::RefCell;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bench::Bench;
use coverage::Coverage;
use layout::library_folders;
use report::{SpecTotals, Suite};
use spec::SpecFile;

use super::files;
use super::project::{Project, refuse};
use super::watch::{FileWatch, WATCH_INTERVAL};
use crate::config::Config;
use crate::tool::output::{CLEAR_SCREEN, FAINT, complain, say, say_json};

/// Run the specs, NAME_spec.lua, with no server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake functions test lua/ --watch
  moonwake functions test lua/wallet_spec.lua --filter overdraft
  moonwake functions test lua/ --junit report.xml --coverage lcov.info

A spec:
  describe('rl_allow', function()
    it('opens a new window', function()
      assert.same(1, fcall('rl_allow', {'user:1'}, {1, 60}))
      clock.advance(61000)
      assert.same(0, redis.call('EXISTS', 'user:1'))
    end)
  end)

Exits 0 if some tests ran and none failed, or else 1.")]
pub struct Test {
    /// Folders of libraries and specs, or single files
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run only the tests that have this in their name, or in that of a describe around them
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Run again on each save, until interrupted
    #[arg(long)]
    watch: bool,
    /// List the tests that pass too
    #[arg(long, short)]
    verbose: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Show which lines have run, and write that as lcov
    #[arg(long, visible_alias = "lcov", value_name = "FILE", num_args = 0..=1, default_missing_value = "lcov.info")]
    coverage: Option<PathBuf>,
    /// How long one test may take
    #[arg(long, default_value_t = 5, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// mlua's errors cannot cross threads, as anyhow's must.
fn lua_error(error: mlua::Error) -> anyhow::Error {
    anyhow!("{error}")
}

impl Test {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            !self.coverage.as_ref().is_some_and(|file| file.is_dir() || files::is_lua(file)),
            "--coverage takes the file to write: put PATH before it"
        );
        if !self.json {
            // For `redis.log`.
            crate::server::process::start_log(&Config::from_args(["--loglevel", "debug"])?)?;
        }
        let mut watch = FileWatch::new(&[&self.paths[..], &library_folders(&self.paths)?].concat());
        if !self.watch {
            return Ok(ExitCode::from(u8::from(!self.run_once(&mut watch)?)));
        }
        loop {
            if !self.json && std::io::stdout().is_terminal() {
                std::io::stdout().write_all(CLEAR_SCREEN)?;
            }
            self.run_once(&mut watch).map_err(|error| complain(&error)).ok();
            anstream::eprintln!("{FAINT}Waiting for a save. Press Ctrl-C to stop.{FAINT:#}");
            while !watch.has_changed() {
                std::thread::sleep(WATCH_INTERVAL);
            }
        }
    }

    /// Gives whether all is well.
    fn run_once(&self, watch: &mut FileWatch) -> Result<bool> {
        let (started, named) = (Instant::now(), files::find(&self.paths)?);
        let folders = library_folders(&self.paths)?;
        let mut project = Project::read(&files::find(&[&self.paths[..], &folders].concat())?)?;
        project.specs.retain(|spec| named.contains(spec));
        watch.include(project.required.clone());
        refuse(project.problems.iter().filter(|problem| problem.stops_loading))?;
        ensure!(
            !project.specs.is_empty(),
            "there is no NAME_spec.lua in {}: see --help for an example",
            self.paths[0].display()
        );

        let coverage = self.coverage.as_ref().map(|_| Coverage::of(&project)).transpose()?;
        let bench = Rc::new(RefCell::new(Bench::new(&project, coverage, Duration::from_secs(self.timeout.into()))?));
        let library_folders = project.sources.values().map(|sources| files::folder_of(&sources.file).into());
        let module_folders: Vec<_> =
            library_folders.chain(folders).chain(self.paths.iter().filter(|path| path.is_dir()).cloned()).collect();
        let filter = self.filter.as_deref().unwrap_or_default().to_lowercase();
        let mut suites = Vec::new();
        for file in &project.specs {
            let spec = SpecFile { file, bench: &bench, module_folders: &module_folders };
            let tests =
                spec.run(&files::read(file)?, |name| name.to_lowercase().contains(&filter)).map_err(lua_error)?;
            let suite = suites.push_mut(Suite { file: file.clone(), tests });
            if !self.json {
                suite.show(self.verbose);
            }
        }
        let coverage = bench.borrow_mut().coverage.take();
        self.conclude(&suites, coverage, started.elapsed())
    }

    fn conclude(&self, suites: &[Suite], coverage: Option<Coverage>, time: Duration) -> Result<bool> {
        if let Some(file) = &self.junit {
            files::write(file, &report::to_junit(suites)?)?;
        }
        if let Some((file, coverage)) = self.coverage.as_ref().zip(coverage.as_ref()) {
            files::write(file, coverage.to_lcov().as_bytes())?;
        }
        let totals = SpecTotals::of(suites.iter().flat_map(|suite| &suite.tests));
        let none = self
            .filter
            .as_ref()
            .map_or("the specs have no tests".into(), |text| format!("no test has '{text}' in its name"));
        ensure!(totals.passed + totals.failed + totals.pending > 0, none);
        if self.json {
            say_json(&serde_json::json!({"ok": totals.failed == 0, "totals": totals, "specs": suites}))?;
        } else {
            coverage.iter().for_each(report::show_coverage);
            say!("{totals} in {:.2} s", time.as_secs_f64());
        }
        Ok(totals.failed == 0)
    }
}
