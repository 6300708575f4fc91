//! One server process, with a port and a directory of its own. Both outlast restarts.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::client::words;
use super::{Client, Port, Program, wait_for, wait_until};

/// How to start a server.
#[derive(Clone)]
pub struct Builder {
    launcher: Vec<String>,
    program: PathBuf,
    config: Option<Vec<u8>>,
    /// They come before `args`, which override them.
    thread_args: Vec<String>,
    args: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Builder {
    pub(super) fn new(program: PathBuf) -> Self {
        Self {
            launcher: Vec::new(),
            program,
            config: None,
            thread_args: Vec::new(),
            args: Vec::new(),
            files: Vec::new(),
        }
    }

    /// Adds arguments, quoted as in a config file: `--appendonly yes --save ""`.
    pub fn args(mut self, line: &str) -> Self {
        self.args.extend(words(line));
        self
    }

    /// With `MOONWAKE_THREADS`, a server has that many threads and uses them whatever its load.
    pub(super) fn threads_from_environment(mut self) -> Self {
        let threads =
            std::env::var("MOONWAKE_THREADS").map(|count| format!("--threads {count} --io-threads-always-active yes"));
        self.thread_args = words(&threads.unwrap_or_default()).collect();
        self
    }

    /// Leaves `MOONWAKE_THREADS` unheeded.
    pub fn default_threads(mut self) -> Self {
        self.thread_args.clear();
        self
    }

    pub fn replica_of(self, primary: &Server) -> Self {
        self.args(&format!("--replicaof 127.0.0.1 {}", primary.port()))
    }

    /// Starts from a config file with this content, kept at [`Server::config_path`].
    pub fn config(mut self, content: impl AsRef<[u8]>) -> Self {
        self.config = Some(content.as_ref().to_vec());
        self
    }

    /// Puts a file in the data directory before the first start.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((name.to_owned(), content.as_ref().to_vec()));
        self
    }

    /// Starts through a command that replaces itself with the server, such as `taskset -c 0`.
    pub fn launcher(mut self, line: &str) -> Self {
        self.launcher = words(line).collect();
        self
    }

    /// Starts the server and waits until it serves.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.prepare();
        server.start_again();
        server
    }

    /// Expects start-up to fail, and gives what the server printed.
    #[track_caller]
    pub fn fails_to_start(self) -> String {
        self.prepare().fails_to_start()
    }

    /// Makes the directory and picks the port, but starts nothing.
    pub fn prepare(self) -> Server {
        let home = tempfile::Builder::new().prefix("moonwake-").tempdir().unwrap();
        let dir = home.path().join("data");
        std::fs::create_dir(&dir).unwrap();
        for (name, content) in &self.files {
            std::fs::write(dir.join(name), content).unwrap();
        }
        let server = Server { child: None, how: self, port: Port::reserve(), dir, home };
        if let Some(config) = &server.how.config {
            std::fs::write(server.config_path(), config).unwrap();
        }
        server
    }
}

/// A server that is killed when dropped. A failing test prints the end of its log.
pub struct Server {
    child: Option<Child>,
    how: Builder,
    port: Port,
    dir: PathBuf,
    home: TempDir,
}

impl Server {
    /// Our server, with its defaults.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Our server, with arguments: `Server::with("--maxmemory 10mb")`.
    #[track_caller]
    pub fn with(args: &str) -> Self {
        Self::builder().args(args).start()
    }

    pub fn builder() -> Builder {
        Program::Moonwake.builder()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    /// A client that has switched to RESP3.
    #[track_caller]
    pub fn client3(&self) -> Client {
        let mut client = self.client();
        client.call("HELLO 3").succeeds();
        client
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the server is stopped").id()
    }

    /// The data directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn config_path(&self) -> PathBuf {
        self.home.path().join("server.conf")
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("output.log")
    }

    /// All that the server has printed since its latest start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    fn process(&self) -> Pid {
        Pid::from_raw(self.pid() as i32).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.process(), signal).unwrap();
    }

    /// Freezes the process, so that it neither answers nor hangs up.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        // Until one of its threads has taken the signal, the others run on.
        waitid(WaitId::Pid(self.process()), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// `kill -9`, if it is running.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the server exits", || self.exit_status())
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut().expect("the server is stopped").try_wait().unwrap()?;
        self.child = None;
        Some(status)
    }

    /// Shuts down in good order and starts again.
    #[track_caller]
    pub fn restart(&mut self) {
        let status = self.terminate();
        assert!(status.success(), "the server shut down with {status}");
        self.start_again();
    }

    /// `kill -9`, then starts again.
    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    /// Replaces the program of later starts.
    pub fn set_program(&mut self, program: &Program) {
        self.how.program = program.path();
    }

    /// Replaces the arguments of later starts.
    pub fn set_args(&mut self, line: &str) {
        self.how.args = words(line).collect();
    }

    /// Starts a stopped server and waits until it serves.
    #[track_caller]
    pub fn start_again(&mut self) {
        if let Err(status) = self.try_start() {
            panic!("the server did not start: {status}");
        }
    }

    /// Expects a stopped server to refuse to start, and gives what it printed.
    #[track_caller]
    pub fn fails_to_start(&mut self) -> String {
        let status = self.try_start().expect_err("the server started");
        assert!(status.code().is_some_and(|code| code != 0), "the server ended with {status}");
        self.log()
    }

    #[track_caller]
    fn try_start(&mut self) -> Result<(), ExitStatus> {
        self.spawn();
        wait_for("the server is ready", || match self.exit_status() {
            Some(status) => Some(Err(status)),
            None => self.is_ready().then_some(Ok(())),
        })
    }

    /// Starts a stopped server without waiting for it.
    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the server is running");
        let mut line = self.how.launcher.iter().map(Path::new).chain([self.how.program.as_path()]);
        let mut command = Command::new(line.next().unwrap());
        command.args(line).args(self.how.config.is_some().then(|| self.config_path()));
        command.args(["--port", &self.port().to_string(), "--dir"]).arg(&self.dir);
        command.args(&self.how.thread_args).args(&self.how.args);
        let log = File::create(self.log_path()).unwrap();
        command.current_dir(&self.dir).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")));
    }

    /// The log is asked first, to leave the server's statistics untouched. PING serves when it logs elsewhere.
    fn is_ready(&self) -> bool {
        let log = self.log();
        log.contains("Ready to accept") || (self.logs_elsewhere() && self.answers_ping().unwrap_or(false))
    }

    fn logs_elsewhere(&self) -> bool {
        let config = String::from_utf8_lossy(self.how.config.as_deref().unwrap_or_default());
        let settings = (self.how.args.join(" ") + &config).to_lowercase();
        ["logfile", "loglevel", "sentinel"].iter().any(|setting| settings.contains(setting))
    }

    fn answers_ping(&self) -> std::io::Result<bool> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()))?;
        socket.set_read_timeout(Some(super::PATIENCE))?;
        socket.write_all(b"PING\r\n")?;
        let mut start = [0; 5];
        socket.read_exact(&mut start)?;
        Ok(&start != b"-LOAD")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- {} on port {} ---\n{tail}", self.how.program.display(), self.port());
        }
    }
}
