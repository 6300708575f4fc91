//! The commands with which a replica asks for the stream.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use moonwake_resp::write_request;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use super::feed::{self, Start};
use super::replica::{Attachment, Phase, Progress, Replica};
use super::{CAPABILITY, State, command, full_sync, role};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Flags};
use crate::config::{Address, HostName};
use crate::engine::{Caller, Catalogue, Conditions, Role, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::replication::{Reader, ReplicationId};
use crate::server::{Peer, Server, ServerFn};

const INTERNAL: Flags = Flags::ADMIN.union(Flags::NO_SCRIPT);

pub const REPLCONF: Command<ServerFn> = command("replconf", replconf)
    .flags(INTERNAL.union(Flags::LOADING).union(Flags::STALE).union(Flags::ALLOW_BUSY))
    .help("[option value ...]", "Introduces a replica to its primary.");
pub const PSYNC: Command<ServerFn> = command("psync", psync)
    .arity(AtLeast(3))
    .flags(INTERNAL.union(Flags::NO_MULTI))
    .help("replicationid offset [FAILOVER]", "Turns the connection into a replication link, from an offset if it can.");
pub const SYNC: Command<ServerFn> = command("sync", |peer, tx, _, _| attach(peer, tx, Request::Sync))
    .arity(Exactly(1))
    .flags(INTERNAL.union(Flags::NO_MULTI))
    .help("", "Turns the connection into a replication link that starts with a snapshot.");

fn replconf(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (options, []) = args[1..].as_chunks() else { return Err(Error::SYNTAX) };
    let introduction = &mut peer.introduction;
    for &[option, value] in options {
        match &*Keyword::new(option) {
            b"LISTENING-PORT" => introduction.port = Some(parse_port(value).ok_or(Error::NOT_AN_INTEGER)?),
            b"IP-ADDRESS" => {
                let error = Error::fixed("ERR REPLCONF ip-address must be a host name or an IP address");
                introduction.host = Some(parse_host(value).ok_or(error)?);
            }
            b"CAPA" => {
                introduction.takes_marked_snapshot |= value.eq_ignore_ascii_case(b"eof");
                introduction.takes_new_id |= value.eq_ignore_ascii_case(b"psync2");
                introduction.is_moonwake |= value == CAPABILITY.as_bytes();
                if let Some(id) = value.strip_prefix(super::cluster::ID_CAPABILITY.as_bytes()) {
                    introduction.node_id = hex::decode(id).ok().filter(|id| id.len() == 20).map(hex::encode);
                }
            }
            // Only Valkey sends its version.
            b"VERSION" => introduction.is_valkey = true,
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

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Sync,
    /// `PSYNC ? -1`.
    Fresh,
    /// Holds no position if the one named cannot be of any history.
    Resume(Option<(ReplicationId, u64)>),
}

fn psync(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let id = ReplicationId::parse(args[1]);
    let first_byte = parse::integer(args[2]).inspect_err(|_| {
        warn!("Replica {} asks for synchronization but with a wrong offset", address_of(peer));
    })?;
    if args.get(3).is_some_and(|option| option.eq_ignore_ascii_case(b"failover")) {
        if !tx.engine.status.has(Conditions::REPLICA) {
            return Err(Error::fixed("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        let mut state = peer.server.replication.state.lock();
        if id != Some(state.history.id()) {
            return Err(Error::fixed("ERR PSYNC FAILOVER replid must match my replid."));
        }
        role::promote(&peer.server, &mut state, tx)?;
    }
    let position = id.zip(u64::try_from(first_byte).ok().and_then(|first_byte| first_byte.checked_sub(1)));
    attach(peer, tx, if args[1] == b"?" { Request::Fresh } else { Request::Resume(position) })
}

fn address_of(peer: &Peer) -> Address {
    let seen = || peer.addresses.remote.map_or("localhost".into(), |remote| remote.ip().to_canonical().to_string());
    Address { host: peer.introduction.host.clone().unwrap_or_else(seen), port: peer.introduction.port.unwrap_or(0) }
}

fn attach(peer: &mut Peer, tx: &mut Transaction, request: Request) -> Outcome {
    let (server, address, introduction) = (peer.server.clone(), address_of(peer), peer.introduction.clone());
    let Server { engine, replication, .. } = &*server;
    if engine.status.has(Conditions::LINK_DOWN) {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    if introduction.libraries_only && !introduction.snapshot_only {
        return Err(Error::fixed("ERR Filtered replicas must be RDB-only"));
    }
    let offset = tx.publish_effects();
    let catalogue = &tx.state()?.catalogue;
    let mut state = replication.state.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
    }
    let mut earliest = 0;
    if introduction.is_stock() {
        if let Some(obstacle) = catalogue.libraries.iter().find_map(|library| library.stock_obstacle()) {
            warn!("Refusing replica {address}: {obstacle}");
            return Err(Error::new(format!("ERR {obstacle}")));
        }
        state.extensions.look(catalogue, offset);
        earliest = state.extensions.end;
    }
    let can_resume = |id, from| {
        let was_followed = state.synced_as.is_none_or(|synced_as| !state.history.is_older(id, synced_as));
        was_followed && (earliest..=offset).contains(&from) && state.history.includes(id, from)
    };
    let resumed = match request {
        Request::Resume(Some((id, from))) if can_resume(id, from) => {
            replication.backlog.reader(from).map(|reader| resume(&state, catalogue, peer, reader))
        }
        _ => None,
    };
    drop(state);

    replication.keep_backlog(tx.config());
    let stats = &replication.stats;
    let phase = if resumed.is_some() { Phase::Online } else { Phase::AwaitingSnapshot };
    info!("Replica {address} gets a {} resync", if resumed.is_some() { "partial" } else { "full" });
    let replica = Replica {
        client: tx.session.client.clone(),
        acknowledges: request != Request::Sync,
        progress: Mutex::new(Progress { phase, applied: None, durable: None, last_heard: Instant::now() }),
        first_ack: Notify::new(),
        address,
        introduction,
    };
    let attachment = Attachment::new(server.clone(), replica);
    let start = match resumed {
        Some(start) => {
            stats.partial_syncs.fetch_add(1, Relaxed);
            start
        }
        None => {
            stats.full_syncs.fetch_add(1, Relaxed);
            stats.refused_partial_syncs.fetch_add(matches!(request, Request::Resume(_)).into(), Relaxed);
            Start::Full(full_sync::join(&attachment, tx)?)
        }
    };
    tx.session.leave(engine);
    tx.session.client.introduce(Role::Replica, None);
    peer.hand_over(tx, |socket, input| feed::run(attachment, start, socket, input));
    Ok(())
}

fn resume(state: &State, catalogue: &Catalogue, peer: &Peer, reader: Reader) -> Start {
    let mut opening = if peer.introduction.is_moonwake { preface(state, catalogue) } else { Vec::new() };
    let id = if peer.introduction.takes_new_id { format!(" {}", state.history.id()) } else { String::new() };
    opening.extend(format!("+CONTINUE{id}\r\n").bytes());
    Start::Partial { opening, reader }
}

/// What Redis's protocol has no place for: the ancestry, for tokens, and the scripts, which no disk keeps.
pub fn preface(state: &State, catalogue: &Catalogue) -> Vec<u8> {
    let (history, scripts, mut bytes) = (state.history.to_string(), catalogue.scripts(), Vec::new());
    let items: Vec<_> = [history.as_bytes()].into_iter().chain(scripts.kept().map(|script| script.source())).collect();
    write_request(&mut bytes, &items);
    bytes
}

/// Where the stream may hold a library that stock servers cannot load, even one that has been deleted since.
#[derive(Default)]
pub struct Extensions {
    seen: u64,
    /// There is none past this offset.
    pub end: u64,
}

impl Extensions {
    /// Returns whether any has been loaded since the last look, which was somewhere before `offset`.
    pub fn look(&mut self, catalogue: &Catalogue, offset: u64) -> bool {
        let is_news = std::mem::replace(&mut self.seen, catalogue.extended_loads) != self.seen;
        if is_news {
            self.end = offset;
        }
        is_news
    }
}
