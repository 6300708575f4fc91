//! An etcd of one or more members on loopback. Ports outlast restarts.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Port, Program, wait_until};

struct Member {
    client_port: Port,
    peer_port: Port,
    child: Option<Child>,
}

/// Killed when dropped.
pub struct EtcdCluster {
    members: Vec<Member>,
    home: TempDir,
    args: Vec<String>,
    /// The files for `etcdctl`, if clients come by TLS.
    ctl_tls: Vec<String>,
    root_password: Option<String>,
}

impl EtcdCluster {
    #[track_caller]
    pub fn start(members: usize) -> Self {
        Self::prepare(members).started()
    }

    /// One member that takes clients by TLS, and asks for their certificates. Its own must name 127.0.0.1.
    #[track_caller]
    pub fn with_tls(authority: &str, certificate: &str, key: &str) -> Self {
        let mut etcd = Self::prepare(1);
        etcd.ctl_tls = vec![format!("--cacert={authority}"), format!("--cert={certificate}"), format!("--key={key}")];
        etcd.args = vec![format!("--cert-file={certificate}"), format!("--key-file={key}")];
        etcd.args.extend(["--client-cert-auth".into(), format!("--trusted-ca-file={authority}")]);
        etcd.started()
    }

    fn prepare(members: usize) -> Self {
        let member = |_| Member { client_port: Port::reserve(), peer_port: Port::reserve(), child: None };
        let (members, home) = ((0..members).map(member).collect(), tempfile::tempdir().unwrap());
        Self { members, home, args: Vec::new(), ctl_tls: Vec::new(), root_password: None }
    }

    #[track_caller]
    fn started(mut self) -> Self {
        self.start_again();
        self
    }

    /// The value for `--coordinator`.
    pub fn url(&self, name: &str) -> String {
        let endpoints: Vec<_> = self.members.iter().map(|it| format!("127.0.0.1:{}", it.client_port.number)).collect();
        format!("etcd{}://{}/{name}", if self.ctl_tls.is_empty() { "" } else { "s" }, endpoints.join(","))
    }

    pub fn port(&self, member: usize) -> u16 {
        self.members[member].client_port.number
    }

    fn client_url(&self, member: usize) -> String {
        format!("http{}://127.0.0.1:{}", if self.ctl_tls.is_empty() { "" } else { "s" }, self.port(member))
    }

    fn peer_url(&self, member: usize) -> String {
        format!("http://127.0.0.1:{}", self.members[member].peer_port.number)
    }

    fn dir(&self, member: usize) -> PathBuf {
        self.home.path().join(format!("m{member}"))
    }

    /// What both a start and a restore are told.
    fn identity(&self, member: usize) -> [String; 4] {
        let all: Vec<_> = (0..self.members.len()).map(|it| format!("m{it}={}", self.peer_url(it))).collect();
        [
            format!("--name=m{member}"),
            format!("--data-dir={}", self.dir(member).display()),
            format!("--initial-cluster={}", all.join(",")),
            format!("--initial-advertise-peer-urls={}", self.peer_url(member)),
        ]
    }

    /// Starts a stopped member without waiting for it.
    pub fn spawn_member(&mut self, member: usize) {
        let mut command = Command::new(Program::peer_binary("ETCD", "etcd"));
        command.args(self.identity(member)).args(&self.args);
        command.args([
            "--listen-peer-urls",
            &self.peer_url(member),
            "--heartbeat-interval=50",
            "--election-timeout=500",
        ]);
        command.args(["--listen-client-urls", &self.client_url(member)]);
        command.args(["--advertise-client-urls", &self.client_url(member)]);
        let log = File::create(self.dir(member).with_extension("log")).unwrap();
        self.members[member].child =
            Some(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap());
    }

    /// Starts the stopped members, and waits until etcd serves.
    #[track_caller]
    pub fn start_again(&mut self) {
        for member in 0..self.members.len() {
            if self.members[member].child.is_none() {
                self.spawn_member(member);
            }
        }
        let listens = |member| std::net::TcpStream::connect(("127.0.0.1", self.port(member))).is_ok();
        wait_until("etcd serves", || (0..self.members.len()).all(listens) && self.try_ctl(&["get", "ready"]).is_ok());
    }

    /// `kill -9`, if it is running.
    pub fn stop_member(&mut self, member: usize) {
        if let Some(mut child) = self.members[member].child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn signal_member(&self, member: usize, signal: Signal) {
        kill_process(Pid::from_child(self.members[member].child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn stop(&mut self) {
        (0..self.members.len()).for_each(|member| self.stop_member(member));
    }

    /// Stops etcd and deletes its data.
    pub fn wipe(&mut self) {
        self.stop();
        (0..self.members.len()).for_each(|member| std::fs::remove_dir_all(self.dir(member)).unwrap());
    }

    /// Saves a backup, in place of any earlier one.
    #[track_caller]
    pub fn snapshot(&self) {
        self.ctl(&["snapshot", "save", "backup.db"]);
    }

    /// Stops etcd and puts the backup in place of its data.
    #[track_caller]
    pub fn restore(&mut self) {
        self.wipe();
        for member in 0..self.members.len() {
            let identity = self.identity(member);
            let args = ["snapshot", "restore", "backup.db"].into_iter().chain(identity.iter().map(String::as_str));
            self.ctl(&args.collect::<Vec<_>>());
        }
    }

    /// Turns logins on, with a user who may use only the keys of the deployment `name`.
    #[track_caller]
    pub fn require_login(&mut self, user: &str, password: &str, name: &str) {
        self.ctl(&["user", "add", "root:root-password"]);
        self.ctl(&["user", "grant-role", "root", "root"]);
        self.ctl(&["user", "add", &format!("{user}:{password}")]);
        self.ctl(&["role", "add", user]);
        self.ctl(&["role", "grant-permission", user, "--prefix", "readwrite", &format!("/{name}/")]);
        self.ctl(&["user", "grant-role", user, user]);
        self.ctl(&["auth", "enable"]);
        self.root_password = Some("root-password".into());
    }

    /// Runs `etcdctl` against the first running member, and gives what it printed.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> String {
        self.try_ctl(args).unwrap_or_else(|error| panic!("etcdctl {args:?}: {error}"))
    }

    fn try_ctl(&self, args: &[&str]) -> Result<String, String> {
        let member = self.members.iter().position(|member| member.child.is_some()).unwrap_or(0);
        let mut command = Command::new(Program::peer_binary("ETCD", "etcdctl"));
        command.current_dir(self.home.path()).args(["--endpoints", &self.client_url(member), "--command-timeout=30s"]);
        command.args(&self.ctl_tls);
        command.args(self.root_password.iter().map(|password| format!("--user=root:{password}")));
        let output = command.args(args).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Drop for EtcdCluster {
    fn drop(&mut self) {
        self.stop();
    }
}
