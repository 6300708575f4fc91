//! `CLIENT TRACKING` and the commands that go with it.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{CacheOptions, Scope};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Caller, EngineFn, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};

const fn command(name: &'static str, handler: EngineFn) -> Command<EngineFn> {
    Command::new(name, handler).flags(Flags::NO_SCRIPT.union(Flags::LOADING).union(Flags::STALE))
}

pub const FAMILY: Family<EngineFn> = Family {
    group: Topic::Connection,
    commands: &[
        command("client|tracking", tracking).arity(AtLeast(3)).help(
            "ON | OFF [REDIRECT id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
            "Has the server say when keys that the client caches have changed.",
        ),
        command("client|caching", caching)
            .arity(Exactly(3))
            .flags(Flags::SHARES)
            .help("YES | NO", "Says whether the keys of the next command or transaction will be cached."),
        command("client|getredir", redirection)
            .arity(Exactly(2))
            .flags(Flags::SHARES)
            .help("", "Returns the client that gets this one's invalidations."),
        command("client|trackinginfo", info)
            .arity(Exactly(2))
            .flags(Flags::SHARES)
            .help("", "Describes the connection's tracking."),
    ],
};

#[derive(Default)]
struct TrackingRequest<'a> {
    redirect: Option<u64>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

impl<'a> TrackingRequest<'a> {
    fn parse(tx: &Transaction, options: Args<'a>) -> Result<Self, Error> {
        let (mut request, mut options) = (Self::default(), options.iter());
        while let Some(option) = options.next() {
            match &*Keyword::new(option) {
                b"REDIRECT" => {
                    let id = parse::value(&mut options)?;
                    if request.redirect.is_some() {
                        return Err(Error::fixed("ERR A client can only redirect to a single other client"));
                    }
                    let target = tx.engine.clients.get(parse::integer(id)? as u64);
                    let target = target.ok_or(Error::fixed("ERR The client ID you want redirect to does not exist"))?;
                    request.redirect = Some(target.id);
                }
                b"PREFIX" => request.prefixes.push(parse::value(&mut options)?),
                b"BCAST" => request.broadcast = true,
                b"OPTIN" => request.opt_in = true,
                b"OPTOUT" => request.opt_out = true,
                b"NOLOOP" => request.no_loop = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(request)
    }

    fn scope(&self, before: Option<Scope>) -> Result<Scope, Error> {
        let switch = |what| {
            Error::new(format!(
                "ERR You can't switch {what} before disabling tracking for this client, and then re-enabling it with a \
                 different mode."
            ))
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err(Error::fixed("ERR PREFIX option requires BCAST mode to be enabled"));
        }
        if before.is_some_and(|scope| (scope == Scope::Broadcast) != self.broadcast) {
            return Err(switch("BCAST mode on/off"));
        }
        match (self.broadcast, self.opt_in, self.opt_out, before) {
            (true, false, false, _) => Ok(Scope::Broadcast),
            (true, ..) => Err(Error::fixed("ERR OPTIN and OPTOUT are not compatible with BCAST")),
            (_, true, true, _) => Err(Error::fixed("ERR You can't specify both OPTIN mode and OPTOUT mode")),
            (_, true, _, Some(Scope::OptOut)) | (_, _, true, Some(Scope::OptIn)) => Err(switch("OPTIN/OPTOUT mode")),
            (_, true, ..) => Ok(Scope::OptIn),
            (_, _, true, _) => Ok(Scope::OptOut),
            _ => Ok(Scope::AllRead),
        }
    }

    /// The prefixes to add to those that the client has.
    fn new_prefixes(&self, existing: Option<&BTreeSet<Arc<[u8]>>>) -> Result<BTreeSet<Arc<[u8]>>, Error> {
        let overlap = |prefix: &[u8], with: &str, other: &[u8]| {
            let end = b"'. Prefixes for a single client must not overlap.";
            Error::new(
                [b"ERR Prefix '", prefix, b"' overlaps with ", with.as_bytes(), b" prefix '", other, end].concat(),
            )
        };
        let mut added = BTreeSet::new();
        for prefix in &self.prefixes {
            if let Some(other) = existing.and_then(|existing| overlapping(existing, prefix)) {
                return Err(overlap(prefix, "an existing", other));
            }
            if let Some(earlier) = overlapping(&added, prefix) {
                return Err(overlap(earlier, "another provided", prefix));
            }
            added.insert(Arc::from(*prefix));
        }
        if self.broadcast && added.is_empty() {
            added.insert(Arc::default());
        }
        Ok(added)
    }
}

/// Only its neighbours can overlap a prefix, unless the empty one is there.
fn overlapping<'p>(prefixes: &'p BTreeSet<Arc<[u8]>>, prefix: &[u8]) -> Option<&'p [u8]> {
    let before = prefixes.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = prefixes.range::<[u8], _>((Included(prefix), Unbounded)).next();
    let mut candidates = [prefixes.first(), before, after].into_iter().flatten().map(|other| &**other);
    candidates.find(|other| other.starts_with(prefix) || prefix.starts_with(other))
}

