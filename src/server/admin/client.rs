//! `CLIENT`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::prelude::*;
use crate::commands::Command;
use crate::engine::{Client, Details, Pause, PauseCause, Replies, Role, Signals, check_client_name};
use crate::text::parse_integer;

/// A command about the caller's own connection, as drivers send on connecting.
const fn own(name: &'static str, args: usize, handler: ServerFn) -> Command<ServerFn> {
    direct(name, handler).arity(Exactly(2 + args)).flags(Flags::SHARES)
}

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Connection,
    commands: &[
        own("client|id", 0, id).help("", "Returns the connection's id."),
        own("client|info", 0, info).help("", "Describes the connection."),
        own("client|getname", 0, get_name).help("", "Returns the connection's name."),
        own("client|setname", 1, set_name).help("name", "Names the connection."),
        own("client|setinfo", 2, set_info).help("LIB-NAME name | LIB-VER version", "Says which driver is in use."),
        own("client|reply", 1, set_replies).help("ON | OFF | SKIP", "Turns replies on or off, or skips the next."),
        own("client|no-touch", 1, no_touch).help("ON | OFF", "Keeps commands from counting as uses of their keys."),
        own("client|no-evict", 1, no_evict)
            .flags(Flags::ADMIN)
            .help("ON | OFF", "Exempts the connection from maxmemory-clients."),
        restricted("client|list", list)
            .arity(AtLeast(2))
            .help("[TYPE NORMAL | MASTER | REPLICA | PUBSUB] [ID id [id ...]]", "Describes connections."),
        restricted("client|kill", kill).arity(AtLeast(3)).help(
            "[ID id] [TYPE type] [USER username] [ADDR ip:port] [LADDR ip:port] [SKIPME YES | NO] [MAXAGE seconds]",
            "Closes the connections that pass every filter.",
        ),
        restricted("client|unblock", unblock)
            .arity(AtLeast(3))
            .help("id [TIMEOUT | ERROR]", "Ends another client's blocking command."),
        restricted("client|pause", pause)
            .arity(AtLeast(3))
            .help("milliseconds [WRITE | ALL]", "Holds clients' commands back for a time."),
        restricted("client|unpause", unpause).arity(Exactly(2)).help("", "Ends a pause early."),
    ],
};

fn id(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(tx.session.client.id as i64);
    Ok(())
}

fn get_name(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk_or_null(Some(&tx.session.client.name.lock()[..]).filter(|name| !name.is_empty()));
    Ok(())
}

fn set_name(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    check_client_name(b"Client names", args[2])?;
    *tx.session.client.name.lock() = args[2].to_vec();
    reply.ok();
    Ok(())
}

fn set_info(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let details = &mut *tx.session.client.details.lock();
    let field = match &*Keyword::new(args[2]) {
        b"LIB-NAME" => &mut details.library_name,
        b"LIB-VER" => &mut details.library_version,
        _ => return Err(Error::quoting("ERR Unrecognized option '", args[2], "'")),
    };
    check_client_name(args[2], args[3])?;
    *field = String::from_utf8_lossy(args[3]).into_owned();
    reply.ok();
    Ok(())
}

fn set_replies(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.session.replies = match (&*Keyword::new(args[2]), tx.session.replies) {
        (b"ON", _) => Replies::On,
        (b"OFF", _) | (b"SKIP", Replies::Off) => Replies::Off,
        (b"SKIP", _) => Replies::SkipTwo,
        _ => return Err(Error::SYNTAX),
    };
    reply.ok();
    Ok(())
}

