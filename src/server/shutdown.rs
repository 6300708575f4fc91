//! Stopping, on `SHUTDOWN` or a signal.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use super::process::Process;
use super::{Peer, Server, ServerFn};
use crate::commands::{Command, Family, Flags, Topic};
use crate::config::ShutdownFlags;
use crate::engine::{Pause, PauseCause, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply};

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[Command::new("shutdown", shutdown as ServerFn)
        .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::NO_MULTI))
        .flags(Flags::LOADING.union(Flags::STALE).union(Flags::ALLOW_BUSY))
        .help("[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the server.")],
};

/// The shutdown that a client has asked for.
#[derive(Default)]
pub struct Requests(watch::Sender<Option<ShutdownFlags>>);

pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        // Past a limit on file size, a write should fail and not end the process. The handler outlives this stream.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }
}

fn shutdown(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut flags = ShutdownFlags::empty();
    for option in &args[1..] {
        flags |= match &*Keyword::new(option) {
            b"ABORT" if args.len() == 2 => {
                peer.server.shutdown.0.send_replace(None).ok_or(Error::fixed("ERR No shutdown in progress."))?;
                reply.ok();
                return Ok(());
            }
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
    let mut requests = peer.server.shutdown.0.subscribe();
    // Success has no reply: the connection closes.
    peer.suspend(tx, async move {
        let _ = requests.wait_for(Option::is_none).await;
        Box::new(|_: &mut dyn Reply| Err(Error::fixed("ERR Errors trying to SHUTDOWN. Check logs."))) as _
    });
    Ok(())
}

/// Waits for a signal, and records it as a request.
async fn signalled(server: &Server, signals: &mut StopSignals) {
    let (name, flags) = tokio::select! {
        _ = signals.interrupt.recv() => ("SIGINT", server.engine.config().shutdown_on_sigint),
        _ = signals.terminate.recv() => ("SIGTERM", server.engine.config().shutdown_on_sigterm),
    };
    info!("Received {name}");
    // A second one stops the wait for replicas.
    let hurry = |request: &Option<_>| if request.is_some() { ShutdownFlags::NOW } else { ShutdownFlags::empty() };
    server.shutdown.0.send_modify(|request| *request = Some(flags | hurry(request)));
}

/// Returns once a signal or a client has asked for a shutdown.
pub async fn requested(server: &Server, signals: &mut StopSignals) {
    let mut requests = server.shutdown.0.subscribe();
    tokio::select! {
        () = signalled(server, signals) => {}
        _ = requests.wait_for(Option::is_some) => {}
    }
    info!("Shutting down");
}

/// Returns when the process should exit. A shutdown that would lose data is called off, unless it is forced.
pub async fn run(server: &Arc<Server>, mut signals: StopSignals, process: &Process) {
    loop {
        requested(server, &mut signals).await;
        let pause = || server.engine.pause(PauseCause::Shutdown, Pause { all: false, until: None });
        let wind_down = async {
            // Not yet paused, it goes on confirming its primary's writes until it is out of the in-sync set.
            if let Some(failover) = &server.replication.failover {
                failover.leave().await;
            }
            pause();
            server.replication.drain().await;
        };
        let mut requests = server.shutdown.0.subscribe();
        tokio::select! {
            biased;
            _ = requests.wait_for(|request| request.is_none_or(|flags| flags.contains(ShutdownFlags::NOW))) => {}
            () = signalled(server, &mut signals) => {}
            () = wind_down => {}
        }
        pause();
        let request = *requests.borrow();
        if let Some(flags) = request {
            let asks = flags.intersects(ShutdownFlags::SAVE | ShutdownFlags::NOSAVE);
            let outcome =
                server.persistence.jobs.save_for_shutdown(asks.then_some(flags.contains(ShutdownFlags::SAVE))).await;
            if let Err(error) = &outcome {
                warn!("Cannot finish the files: {error:#}");
            }
            if outcome.is_ok() || flags.intersects(ShutdownFlags::FORCE | ShutdownFlags::NOSAVE) {
                server.replication.stop_failover().await;
                return process.announce_stopping();
            }
        }
        warn!("The shutdown is called off");
        server.shutdown.0.send_replace(None);
        if let Some(failover) = &server.replication.failover {
            failover.stay().await;
        }
        server.engine.unpause(PauseCause::Shutdown);
    }
}
