//! The etcd that `up` runs for `--failover` and `--shards`.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::process::{Child, Command};

use super::{POLL, SERVE};
use crate::cluster::coordinator::Coordinator;
use crate::config::Config;

/// After [`SERVE`], it makes this program etcd's keeper.
pub const KEEP: &str = "__etcd";

pub struct EtcdProcess {
    /// The servers' `coordinator`.
    pub url: String,
    /// Its keeper. Waiting for it closes its input first, which ends etcd.
    pub process: Child,
}

impl EtcdProcess {
    /// One member, on free ports of loopback. Returns once it serves.
    pub async fn start(root: &Path) -> Result<Self> {
        let (data, log) = (root.join("etcd"), root.join("etcd.log"));
        let output = std::fs::create_dir_all(root).and_then(|()| File::create(&log));
        let output = output.with_context(|| format!("cannot use {}", root.display()))?;
        let [for_clients, for_peers] = free_addresses()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([SERVE, KEEP, "--data-dir"]).arg(data);
        command
            .args(["--listen-client-urls", "--advertise-client-urls"].map(|it| format!("{it}=http://{for_clients}")));
        command.arg(format!("--listen-peer-urls=http://{for_peers}"));
        // A lone member has only itself to wait for.
        command.args(["--heartbeat-interval=20", "--election-timeout=200"]);
        // etcd reads settings from these too, and they are meant for another.
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_etcd_setting(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let mut etcd = Self { url: format!("etcd://{for_clients}/up"), process: command.spawn()? };

        let config = Config::from_args(["--coordinator", &etcd.url].map(OsString::from))?;
        let coordinator = Coordinator::of(&config)?.context("no coordinator")?;
        while etcd.process.try_wait()?.is_none() {
            if coordinator.read().await.is_ok() {
                return Ok(etcd);
            }
            tokio::time::sleep(POLL).await;
        }
        let logged = std::fs::read(log).unwrap_or_default();
        bail!("etcd did not start: {}", String::from_utf8_lossy(&logged).lines().last().unwrap_or("it gave no reason"))
    }
}

fn is_etcd_setting(variable: &str) -> bool {
    variable.starts_with("ETCD_") && variable != "ETCD_UNSUPPORTED_ARCH"
}

fn free_addresses() -> Result<[SocketAddr; 2]> {
    let [first, second] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    Ok([first?.local_addr()?, second?.local_addr()?])
}

/// Runs etcd until this process's input closes. It is killed, as its log is synced and it is slow to stop by itself.
pub fn keep(args: &[OsString]) -> ExitCode {
    let etcd = match std::process::Command::new("etcd").args(args).stdin(Stdio::null()).spawn() {
        Ok(etcd) => Arc::new(Mutex::new(etcd)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            eprintln!("there is no etcd on the PATH: install version 3.4 or later, as with `apt install etcd-server`");
            return ExitCode::FAILURE;
        }
        Err(error) => {
            eprintln!("cannot run the etcd on the PATH: {error}");
            return ExitCode::FAILURE;
        }
    };
    let watched = etcd.clone();
    super::when_input_closes(move || drop(watched.lock().kill()));
    while matches!(etcd.lock().try_wait(), Ok(None)) {
        std::thread::sleep(POLL);
    }
    ExitCode::SUCCESS
}
