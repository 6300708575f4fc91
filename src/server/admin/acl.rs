//! `ACL`.

use std::path::Path;

use super::client::close;
use super::prelude::*;
use crate::acl::{Categories, Selector};
use crate::config::replace_file;
use crate::engine::{Subscription, unix_millis};

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Server,
    commands: &[
        restricted("acl|setuser", set_user).arity(AtLeast(3)).help("username [rule ...]", "Creates or changes a user."),
        restricted("acl|getuser", get_user).arity(Exactly(3)).help("username", "Describes a user."),
        restricted("acl|deluser", delete_users)
            .arity(AtLeast(3))
            .help("username [username ...]", "Removes users and closes their connections."),
        restricted("acl|list", list).arity(Exactly(2)).help("", "Returns every user's rules."),
        restricted("acl|users", users).arity(Exactly(2)).help("", "Returns every user's name."),
        restricted("acl|load", load).arity(Exactly(2)).help("", "Replaces the users with those of the ACL file."),
        restricted("acl|save", save).arity(Exactly(2)).help("", "Writes the users to the ACL file."),
        restricted("acl|log", log).arity(AtLeast(2)).help("[count | RESET]", "Returns the latest refusals."),
        restricted("acl|dryrun", dry_run)
            .arity(AtLeast(4))
            .help("username command [arg ...]", "Says whether a user may make a call."),
        direct("acl|whoami", who_am_i).arity(Exactly(2)).help("", "Returns the connection's user."),
        direct("acl|cat", categories)
            .arity(AtLeast(2))
            .help("[category]", "Lists the categories, or the commands of one."),
        direct("acl|genpass", generate_password).arity(AtLeast(2)).help("[bits]", "Returns a random password."),
    ],
};

fn set_user(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    tx.engine.users.set(args[2], &args[3..], tx.config())?;
    close_forbidden_subscribers(tx)?;
    reply.ok();
    Ok(())
}

fn delete_users(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(tx.engine.users.delete(&args[2..])?);
    close_clients_of_deleted_users(tx);
    Ok(())
}

fn close_clients_of_deleted_users(tx: &mut Transaction) {
    let clients = tx.engine.clients.all();
    clients.iter().filter(|client| client.details.lock().user.is_deleted()).for_each(|client| close(tx, client));
}

fn close_forbidden_subscribers(tx: &mut Transaction) -> Outcome {
    let mut forbidden = Vec::new();
    for kind in Subscription::ALL {
        for (name, clients) in tx.state()?.channels.of(kind) {
            let clients = clients.values().cloned();
            let is_pattern = kind == Subscription::Pattern;
            forbidden.extend(clients.filter(|it| !it.details.lock().user.rules().allows_channel(name, is_pattern)));
        }
    }
    forbidden.iter().for_each(|client| close(tx, client));
    Ok(())
}

fn get_user(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Some(rules) = tx.engine.users.get(args[2]).map(|user| user.rules()) else {
        reply.null();
        return Ok(());
    };
    let describe = |reply: &mut dyn Reply, selector: &Selector| {
        text_field(reply, "commands", selector.command_rules().join(&b' '));
        text_field(reply, "keys", selector.key_rules().join(&b' '));
        text_field(reply, "channels", selector.channel_rules().join(&b' '));
        selector.database_rule().inspect(|rule| text_field(reply, "databases", rule));
    };
    let fields = |selector: &Selector| 3 + usize::from(selector.database_rule().is_some());
    reply.map(3 + fields(&rules.selectors()[0]));
    reply.bulk(b"flags");
    reply.set(rules.flags().len());
    rules.flags().iter().for_each(|flag| reply.bulk(flag.as_bytes()));
    reply.bulk(b"passwords");
    bulks(reply, rules.password_hashes());
    describe(reply, &rules.selectors()[0]);
    reply.bulk(b"selectors");
    reply.array(rules.selectors().len() - 1);
    for selector in &rules.selectors()[1..] {
        reply.map(fields(selector));
        describe(reply, selector);
    }
    Ok(())
}

