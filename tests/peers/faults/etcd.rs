//! An etcd of three members, each on its own host.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use super::network::Host;
use crate::support::{Program, Ran, wait_until};

const BACKUP: &str = "/run/etcd.backup";

pub struct Quorum {
    pub hosts: [Host; 3],
    members: [Option<Child>; 3],
    logs: PathBuf,
}

impl Quorum {
    pub fn start(logs: &Path) -> Self {
        let mut etcd =
            Self { hosts: [101, 102, 103].map(Host::plug_in), members: [None, None, None], logs: logs.into() };
        etcd.start_members();
        etcd.wait_until_healthy();
        etcd
    }

    /// As in the `coordinator` setting.
    pub fn endpoints(&self) -> String {
        self.hosts.map(|host| format!("{}:2379", host.ip())).join(",")
    }

    /// The options that both a member and the restoring of one take.
    fn identity(&self, host: Host) -> String {
        let all = self.hosts.map(|host| format!("{host}=http://{}:2380", host.ip())).join(",");
        let own = format!("--initial-advertise-peer-urls http://{}:2380", host.ip());
        format!("--name {host} --data-dir /run/etcd/{host} --initial-cluster {all} {own}")
    }

    /// Starts those that are down.
    pub fn start_members(&mut self) {
        for (at, host) in self.hosts.into_iter().enumerate() {
            if self.members[at].is_some() {
                continue;
            }
            let (ip, identity) = (host.ip(), self.identity(host));
            let options = format!(
                "{identity} --listen-peer-urls http://{ip}:2380 \
                 --listen-client-urls http://{ip}:2379 --advertise-client-urls http://{ip}:2379"
            );
            let log = File::options().create(true).append(true).open(self.logs.join(format!("etcd-{host}.log")));
            let mut command = Command::new("ip");
            command.args(["netns", "exec", &host.to_string()]).arg(Program::peer_binary("ETCD", "etcd"));
            self.members[at] = Some(command.args(options.split(' ')).stderr(log.unwrap()).spawn().unwrap());
        }
    }

    pub fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Signals every member that is running.
    pub fn signal(&self, signal: Signal) {
        self.members.iter().flatten().for_each(|process| kill_process(Pid::from_child(process), signal).unwrap());
    }

    /// Kills every member, and empties its disk.
    pub fn wipe(&mut self) {
        (0..3).for_each(|member| self.kill(member));
        let _ = std::fs::remove_dir_all("/run/etcd");
    }

    pub fn back_up(&self) {
        let line = format!("--endpoints {}:2379 snapshot save {BACKUP}", self.hosts[0].ip());
        wait_until("etcd has made a backup", || control(&line).code == Some(0));
    }

    /// Kills every member, and puts the backup on its disk.
    pub fn restore(&mut self) {
        self.wipe();
        for host in self.hosts {
            control(&format!("snapshot restore {BACKUP} {}", self.identity(host))).exits(0);
        }
    }

    pub fn wait_until_healthy(&self) {
        let line = format!("--endpoints {} endpoint health", self.endpoints());
        wait_until("etcd is healthy", || control(&line).code == Some(0));
    }

    /// `None` while there is no quorum, or no such key.
    pub fn read(&self, key: &str) -> Option<serde_json::Value> {
        let line = format!("--endpoints {} --command-timeout 1s get --print-value-only {key}", self.endpoints());
        serde_json::from_str(&control(&line).out).ok()
    }
}

fn control(line: &str) -> Ran {
    Ran::of(Command::new(Program::peer_binary("ETCD", "etcdctl")).args(line.split(' ')))
}
