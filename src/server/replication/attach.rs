//! The commands with which a replica asks for the stream.

use tracing::warn;

use super::command;
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Flags};
use crate::config::{Address, HostName};
use crate::engine::{Caller, Role, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::replication::{Profile, ReplicationId, SyncRequest};
use crate::server::{Peer, ServerFn};

const INTERNAL: Flags = Flags::ADMIN.union(Flags::NO_SCRIPT);

pub const REPLCONF: Command<ServerFn> = command("replconf", replconf)
    .flags(INTERNAL.union(Flags::LOADING).union(Flags::STALE).union(Flags::ALLOW_BUSY))
    .help("[option value ...]", "Introduces a replica to its primary.");
pub const PSYNC: Command<ServerFn> = command("psync", psync)
    .arity(AtLeast(3))
    .flags(INTERNAL.union(Flags::NO_MULTI))
    .help("replicationid offset [FAILOVER]", "Turns the connection into a replication link, from an offset if it can.");
pub const SYNC: Command<ServerFn> = command("sync", |peer, tx, _, _| attach(peer, tx, None))
    .arity(Exactly(1))
    .flags(INTERNAL.union(Flags::NO_MULTI))
    .help("", "Turns the connection into a replication link that starts with a snapshot.");

fn replconf(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (options, []) = args[1..].as_chunks() else { return Err(Error::SYNTAX) };
    if let [[option, id]] = options
        && option.eq_ignore_ascii_case(b"pulse")
    {
        return super::shard::open_pulse(peer, tx, id).map(|()| reply.ok());
    }
    let introduction = &mut peer.introduction;
    for &[option, value] in options {
        match &*Keyword::new(option) {
            b"LISTENING-PORT" => introduction.port = Some(parse_port(value).ok_or(Error::NOT_AN_INTEGER)?),
            b"IP-ADDRESS" => {
                let error = Error::fixed("ERR REPLCONF ip-address must be a host name or an IP address");
                introduction.host = Some(parse_host(value).ok_or(error)?);
            }
            b"CAPA" => introduction.add_capability(value),
            b"VERSION" => introduction.set_version(value),
            b"RDB-ONLY" => introduction.snapshot_only = parse_flag(value)?,
            b"RDB-FILTER-ONLY" if value.eq_ignore_ascii_case(b"functions") => introduction.libraries_only = true,
            b"RDB-FILTER-ONLY" => return Err(Error::quoting("ERR Unsupported rdb-filter-only option: ", value, "")),
            // These mean something only on a link, and never have a reply.
            b"ACK" | b"GETACK" if tx.caller == Caller::Client => return Ok(()),
            _ => return Err(Error::quoting("ERR Unrecognized REPLCONF option: ", option, "")),
        }
    }
    reply.ok();
    Ok(())
}

pub fn parse_flag(text: &[u8]) -> Result<bool, Error> {
    match parse::integer(text)? {
        flag @ 0..=1 => Ok(flag == 1),
        _ => Err(Error::fixed("ERR value is out of range, value must between 0 and 1")),
    }
}

pub fn parse_port(text: &[u8]) -> Option<u16> {
    parse::integer(text).ok()?.try_into().ok()
}

pub fn parse_host(text: &[u8]) -> Option<String> {
    HostName::parse(str::from_utf8(text).ok()?).ok().filter(|host| !host.is_empty())
}

fn psync(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let id = ReplicationId::parse(args[1]);
    let first_byte = parse::integer(args[2]).inspect_err(|_| {
        warn!("Replica {} asks for synchronization but with a wrong offset", address_of(peer));
    })?;
    if args.get(3).is_some_and(|option| option.eq_ignore_ascii_case(b"failover")) {
        peer.server.replication.take_over(&mut tx.exclusive()?, id)?;
    }
    let position = id.zip(u64::try_from(first_byte).ok().and_then(|first_byte| first_byte.checked_sub(1)));
    attach(peer, tx, Some(if args[1] == b"?" { SyncRequest::Fresh } else { SyncRequest::Resume(position) }))
}

fn address_of(peer: &Peer) -> Address {
    let seen = || peer.addresses.remote.map_or("localhost".into(), |remote| remote.ip().to_canonical().to_string());
    Address { host: peer.introduction.host.clone().unwrap_or_else(seen), port: peer.introduction.port.unwrap_or(0) }
}

/// `SYNC` has no request.
fn attach(peer: &mut Peer, tx: &mut Transaction, request: Option<SyncRequest>) -> Outcome {
    let profile = Profile {
        address: address_of(peer),
        reached_at: crate::server::cluster::reached_at(peer),
        introduction: peer.introduction.clone(),
        acknowledges: request.is_some(),
    };
    let feed = peer.server.replication.attach(&mut tx.exclusive()?, profile, request.unwrap_or(SyncRequest::Fresh))?;
    tx.session.leave(tx.engine);
    tx.session.client.introduce(Role::Replica, None);
    peer.hand_over(tx, |socket, input| feed.run(socket, input));
    Ok(())
}