fn user_lines(tx: &Transaction) -> Vec<Vec<u8>> {
    tx.engine.users.lines().iter().map(|words| [b"user ", &words.join(&b' ')[..]].concat()).collect()
}

fn list(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    bulks(reply, user_lines(tx));
    Ok(())
}

fn users(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    bulks(reply, tx.engine.users.all().iter().map(|user| user.name()));
    Ok(())
}

fn who_am_i(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(tx.session.user.name());
    Ok(())
}

fn acl_file<'a>(tx: &'a Transaction) -> Result<&'a Path, Error> {
    tx.config().aclfile.as_deref().ok_or(Error::fixed(
        "ERR This Redis instance is not configured to use an ACL file. Set aclfile, or save users with CONFIG REWRITE.",
    ))
}

fn load(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let loaded = tx.engine.users.load_file(acl_file(tx)?, tx.config());
    loaded.map_err(|error| Error::new(format!("ERR {error}. No user was changed.")))?;
    close_clients_of_deleted_users(tx);
    close_forbidden_subscribers(tx)?;
    reply.ok();
    Ok(())
}

fn save(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let mut text = user_lines(tx).join(&b'\n');
    text.push(b'\n');
    replace_file(acl_file(tx)?, &text).map_err(|error| Error::new(format!("ERR Cannot save the ACL file: {error}")))?;
    reply.ok();
    Ok(())
}

fn log(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let entries = &mut tx.engine.denials.lock().entries;
    let count = match args[2..] {
        [] => 10,
        [reset] if reset.eq_ignore_ascii_case(b"reset") => {
            entries.clear();
            reply.ok();
            return Ok(());
        }
        [count] => parse::integer(count)?.max(0) as usize,
        _ => return Err(Error::wrong_arity("acl|log")),
    };
    reply.array(count.min(entries.len()));
    for entry in entries.iter().take(count) {
        reply.map(10);
        integer_field(reply, "count", entry.count as i64);
        text_field(reply, "reason", entry.reason.name());
        text_field(reply, "context", entry.place.name());
        text_field(reply, "object", &entry.object);
        text_field(reply, "username", &entry.user);
        reply.bulk(b"age-seconds");
        reply.double(unix_millis().saturating_sub(entry.last_seen) as f64 / 1000.0);
        text_field(reply, "client-info", &entry.client);
        integer_field(reply, "entry-id", entry.id as i64);
        integer_field(reply, "timestamp-created", entry.first_seen as i64);
        integer_field(reply, "timestamp-last-updated", entry.last_seen as i64);
    }
    Ok(())
}

fn dry_run(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (name, call) = (args[2], &args[3..]);
    let user = tx.engine.users.get(name).ok_or_else(|| Error::quoting("ERR User '", name, "' not found"))?;
    let entry = tx.engine.table.find(call).ok_or_else(|| Error::quoting("ERR Command '", call[0], "' not found"))?;
    entry.check_arity(call)?;
    match user.check(entry.id, &entry.spec, call, Some(tx.session.db)) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(&denial.explanation(name, call)),
    }
    Ok(())
}

fn categories(_: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[2..] {
        [] => bulks(reply, Categories::all().names()),
        [name] => {
            let category =
                Categories::named(name).ok_or_else(|| Error::quoting("ERR Unknown category '", name, "'"))?;
            let entries = tx.engine.table.entries().iter();
            bulks(
                reply,
                entries.filter(|it| Categories::of(&it.spec, it.group).contains(category)).map(|it| it.spec.name),
            );
        }
        _ => return Err(Error::wrong_arity("acl|cat")),
    }
    Ok(())
}

fn generate_password(_: &mut Peer, _: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let bits = match args[2..] {
        [] => 256,
        [bits] => parse::integer(bits)?,
        _ => return Err(Error::wrong_arity("acl|genpass")),
    };
    if !(1..=4096).contains(&bits) {
        return Err(Error::fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    }
    let mut bytes = [0; 512];
    getrandom::fill(&mut bytes).map_err(|error| Error::new(format!("ERR No random numbers: {error}")))?;
    reply.bulk(&hex::encode(bytes).as_bytes()[..(bits as usize).div_ceil(4)]);
    Ok(())
}