fn on_or_off(arg: &[u8]) -> Result<bool, Error> {
    match &*Keyword::new(arg) {
        b"ON" => Ok(true),
        b"OFF" => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

fn no_touch(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.session.no_touch = on_or_off(args[2])?;
    reply.ok();
    Ok(())
}

fn no_evict(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.session.client.details.lock().no_evict = on_or_off(args[2])?;
    reply.ok();
    Ok(())
}

fn describe(tx: &Transaction, clients: &[Arc<Client>], reply: &mut dyn Reply) -> Outcome {
    tx.publish_activity();
    reply.verbatim(*b"txt", clients.iter().map(|client| client.describe() + "\n").collect::<String>().as_bytes());
    Ok(())
}

fn info(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    describe(tx, std::slice::from_ref(&tx.session.client), reply)
}

type Filter<'a> = Box<dyn Fn(&Client, &Details) -> bool + 'a>;

fn of_type<'a>(name: &[u8]) -> Result<Filter<'a>, Error> {
    let wanted = match &*Keyword::new(name) {
        b"NORMAL" => (Role::Normal, false),
        b"PUBSUB" => (Role::Normal, true),
        b"REPLICA" | b"SLAVE" => (Role::Replica, false),
        b"MASTER" | b"PRIMARY" => (Role::Primary, false),
        _ => return Err(Error::quoting("ERR Unknown client type '", name, "'")),
    };
    Ok(Box::new(move |_, details| (details.role, details.activity.is_subscribed()) == wanted))
}

fn matching(tx: &Transaction, filters: &[Filter]) -> Vec<Arc<Client>> {
    let mut clients = tx.engine.clients.all();
    clients.retain(|client| filters.iter().all(|filter| filter(client, &client.details.lock())));
    clients
}

fn list(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let clients = match (args.get(2).map(|option| Keyword::new(option)).as_deref(), args.get(3..)) {
        (None, _) => matching(tx, &[]),
        (Some(b"TYPE"), Some([name])) => matching(tx, &[of_type(name)?]),
        (Some(b"ID"), Some(ids @ [_, ..])) => {
            let ids = ids.iter().map(|id| parse_integer(id)).collect::<Option<Vec<_>>>();
            let ids = ids.ok_or(Error::fixed("ERR Invalid client ID"))?;
            ids.into_iter().filter_map(|id| tx.engine.clients.get(id as u64)).collect()
        }
        _ => return Err(Error::SYNTAX),
    };
    describe(tx, &clients, reply)
}

/// The caller itself still gets its reply.
pub fn close(tx: &mut Transaction, client: &Client) {
    if client.id == tx.session.client.id { tx.then(crate::engine::Next::Close) } else { client.signal(Signals::KILL) }
}

fn kill(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if let [address] = args[2..] {
        let found = matching(tx, &[filter(tx, b"ADDR", address)?]);
        close(tx, found.first().ok_or(Error::fixed("ERR No such client"))?);
        reply.ok();
        return Ok(());
    }
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::SYNTAX) };
    let mut filters = pairs.iter().map(|[name, value]| filter(tx, name, value)).collect::<Result<Vec<_>, _>>()?;
    if !pairs.iter().any(|[name, _]| name.eq_ignore_ascii_case(b"SKIPME")) {
        filters.push(filter(tx, b"SKIPME", b"YES")?);
    }
    let found = matching(tx, &filters);
    found.iter().for_each(|client| close(tx, client));
    reply.count(found.len());
    Ok(())
}

fn filter<'a>(tx: &Transaction, name: &[u8], value: &'a [u8]) -> Result<Filter<'a>, Error> {
    let (own_id, now) = (tx.session.client.id, tx.moment().now);
    Ok(match (&*Keyword::new(name), &*Keyword::new(value)) {
        (b"ID", _) => {
            let id = parse::at_least(1, value, Error::fixed("ERR client-id should be greater than 0"))?;
            Box::new(move |client, _| client.id == id as u64)
        }
        (b"MAXAGE", _) => {
            parse_integer(value).ok_or(Error::fixed("ERR maxage is not an integer or out of range"))?;
            let age = parse::at_least(1, value, Error::fixed("ERR maxage should be greater than 0"))?;
            Box::new(move |_, details| now.saturating_sub(details.connected_at) / 1000 >= age as u64)
        }
        (b"USER", _) => {
            tx.engine.users.get(value).ok_or_else(|| Error::quoting("ERR No such user '", value, "'"))?;
            Box::new(move |_, details| details.user.name() == value)
        }
        (b"TYPE", _) => of_type(value)?,
        (b"ADDR", _) => Box::new(move |_, details| details.address.as_bytes() == value),
        (b"LADDR", _) => Box::new(move |_, details| details.local_address.as_bytes() == value),
        (b"SKIPME", b"YES") => Box::new(move |client, _| client.id != own_id),
        (b"SKIPME", b"NO") => Box::new(|_, _| true),
        _ => return Err(Error::SYNTAX),
    })
}

fn unblock(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let signal = match args.get(3).map(|reason| Keyword::new(reason)).as_deref() {
        _ if args.len() > 4 => return Err(Error::wrong_arity("client|unblock")),
        None | Some(b"TIMEOUT") => Signals::UNBLOCK,
        Some(b"ERROR") => Signals::UNBLOCK_WITH_ERROR,
        _ => return Err(Error::fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let client = tx.engine.clients.get(parse::integer(args[2])? as u64);
    let blocked = client.filter(|client| client.is_blocked.swap(false, Relaxed));
    reply.count(blocked.inspect(|client| client.signal(signal)).iter().len());
    Ok(())
}

fn pause(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let all = match args.get(3).map(|mode| Keyword::new(mode)).as_deref() {
        _ if args.len() > 4 => return Err(Error::wrong_arity("client|pause")),
        None | Some(b"ALL") => true,
        Some(b"WRITE") => false,
        _ => return Err(Error::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let millis = parse_integer(args[2]).ok_or(Error::fixed("ERR timeout is not an integer or out of range"))?;
    let time = Duration::from_millis(millis.try_into().map_err(|_| Error::fixed("ERR timeout is negative"))?);
    tx.engine.pause(PauseCause::Client, Pause { all, until: Instant::now().checked_add(time) });
    reply.ok();
    Ok(())
}

fn unpause(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.unpause(PauseCause::Client);
    reply.ok();
    Ok(())
}
