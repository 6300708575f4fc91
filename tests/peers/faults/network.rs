//! Hosts on one switch. Each is a network namespace inside a private one, so no packet reaches the machine's network.

use std::fmt;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Ran;

/// Tells the test that it is inside its private network, and with which seed.
const INSIDE: &str = "MOONWAKE_INSIDE";

/// One run of a test.
pub struct Trial {
    pub seed: u64,
    /// Where its logs are kept.
    pub folder: PathBuf,
}

/// Runs the test of this name again for each seed, all at once. Each run calls `body` as the first process of new user,
/// network, mount and process namespaces, so whatever it starts ends with it. Prints what the runs return.
pub fn isolate(test: &str, seeds: impl IntoIterator<Item = u64>, body: impl FnOnce(&Trial) -> String) {
    let trial = |seed| Trial { seed, folder: Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{seed}")) };
    if let Ok(seed) = std::env::var(INSIDE) {
        let trial = trial(seed.parse().unwrap());
        shell("mount -t tmpfs none /run && ip link set lo up && ip link add lan up type bridge");
        shell(&format!("ip address add {}/24 dev lan", Host::CLIENTS.ip()));
        Host::CLIENTS.add_firewall();
        return std::fs::write(trial.folder.join("outcome"), body(&trial)).unwrap();
    }
    let start = |Trial { seed, folder }| {
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        let log = File::create(folder.join("test.log")).unwrap();
        let mut command = Command::new("unshare");
        command.args("--user --map-root-user --net --mount --pid --fork --kill-child --mount-proc".split(' '));
        command.arg(std::env::current_exe().unwrap());
        command.args([&format!("faults::{test}"), "--exact", "--include-ignored", "--nocapture"]);
        command.env(INSIDE, seed.to_string()).env("TMPDIR", "/run");
        command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
        (seed, folder, command.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("cannot run unshare"))
    };
    let (runs, mut failures) = (seeds.into_iter().map(trial).map(start).collect::<Vec<_>>(), String::new());
    for (seed, folder, mut run) in runs {
        run.wait().unwrap();
        let read = |name| std::fs::read_to_string(folder.join(name));
        match read("outcome") {
            Ok(outcome) => println!("seed {seed}: {outcome}"),
            Err(_) => failures += &format!("seed {seed}, logs in {}:\n{}", folder.display(), read("test.log").unwrap()),
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[track_caller]
fn shell(line: &str) {
    Ran::of(Command::new("sh").args(["-c", line])).exits(0);
}

/// Host N has the address 10.77.0.N+1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Host(u8);

impl Host {
    /// Where the test itself runs.
    pub const CLIENTS: Self = Self(200);

    pub fn plug_in(number: u8) -> Self {
        let host = Self(number);
        shell(&format!(
            "ip netns add {host} && ip link add cable{number} up master lan type veth peer name eth0 netns {host} &&
             ip -n {host} address add {}/24 dev eth0 && ip -n {host} link set eth0 up && ip -n {host} link set lo up",
            host.ip()
        ));
        host.add_firewall();
        host.reboot();
        host
    }

    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.0 + 1)
    }

    /// What goes before a command to run it here. The program sees this host's boot id.
    pub fn launcher(self) -> String {
        let boot = "mount --bind $0 /proc/sys/kernel/random/boot_id && exec \"$@\"";
        format!("ip netns exec {self} sh -c '{boot}' /run/{self}.boot")
    }

    /// Programs that start from now on find that the machine has restarted.
    pub fn reboot(self) {
        shell(&format!("cat /proc/sys/kernel/random/uuid > /run/{self}.boot"));
    }

    fn firewall(self, rules: &str) {
        let here = if self == Self::CLIENTS { String::new() } else { format!("ip netns exec {self}") };
        shell(&format!("{here} nft '{rules}'"));
    }

    fn add_firewall(self) {
        self.firewall("add table ip wall; add chain ip wall input { type filter hook input priority 0; }");
    }

    /// Silently drops what these hosts send here. What this host sends them still arrives.
    pub fn ignore(self, senders: &[Self]) {
        let addresses: Vec<_> = senders.iter().map(|sender| sender.ip().to_string()).collect();
        self.firewall(&format!("add rule ip wall input ip saddr {{ {} }} drop", addresses.join(", ")));
    }

    pub fn listen_to_all(self) {
        self.firewall("flush chain ip wall input");
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::CLIENTS { f.write_str("clients") } else { write!(f, "host{}", self.0) }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
