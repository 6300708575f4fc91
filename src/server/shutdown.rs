//! Stopping, on `SHUTDOWN` or a signal.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::info;

use super::process::Process;
use super::{Peer, Server, ServerFn};
use crate::commands::{Command, Family, Flags, Group};
use crate::config::ShutdownFlags;
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Keyword, Outcome, Reply};

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Server,
    commands: &[Command::new("shutdown", shutdown as ServerFn)
        .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::NO_MULTI))
        .flags(Flags::LOADING.union(Flags::STALE).union(Flags::ALLOW_BUSY))
        .help("[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the server.")],
};

/// The shutdown that a client has asked for.
#[derive(Default)]
pub struct Requests(watch::Sender<Option<ShutdownFlags>>);

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }
}

fn shutdown(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let mut flags = ShutdownFlags::empty();
    for option in &args[1..] {
        flags |= match &*Keyword::new(option) {
            b"ABORT" if args.len() == 2 => return Err(Error::fixed("ERR No shutdown in progress.")),
            option => str::from_utf8(option).ok().and_then(ShutdownFlags::from_name).ok_or(Error::SYNTAX)?,
        };
    }
    if flags.contains(ShutdownFlags::SAVE | ShutdownFlags::NOSAVE) {
        return Err(Error::SYNTAX);
    }
    if !flags.contains(ShutdownFlags::NOSAVE) {
        tx.state()?;
    }
    peer.server.shutdown.0.send_replace(Some(flags));
    // Success has no reply: the connection closes.
    peer.suspend(tx, std::future::pending());
    Ok(())
}

/// Returns when the process should exit.
pub async fn run(server: &Server, mut signals: Signals, process: &Process) {
    let mut requests = server.shutdown.0.subscribe();
    let cause = tokio::select! {
        _ = signals.interrupt.recv() => "SIGINT",
        _ = signals.terminate.recv() => "SIGTERM",
        _ = requests.wait_for(Option::is_some) => "SHUTDOWN",
    };
    info!("Shutting down on {cause}");
    process.announce_stopping();
    // The turn is never given back, so nothing is committed after the last flush.
    std::mem::forget(server.engine.turn(None).await);
    server.flush();
}
