//! `CONFIG`.

use std::sync::Arc;

use tracing::{info, warn};

use super::prelude::*;
use crate::config::{Config, Line, SetError};
use crate::engine::Stats;
use crate::server::persistence::answer_once_log_is_switched;
use crate::server::process::{configure_log, raise_file_limit};
use crate::server::tls::Tls;

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        restricted("config|get", get).arity(AtLeast(3)).help("pattern [pattern ...]", "Returns settings."),
        restricted("config|set", set)
            .arity(AtLeast(4))
            .help("name value [name value ...]", "Changes all of these settings, or none."),
        restricted("config|rewrite", rewrite).arity(Exactly(2)).help("", "Saves the settings to the config file."),
        restricted("config|resetstat", reset_statistics).arity(Exactly(2)).help("", "Clears the counters of INFO."),
    ],
};

fn get(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let found = tx.config().matching(&args[2..]);
    reply.map(found.len());
    found.iter().for_each(|(name, value)| text_field(reply, name, value));
    Ok(())
}

fn set(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (changes, []) = args[2..].as_chunks() else { return Err(Error::SYNTAX) };
    let config = tx.config().with_changes(changes, tx.session.is_permitted(tx.config().enable_protected_configs))?;
    let named =
        |start: &str| changes.iter().map(|it| it[0]).find(|it| it.to_ascii_lowercase().starts_with(start.as_bytes()));
    let refuse = |name: &[u8], reason| SetError::Refused { name: name.to_vec(), reason };

    crate::replication::Failover::check(&config).map_err(|reason| refuse(changes[0][0], reason.to_owned()))?;
    let announcing = ["replica-announce", "slave-announce", "cluster-announce"].into_iter().find_map(named);
    if let Some(name) = announcing.filter(|_| config.coordinator.is_some()) {
        return Err(refuse(name, "with a coordinator, it is read only at the start".into()).into());
    }
    if let Some(name) = named("maxclients") {
        let room = raise_file_limit(config.maxclients);
        if room < config.maxclients {
            return Err(refuse(name, format!("the open-file limit leaves room for only {room} clients")).into());
        }
    }
    // Setting a file's name again, even to what it was, is how a renewed certificate is loaded.
    let tls = named("tls-").map(|name| Tls::load(&config).map_err(|error| refuse(name, format!("{error:#}"))));
    let tls = tls.transpose()?;

    tx.exclusive()?.set_config(config);
    peer.server.replication.configured();
    configure_log(tx.config());
    tx.engine.clients.evict(tx.config());
    if let Some(tls) = tls {
        peer.server.admin.tls.store(Arc::new(tls));
    }
    if named("requirepass").is_some() {
        tx.engine.users.set_default_password(tx.config().requirepass.as_deref());
    }
    if named("appendonly").is_none() || !answer_once_log_is_switched(peer, tx) {
        reply.ok();
    }
    Ok(())
}

fn rewrite(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let mut config = Config::clone(tx.config());
    if config.file.is_none() {
        return Err(Error::fixed("ERR The server is running without a config file"));
    }
    if config.aclfile.is_none() {
        config.users = tx.engine.users.lines().into_iter().map(|words| Line { place: String::new(), words }).collect();
    }
    if let Err(error) = config.rewrite_file() {
        warn!("CONFIG REWRITE failed: {error}");
        return Err(Error::new(format!("ERR Rewriting config file: {error}")));
    }
    peer.server.replication.config_rewritten(&config);
    info!("Rewrote the config file");
    reply.ok();
    Ok(())
}

fn reset_statistics(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (server, engine) = (&peer.server, tx.engine);
    engine.scripts.reset_statistics(&tx.state()?.catalogue);
    tx.settle_stats();
    engine.stats().for_each(Stats::reset);
    engine.clients.totals.reset();
    crate::store::reclaim::reset_statistics();
    server.replication.reset_statistics();
    engine.denials.lock().totals = Default::default();
    server.admin.samples.lock().reset(server);
    reply.ok();
    Ok(())
}