fn tracking(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let request = TrackingRequest::parse(tx, &args[3..])?;
    match &*Keyword::new(args[2]) {
        b"ON" => start(tx, &request)?,
        b"OFF" => tx.session.stop_caching(tx.engine),
        _ => return Err(Error::SYNTAX),
    }
    reply.ok();
    Ok(())
}

fn start(tx: &mut Transaction, request: &TrackingRequest) -> Outcome {
    let (invalidation, before) = (&tx.engine.invalidation, tx.session.cache.as_ref());
    let scope = request.scope(before.map(|cache| cache.scope))?;
    let prefixes = request.new_prefixes(before.map(|cache| &cache.prefixes))?;
    tx.state_mut()?.store.trail().is_kept = true;

    invalidation.clients.fetch_add(tx.session.cache.is_none().into(), Relaxed);
    let (client, cache) = (&tx.session.client, tx.session.cache.get_or_insert_default());
    let (redirect, skips_own_writes) = (request.redirect, request.no_loop);
    client.details.lock().cache = Some(CacheOptions { scope, redirect, is_redirect_broken: false, skips_own_writes });
    prefixes.iter().for_each(|prefix| invalidation.prefixes.lock().add(prefix.clone(), client));
    cache.scope = scope;
    prefixes.difference(&cache.prefixes).for_each(|prefix| client.held_names.add(prefix));
    cache.prefixes.extend(prefixes);
    Ok(())
}

fn caching(tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let cache = tx.session.cache.as_mut().ok_or(Error::fixed(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    match (&*Keyword::new(args[2]), cache.scope) {
        (b"YES", Scope::OptIn) | (b"NO", Scope::OptOut) if tx.caller == Caller::Client => cache.opts_next = true,
        (b"YES", Scope::OptIn) | (b"NO", Scope::OptOut) => cache.opts_now = true,
        (b"YES", _) => {
            return Err(Error::fixed("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."));
        }
        (b"NO", _) => {
            return Err(Error::fixed("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."));
        }
        _ => return Err(Error::SYNTAX),
    }
    reply.ok();
    Ok(())
}

fn redirection(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(tx.session.client.details.lock().redirection());
    Ok(())
}

fn info(tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (details, cache) = (tx.session.client.details.lock(), tx.session.cache.as_ref());
    let (options, opts) = (details.cache.unwrap_or_default(), cache.is_some_and(|cache| cache.opts_next));
    let flags = [
        (if cache.is_some() { "on" } else { "off" }, true),
        ("bcast", options.scope == Scope::Broadcast),
        ("optin", options.scope == Scope::OptIn),
        ("caching-yes", options.scope == Scope::OptIn && opts),
        ("optout", options.scope == Scope::OptOut),
        ("caching-no", options.scope == Scope::OptOut && opts),
        ("noloop", options.skips_own_writes),
        ("broken_redirect", options.is_redirect_broken),
    ];
    let flags: Vec<_> = flags.iter().filter(|(_, holds)| *holds).map(|(name, _)| *name).collect();
    reply.map(3);
    reply.bulk(b"flags");
    reply.set(flags.len());
    reply.texts(&flags);
    reply.bulk(b"redirect");
    reply.integer(details.redirection());
    reply.bulk(b"prefixes");
    reply.array(cache.map_or(0, |cache| cache.prefixes.len()));
    cache.iter().flat_map(|cache| &cache.prefixes).for_each(|prefix| reply.bulk(prefix));
    Ok(())
}
