//! The `moonwake` command, run in a folder of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::client::words;
use super::wait_until;

const TOOL: &str = env!("CARGO_BIN_EXE_moonwake");

/// A scratch folder that serves as the working directory and as the home.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `moonwake` with these arguments.
    pub fn command(&self, line: &str) -> Command {
        self.prepare(TOOL, words(line))
    }

    pub fn shell(&self, line: &str) -> Command {
        self.prepare("sh", ["-c", line])
    }

    /// `moonwake` is on the command's PATH.
    fn prepare(&self, program: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let path = format!("{}:{}", Path::new(TOOL).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.0).env_clear().env("PATH", path).env("HOME", self.0.path());
        command
    }

    pub fn run(&self, line: impl AsRef<str>) -> Ran {
        Ran::of(&mut self.command(line.as_ref()))
    }

    pub fn spawn(&self, line: impl AsRef<str>) -> Running {
        Running::of(&mut self.command(line.as_ref()))
    }
}

/// A command that is under way. It is killed when this is dropped.
pub struct Running {
    process: Child,
    /// Both streams.
    output: NamedTempFile,
    heard: usize,
}

impl Running {
    pub fn of(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let [out, err] = [(); 2].map(|()| File::options().append(true).open(&output).unwrap());
        Self { process: command.stdout(out).stderr(err).spawn().unwrap(), output, heard: 0 }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into_owned()
    }

    /// Waits until it prints `part`, after whatever was waited for before.
    #[track_caller]
    pub fn says(&mut self, part: &str) {
        wait_until(&format!("it says {part:?}"), || self.has_ended() || self.output()[self.heard..].contains(part));
        let output = self.output();
        self.heard +=
            output[self.heard..].find(part).unwrap_or_else(|| panic!("no {part:?} in:\n{output}")) + part.len();
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        self.finish().code
    }

    pub fn finish(&mut self) -> Ran {
        Ran { code: self.process.wait().unwrap().code(), out: self.output(), err: String::new() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    /// Asserts a part of what it printed, on either stream.
    #[track_caller]
    pub fn says(&self, part: impl AsRef<str>) -> &Self {
        let (part, Self { out, err, .. }) = (part.as_ref(), self);
        assert!(out.contains(part) || err.contains(part), "{part:?} is not in:\n{out}{err}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
