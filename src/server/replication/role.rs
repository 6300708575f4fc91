//! The commands that show and change the role.

use std::time::Duration;

use super::attach::{parse_host, parse_port};
use super::command;
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags};
use crate::config::Address;
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::replication::SwitchoverPlan;
use crate::server::{Peer, ServerFn};

const fn role_command(name: &'static str) -> Command<ServerFn> {
    command(name, replicaof).arity(Exactly(3)).flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::STALE))
}

pub const REPLICAOF: Command<ServerFn> =
    role_command("replicaof").help("host port | NO ONE", "Makes the server a replica of another, or a primary.");
pub const SLAVEOF: Command<ServerFn> = role_command("slaveof").help("host port | NO ONE", "The same as REPLICAOF.");
pub const ROLE: Command<ServerFn> = command("role", role)
    .arity(Exactly(1))
    .fast()
    .flags(Flags::NO_SCRIPT.union(Flags::LOADING).union(Flags::STALE).union(Flags::DANGEROUS).union(Flags::SHARES))
    .help("", "Says whether the server is a primary or a replica, and of whom.");
pub const FAILOVER: Command<ServerFn> = command("failover", failover)
    .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::STALE))
    .help("[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]", "Swaps roles with a replica, losing no write.");

fn role(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    peer.server.replication.write_role(tx.publish_effects(), reply);
    Ok(())
}

fn replicaof(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let is_promotion = args[1].eq_ignore_ascii_case(b"no") && args[2].eq_ignore_ascii_case(b"one");
    let primary = match is_promotion {
        true => None,
        false => Some(Address {
            port: parse_port(args[2]).ok_or(Error::fixed("ERR Invalid master port"))?,
            host: parse_host(args[1]).ok_or(Error::fixed("ERR Invalid master host"))?,
        }),
    };
    match peer.server.replication.set_role(&mut tx.exclusive()?, primary)? || is_promotion {
        true => reply.ok(),
        false => reply.status(b"OK Already connected to specified master"),
    }
    Ok(())
}

fn failover(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match &args[1..] {
        [option] if option.eq_ignore_ascii_case(b"abort") => {
            peer.server.replication.abort_switchover(&mut tx.exclusive()?)?
        }
        options => peer.server.replication.begin_switchover(parse_plan(options)?)?,
    }
    reply.ok();
    Ok(())
}

fn parse_plan(options: Args) -> Result<SwitchoverPlan, Error> {
    let (mut plan, options) = (SwitchoverPlan::default(), &mut options.iter());
    while let Some(option) = options.next() {
        match &*Keyword::new(option) {
            b"TIMEOUT" if plan.timeout.is_none() => match parse::integer(parse::value(options)?)? {
                millis @ 1.. => plan.timeout = Some(Duration::from_millis(millis as u64)),
                _ => return Err(Error::fixed("ERR FAILOVER timeout must be greater than 0")),
            },
            b"TO" if plan.target.is_none() => {
                let host = String::from_utf8_lossy(parse::value(options)?).into_owned();
                let port = parse_port(parse::value(options)?).ok_or(Error::NOT_AN_INTEGER)?;
                plan.target = Some(Address { host, port });
            }
            b"FORCE" if !plan.force => plan.force = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(plan)
}
