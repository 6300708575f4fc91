//! Users, and the logins that replication needs in both directions.

use sha2::{Digest, Sha256};

use super::report::CheckReport;
use super::survey::SourceSurvey;
use crate::acl::{Catalog, DEFAULT_USER, Users};
use crate::config::Config;
use crate::tool::connection::Target;
use crate::tool::functions::COMMANDS;

/// A server's users as moonwake would have them. One whose rules it refuses is left out.
pub fn users_of(survey: &SourceSurvey, report: &mut CheckReport) -> Users {
    let users = Users::new(Catalog::new(COMMANDS.entries().iter().map(|entry| (&entry.spec, entry.group))));
    for line in survey.users.clone().unwrap_or_else(|| vec![user_of_login(survey.target())]) {
        let words: Vec<_> = line.split(|byte| *byte == b' ').collect();
        if let [_, name, rules @ ..] = &words[..]
            && let Err(error) = users.set(name, rules, &Config::default())
        {
            report.problem("users", format!("the rules of {} are refused: {error}", name.escape_ascii()));
        }
    }
    users
}

/// All that is known where `ACL` is denied. It keeps the new server from being open to all.
fn user_of_login(target: &Target) -> Vec<u8> {
    let (name, password) = target.credentials();
    let password = password.map_or("nopass".into(), |password| format!("#{}", hex::encode(Sha256::digest(password))));
    format!("user {} on {password} ~* &* +@all", name.unwrap_or("default")).into()
}

pub fn compare(source: &Users, target: &Users, report: &mut CheckReport) {
    for user in source.all() {
        let (name, rules) = (user.name().escape_ascii(), user.rules());
        let Some(theirs) = target.get(user.name()).map(|user| user.rules()) else {
            report.problem("users", format!("{name} is missing on the target"));
            continue;
        };
        let passwords = theirs.password_hashes();
        // A client that sends a password to an open server is refused too.
        let lets_in = theirs.is_enabled()
            && theirs.needs_no_password() == rules.needs_no_password()
            && rules.password_hashes().iter().all(|hash| passwords.contains(hash));
        let permissions = |rules: &crate::acl::Rules| Vec::from_iter(rules.selectors().iter().map(|it| it.rules()));
        if rules.is_enabled() && !lets_in {
            report.problem("users", format!("{name} is off on the target, or has other passwords there"));
        } else if !rules.is_enabled() && theirs.is_enabled() {
            report.problem("users", format!("{name} is off on the source, but can log in on the target"));
        } else if permissions(&rules) != permissions(&theirs) {
            report.note("users", format!("{name} has other permissions on the target"));
        }
    }
}

/// Whether the login may follow a server with these users.
pub fn may_replicate(users: &Users, name: Option<&[u8]>, password: Option<&[u8]>) -> bool {
    let user = match password.filter(|password| !password.is_empty()) {
        None => users.is_open().then(|| users.default_user().clone()),
        Some(password) => match name.filter(|name| !name.is_empty()) {
            None if users.is_open() => None,
            name => users.authenticate(name.unwrap_or(DEFAULT_USER), password),
        },
    };
    let may_run = |args: &[&[u8]]| {
        let (user, entry) = (user.as_ref()?, COMMANDS.find(args)?);
        user.check(entry.id, &entry.spec, args, None).ok()
    };
    may_run(&[b"psync", b"?", b"-1"]).and(may_run(&[b"replconf", b"capa", b"eof"])).is_some()
}

/// Whether `follower` could log in to a primary with these users, which are None if they are not known.
pub fn check_login(follower: &SourceSurvey, users: Option<&Users>, purpose: &str, report: &mut CheckReport) {
    let (address, user, password) = (follower.target(), follower.setting("masteruser"), follower.setting("masterauth"));
    let fix = "the password of a user with +psync +replconf +ping, and masteruser unless that is default";
    match users.filter(|_| password.is_some()) {
        Some(users) if may_replicate(users, user, password) => {}
        Some(users) if users.is_open() && user.is_none_or(<[u8]>::is_empty) => {
            report.problem("masterauth", format!("{address} has one, which would be refused {purpose}: clear it"));
        }
        Some(_) => report.problem(
            "masterauth",
            format!("{address} could not log in {purpose}: there, CONFIG SET masterauth to {fix}"),
        ),
        None => report.not_checked("masterauth", format!("{purpose}, {address} needs as its masterauth {fix}")),
    }
}
