//! `SAVE` and its relatives.

use std::sync::Arc;

use anyhow::{Context, bail};

use super::schedule::start_due_jobs;
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Group};
use crate::engine::{Caller, Transaction};
use crate::persistence::{merged, read_snapshot_file};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply};
use crate::scripting::Libraries;
use crate::server::{Peer, Server, ServerFn, admin};

const ADMIN: Flags = Flags::ADMIN.union(Flags::NO_SCRIPT);
const ALREADY_SAVING: Error = Error::fixed("ERR Background save already in progress");

pub const FAMILY: Family<ServerFn> = Family {
    group: Group::Server,
    commands: &[
        Command::new("save", save as ServerFn)
            .arity(Exactly(1))
            .flags(ADMIN.union(Flags::NO_MULTI))
            .help("", "Writes the snapshot file, and answers when it is on the disk. Other clients carry on."),
        Command::new("bgsave", bgsave as ServerFn)
            .arity(AtLeast(1))
            .flags(ADMIN)
            .help("[SCHEDULE]", "Starts writing the snapshot file."),
        Command::new("bgrewriteaof", bgrewriteaof as ServerFn)
            .arity(Exactly(1))
            .flags(ADMIN)
            .help("", "Starts compacting the log."),
        Command::new("lastsave", lastsave as ServerFn)
            .arity(Exactly(1))
            .flags(Flags::LOADING.union(Flags::STALE).union(Flags::FAST).union(Flags::DANGEROUS))
            .help("", "Returns the Unix time at which the snapshot file was last written."),
        Command::new("debug|reload", reload as ServerFn)
            .arity(AtLeast(2))
            .flags(admin::DEBUG_FLAGS)
            .help("[NOSAVE] [NOFLUSH] [MERGE]", "Writes the snapshot file and loads it again."),
    ],
};

/// Answers when `work`, which may block, is done.
fn answer_after(
    peer: &mut Peer,
    tx: &mut Transaction,
    work: impl FnOnce(&Arc<Server>) -> anyhow::Result<()> + Send + 'static,
) {
    let running = peer.server.in_background(work);
    peer.suspend(tx, async move {
        let outcome = running.await.unwrap_or_else(|error| Err(error.into()));
        Box::new(|reply: &mut dyn Reply| {
            outcome.map(|()| reply.ok()).map_err(|error| Error::new(format!("ERR {error:#}")))
        }) as _
    });
}

fn start_saving(server: &Server, tx: &mut Transaction) -> Result<super::jobs::Capture, Error> {
    let mut record = server.persistence.record.lock();
    if record.saving.started.is_some() {
        return Err(ALREADY_SAVING);
    }
    tx.state()?;
    record.saving.start();
    drop(record);
    server.persistence.capture(tx)
}

fn save(peer: &mut Peer, tx: &mut Transaction, _: Args, _: &mut dyn Reply) -> Outcome {
    let capture = start_saving(&peer.server, tx)?;
    answer_after(peer, tx, |server| server.save(Some(capture)));
    Ok(())
}

fn bgsave(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 2 || args.get(1).is_some_and(|option| !option.eq_ignore_ascii_case(b"schedule")) {
        return Err(Error::SYNTAX);
    }
    if tx.caller == Caller::Client {
        let capture = start_saving(&peer.server, tx)?;
        peer.server.in_background(|server| drop(server.save(Some(capture))));
        reply.status(b"Background saving started");
    } else {
        // The snapshot must not hold half of this transaction.
        peer.server.persistence.record.lock().saving.is_scheduled = true;
        start_due_jobs(&peer.server);
        reply.status(b"Background saving scheduled");
    }
    Ok(())
}

fn bgrewriteaof(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let mut record = peer.server.persistence.record.lock();
    if record.compacting.started.is_some() {
        return Err(Error::fixed("ERR Background append only file rewriting already in progress"));
    }
    record.compacting.is_scheduled = true;
    drop(record);
    start_due_jobs(&peer.server);
    reply.status(match tx.caller {
        Caller::Client => b"Background append only file rewriting started",
        _ => b"Background append only file rewriting scheduled",
    });
    Ok(())
}

fn lastsave(peer: &mut Peer, _: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer((peer.server.persistence.record.lock().saved_at / 1000) as i64);
    Ok(())
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Reload: u8 {
        const NOSAVE = 1;
        const NOFLUSH = 1 << 1;
        const MERGE = 1 << 2;
    }
}

fn reload(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let option = |arg: &&[u8]| str::from_utf8(&Keyword::new(arg)).ok().and_then(Reload::from_name);
    let options = args[2..].iter().map(option).collect::<Option<Reload>>();
    let options =
        options.ok_or(Error::fixed("ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options."))?;
    if tx.caller != Caller::Client {
        return Err(Error::fixed("ERR DEBUG RELOAD is not allowed inside a transaction"));
    }
    answer_after(peer, tx, move |server| {
        server.with_files(|directory| {
            server.exclusively(|tx| {
                if !options.contains(Reload::NOSAVE) {
                    server.save_now(directory, server.persistence.capture(tx)?)?;
                }
                load_snapshot(server, tx, options).context("Error trying to load the RDB dump")
            })?;
            // The data may no longer be what the log says.
            let may_differ = options.contains(Reload::NOSAVE) && directory.has_log();
            if may_differ { server.write_base(directory) } else { Ok(()) }
        })
    });
    Ok(())
}

fn load_snapshot(server: &Server, tx: &mut Transaction, options: Reload) -> anyhow::Result<()> {
    let (config, moment) = (server.engine.config(), *tx.moment());
    let mut loaded = read_snapshot_file(&server.persistence.disk, &config.dbfilename, &config)?;
    let (mut libraries, state) = (Libraries::from_sources(&loaded.libraries)?, tx.state_mut()?);
    if options.contains(Reload::NOFLUSH) {
        for (db, database) in state.store.databases().iter().enumerate() {
            for record in database.table().iter() {
                if loaded.store.databases()[db].table().get(record.key()).is_none() {
                    loaded.store.load(db, record.clone(), &moment);
                } else if !options.contains(Reload::MERGE) {
                    bail!("the snapshot has the key \"{}\" too", record.key().escape_ascii());
                }
            }
        }
        let known = &state.catalogue.libraries;
        if let Some(twin) = known.iter().find(|old| libraries.contains(&old.name) && !options.contains(Reload::MERGE)) {
            bail!("Library '{}' already exists", twin.name);
        }
        libraries = merged(known, libraries)?;
    }
    state.store.replace_data(loaded.store, moment.now);
    state.catalogue.libraries = libraries;
    tx.commit();
    Ok(())
}
