//! `SAVE` and its relatives.

#[cfg(test)]
mod tests;

use tokio::task::JoinHandle;

use super::{Peer, ServerFn, admin};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Caller, Conditions, Transaction};
use crate::persistence::Reload;
use crate::protocol::{Args, Error, Keyword, Outcome, Reply};

const ADMIN: Flags = Flags::ADMIN.union(Flags::NO_SCRIPT);
const ALREADY_SAVING: Error = Error::fixed("ERR Background save already in progress");

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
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

fn answer_after(peer: &mut Peer, tx: &mut Transaction, work: impl Future<Output = Outcome> + Send + 'static) {
    peer.suspend(tx, async move {
        let outcome = work.await;
        Box::new(|reply: &mut dyn Reply| outcome.map(|()| reply.ok())) as _
    });
}

async fn outcome_of(job: JoinHandle<anyhow::Result<()>>) -> Outcome {
    job.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::new(format!("ERR {error:#}")))
}

/// For a `CONFIG SET` that has changed `appendonly`. Returns whether it will answer, once the change has been made.
pub fn answer_once_log_is_switched(peer: &mut Peer, tx: &mut Transaction) -> bool {
    let may_wait = tx.caller == Caller::Client && !tx.engine.status.has(Conditions::LOADING);
    let Some(switch) = peer.server.persistence.jobs.switch_log().filter(|_| may_wait) else { return false };
    let failed = |cause| Error::new(format!("ERR appendonly is changed, but not yet in effect: {cause}"));
    answer_after(peer, tx, async move { switch.await.map_err(failed) });
    true
}

fn save(peer: &mut Peer, tx: &mut Transaction, _: Args, _: &mut dyn Reply) -> Outcome {
    let job = peer.server.persistence.jobs.start_saving(&mut tx.exclusive()?).ok_or(ALREADY_SAVING)?;
    answer_after(peer, tx, outcome_of(job));
    Ok(())
}

fn bgsave(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 2 || args.get(1).is_some_and(|option| !option.eq_ignore_ascii_case(b"schedule")) {
        return Err(Error::SYNTAX);
    }
    if tx.caller == Caller::Client {
        peer.server.persistence.jobs.start_saving(&mut tx.exclusive()?).ok_or(ALREADY_SAVING)?;
        reply.status(b"Background saving started");
    } else {
        // The snapshot must not hold half of this transaction.
        peer.server.persistence.jobs.schedule_saving();
        reply.status(b"Background saving scheduled");
    }
    Ok(())
}

fn bgrewriteaof(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    if !peer.server.persistence.jobs.schedule_compaction() {
        return Err(Error::fixed("ERR Background append only file rewriting already in progress"));
    }
    reply.status(match tx.caller {
        Caller::Client => b"Background append only file rewriting started",
        _ => b"Background append only file rewriting scheduled",
    });
    Ok(())
}

fn lastsave(peer: &mut Peer, _: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(peer.server.persistence.jobs.last_save() as i64);
    Ok(())
}

fn reload(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let option = |arg: &&[u8]| str::from_utf8(&Keyword::new(arg)).ok().and_then(Reload::from_name);
    let options = args[2..].iter().map(option).collect::<Option<Reload>>();
    let options =
        options.ok_or(Error::fixed("ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options."))?;
    if tx.caller != Caller::Client {
        return Err(Error::fixed("ERR DEBUG RELOAD is not allowed inside a transaction"));
    }
    let job = peer.server.persistence.jobs.reload(options);
    answer_after(peer, tx, outcome_of(job));
    Ok(())
}
