//! How a cluster client says that a replica may serve it.

use crate::commands::Arity::Exactly;
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{EngineFn, Transaction};
use crate::protocol::{Error, Outcome, Reply};

pub const CLUSTER_DISABLED: Error = Error::fixed("ERR This instance has cluster support disabled");

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).arity(Exactly(1)).flags(Flags::LOADING.union(Flags::STALE).union(Flags::SHARES)).fast()
}

pub const FAMILY: Family<EngineFn> = Family {
    group: Topic::Connection,
    commands: &[
        command("readonly", |tx, _, reply| choose_reads(tx, true, reply))
            .help("", "In cluster mode, lets a replica serve this connection's reads."),
        command("readwrite", |tx, _, reply| choose_reads(tx, false, reply)).help("", "Undoes READONLY."),
        command("asking", |tx, _, reply| choose_reads(tx, tx.session.reads_from_replica, reply))
            .help("", "Accepted in cluster mode, where it has no effect: slots move whole."),
    ],
};

fn choose_reads(tx: &mut Transaction, from_replica: bool, reply: &mut dyn Reply) -> Outcome {
    if !tx.config().cluster_enabled {
        return Err(CLUSTER_DISABLED);
    }
    tx.session.reads_from_replica = from_replica;
    reply.ok();
    Ok(())
}
