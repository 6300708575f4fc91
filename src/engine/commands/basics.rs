//! The commands that concern only the caller's own connection, and the time.

use crate::acl::{CallSite, DEFAULT_USER};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Caller, Conditions, EngineFn, Next, Session, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Protocol, REDIS_VERSION, Reply, parse};
use crate::text::parse_integer;

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::SHARES).fast()
}

/// `SLOWLOG` and `ACL LOG` keep copies of a name.
const MAX_NAME_LEN: usize = 64 * 1024;

const NO_DATA: Flags = Flags::LOADING.union(Flags::STALE);
const ALWAYS: Flags = NO_DATA.union(Flags::NO_SCRIPT).union(Flags::NO_AUTH).union(Flags::ALLOW_BUSY);
const AT_ONCE: Flags = ALWAYS.union(Flags::SUBSCRIBED).union(Flags::NOT_QUEUED);

pub const CONNECTION: Family<EngineFn> = Family {
    group: Topic::Connection,
    commands: &[
        command("ping", ping).flags(Flags::SUBSCRIBED).help("[message]", "Checks that the server answers."),
        command("echo", echo).arity(Exactly(2)).flags(NO_DATA).help("message", "Returns its argument."),
        command("select", select).arity(Exactly(2)).flags(NO_DATA).help("index", "Changes the database."),
        command("hello", hello).flags(ALWAYS).help(
            "[protover [AUTH username password] [SETNAME name]]",
            "Chooses the protocol and describes the server.",
        ),
        command("auth", auth).arity(AtLeast(2)).flags(ALWAYS).help("[username] password", "Logs in."),
        command("quit", quit).flags(AT_ONCE).help("", "Closes the connection."),
        command("reset", reset).arity(Exactly(1)).flags(AT_ONCE).help("", "Makes the connection as good as new."),
    ],
};

pub const SERVER: Family<EngineFn> = Family {
    group: Topic::Server,
    commands: &[command("time", time).arity(Exactly(1)).flags(NO_DATA).help("", "Returns the server's time.")],
};

fn ping(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[1..] {
        [_, _, ..] => return Err(Error::wrong_arity("ping")),
        _ if tx.session.is_subscribed() && reply.protocol() == Protocol::Resp2 => {
            reply.array(2);
            reply.bulk(b"pong");
            reply.bulk(args.get(1).copied().unwrap_or_default());
        }
        [message] => reply.bulk(message),
        [] => reply.status(b"PONG"),
    }
    Ok(())
}

fn echo(_: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(args[1]);
    Ok(())
}

fn select(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    if tx.config().cluster_enabled && parse::integer(args[1])? != 0 {
        return Err(Error::fixed("ERR SELECT is not allowed in cluster mode"));
    }
    tx.session.db = parse::database(args[1], tx.config().databases)?;
    reply.ok();
    Ok(())
}

fn time(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let micros = tx.unix_micros() as i64;
    reply.array(2);
    reply.bulk_integer(micros / 1_000_000);
    reply.bulk_integer(micros % 1_000_000);
    Ok(())
}

/// Names appear in `CLIENT LIST`, between spaces.
pub fn check_client_name(what: &[u8], name: &[u8]) -> Outcome {
    match name.iter().all(u8::is_ascii_graphic) {
        _ if name.len() > MAX_NAME_LEN => Err(Error::quoting("ERR ", what, " cannot be longer than 64 KiB.")),
        true => Ok(()),
        false => Err(Error::quoting("ERR ", what, " cannot contain spaces, newlines or special characters.")),
    }
}

fn log_in(tx: &mut Transaction, attempt: [&[u8]; 3]) -> Outcome {
    let place = if tx.caller == Caller::Exec { CallSite::Exec } else { CallSite::TopLevel };
    let user = tx.gate().authenticate(tx.session, place, attempt)?;
    tx.session.client.details.lock().user = user.clone();
    (tx.session.user, tx.session.needs_login) = (user, false);
    Ok(())
}

fn auth(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[1..] {
        [_] if tx.engine.users.default_user().rules().needs_no_password() => Err(Error::fixed(
            "ERR AUTH <password> called without any password configured for the default user. Are you sure your \
             configuration is correct?",
        )),
        [password] => log_in(tx, [args[0], DEFAULT_USER, password]),
        [name, password] => log_in(tx, [args[0], name, password]),
        _ => Err(Error::SYNTAX),
    }?;
    reply.ok();
    Ok(())
}

fn hello(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let protocol = match args.get(1).map(|version| parse_integer(version)) {
        None => reply.protocol(),
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::fixed("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::fixed("ERR Protocol version is not an integer or out of range")),
    };
    let (mut options, mut name, mut login) = (args.get(2..).unwrap_or_default(), None, None);
    while let [option, rest @ ..] = options {
        options = match (&*Keyword::new(option), rest) {
            (b"SETNAME", [value, rest @ ..]) => {
                check_client_name(b"Client names", value)?;
                name = Some(value);
                rest
            }
            (b"AUTH", [user, password, rest @ ..]) => {
                login = Some((user, password));
                rest
            }
            _ => return Err(Error::quoting("ERR Syntax error in HELLO option '", option, "'")),
        };
    }
    if let Some((user, password)) = login {
        log_in(tx, [args[0], user, password])?;
    }
    if tx.session.needs_login {
        return Err(Error::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> \
             <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        *tx.session.client.name.lock() = name.to_vec();
    }
    tx.session.client.set_protocol(protocol);
    reply.set_protocol(protocol);
    describe_server(tx, reply);
    Ok(())
}

fn describe_server(tx: &Transaction, reply: &mut dyn Reply) {
    reply.map(7);
    reply.texts(&["server", "redis", "version", REDIS_VERSION, "proto"]);
    reply.integer(if reply.protocol() == Protocol::Resp2 { 2 } else { 3 });
    reply.texts(&["id"]);
    reply.integer(tx.session.client.id as i64);
    let mode = if tx.config().cluster_enabled { "cluster" } else { "standalone" };
    let is_starting = tx.config().coordinator.is_some() && tx.engine.status.has(Conditions::LOADING);
    let role = if is_starting || tx.engine.status.has(Conditions::REPLICA) { "replica" } else { "master" };
    reply.texts(&["mode", mode, "role", role, "modules"]);
    reply.array(0);
}

fn quit(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    tx.then(Next::Close);
    reply.ok();
    Ok(())
}

fn reset(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let engine = tx.engine;
    tx.session.leave(engine);
    if let Ok(state) = tx.state_mut() {
        engine.leftovers.clear_away(state);
    }
    *tx.session = Session::new(tx.session.client.clone(), tx.session.is_local, engine);
    tx.session.client.name.lock().clear();
    tx.session.client.details.lock().no_evict = false;
    tx.session.client.set_protocol(Protocol::Resp2);
    reply.set_protocol(Protocol::Resp2);
    reply.status(b"RESET");
    Ok(())
}
