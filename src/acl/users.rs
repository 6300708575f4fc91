//! The set of users, and reading and writing it as `user` lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::RwLock;

use super::selector::one_word;
use super::{Catalog, Denial, RuleError, Rules};
use crate::commands::Spec;
use crate::config::{Config, DefaultChannels, Line, LoadError, lines_of_words};
use crate::protocol::{Args, Error};

pub const DEFAULT_USER: &[u8] = b"default";

pub struct User {
    name: Vec<u8>,
    /// Says the same as the rules, without the cost of reaching them.
    is_unrestricted: AtomicBool,
    is_deleted: AtomicBool,
    rules: ArcSwap<Rules>,
}

/// The server itself, which may do anything.
impl Default for User {
    fn default() -> Self {
        let rules = ArcSwap::from_pointee(Rules::new(true));
        Self { name: b"(superuser)".into(), is_unrestricted: true.into(), is_deleted: false.into(), rules }
    }
}

impl User {
    fn new(name: &[u8], rules: Rules) -> Arc<Self> {
        let (is_unrestricted, is_deleted) = (rules.allows_everything().into(), false.into());
        Arc::new(Self { name: name.to_vec(), is_unrestricted, is_deleted, rules: ArcSwap::from_pointee(rules) })
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// A deleted user may do nothing, and its connections are to be closed.
    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Ordering::Relaxed)
    }

    /// Whether the user may make this call. `id` is the command's place in the [`Catalog`], and `db` is `None`
    /// while the call is only being queued.
    #[inline]
    pub fn check(&self, id: usize, spec: &Spec, args: Args, db: Option<usize>) -> Result<(), Denial> {
        if self.is_unrestricted.load(Ordering::Relaxed) { Ok(()) } else { self.check_rules(id, spec, args, db) }
    }

    /// Whether the user may know that a key exists.
    pub fn may_inspect(&self, key: &[u8]) -> bool {
        self.is_unrestricted.load(Ordering::Relaxed)
            || self.rules.load().selectors().iter().any(|selector| selector.may_inspect(key))
    }

    #[inline(never)]
    fn check_rules(&self, id: usize, spec: &Spec, args: Args, db: Option<usize>) -> Result<(), Denial> {
        self.rules.load().check(id, spec, args, db)
    }

    fn set_rules(&self, rules: Rules) {
        let is_unrestricted = rules.allows_everything();
        self.rules.store(Arc::new(rules));
        self.is_unrestricted.store(is_unrestricted, Ordering::SeqCst);
    }

    fn delete(&self) {
        self.is_deleted.store(true, Ordering::SeqCst);
        self.set_rules(Rules::new(false));
    }
}

/// Always holds the user `default`.
pub struct Users {
    catalog: Catalog,
    default: Arc<User>,
    by_name: RwLock<BTreeMap<Vec<u8>, Arc<User>>>,
}

impl Users {
    /// Nobody can log in until [`Users::load`].
    pub fn new(catalog: Catalog) -> Self {
        let default = User::new(DEFAULT_USER, Rules::new(false));
        let by_name = RwLock::new(BTreeMap::from([(DEFAULT_USER.to_vec(), default.clone())]));
        Self { catalog, default, by_name }
    }

    /// Takes the users of the config file's `user` lines or of its `aclfile`.
    pub fn load(&self, config: &Config) -> Result<(), LoadError> {
        match (&config.aclfile, config.users.first()) {
            (None, _) => self.replace_all(&config.users, config),
            (Some(path), None) => self.load_file(path, config),
            (Some(_), Some(line)) => Err(line.error("users go either in aclfile or in 'user' lines, not both")),
        }
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.default
    }

    /// Whether a new connection is logged in as `default` without asking.
    pub fn is_open(&self) -> bool {
        let rules = self.default.rules.load();
        rules.is_enabled() && rules.needs_no_password()
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<User>> {
        self.by_name.read().get(name).cloned()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<User>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        let user = self.get(name);
        // An unknown name costs the same hash as a known one.
        let is_accepted = user.as_ref().unwrap_or(&self.default).rules.load().accepts(password);
        user.filter(|_| is_accepted)
    }

    /// Applies all the rules or none, creating the user if need be.
    pub fn set(&self, name: &[u8], rules: Args, config: &Config) -> Result<(), Error> {
        one_word(name).map_err(|_| Error::fixed("ERR Usernames can't contain spaces or null characters"))?;
        if name.is_empty() {
            return Err(Error::fixed("ERR Usernames can't be empty"));
        }
        let mut by_name = self.by_name.write();
        let rules = self.build(by_name.get(name).map(|user| Rules::clone(&user.rules())), rules, config)?;
        store(&mut by_name, name, rules);
        Ok(())
    }

    pub fn set_default_password(&self, password: Option<&[u8]>) {
        let _one_change_at_a_time = self.by_name.write();
        let mut rules = Rules::clone(&self.default.rules());
        rules.set_password(password);
        self.default.set_rules(rules);
    }

    /// Returns how many of them existed.
    pub fn delete(&self, names: Args) -> Result<usize, Error> {
        if names.contains(&DEFAULT_USER) {
            return Err(Error::fixed("ERR The 'default' user cannot be removed"));
        }
        let mut by_name = self.by_name.write();
        Ok(names.iter().filter_map(|name| by_name.remove(*name)).inspect(|user| user.delete()).count())
    }

    /// Replaces every user with those of an ACL file, or changes nothing.
    pub fn load_file(&self, path: &Path, config: &Config) -> Result<(), LoadError> {
        let name = path.as_os_str().as_bytes().escape_ascii().to_string();
        let text = fs::read(path).map_err(|error| LoadError { place: name.clone(), problem: error.to_string() })?;
        let mut lines = lines_of_words(&text, &name, |line| {
            Ok(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(Vec::from).collect())
        })?;
        for line in &mut lines {
            if !line.words.remove(0).eq_ignore_ascii_case(b"user") {
                return Err(line.error("a line should start with user keyword followed by the username"));
            }
        }
        self.replace_all(&lines, config)
    }

    fn replace_all(&self, lines: &[Line], config: &Config) -> Result<(), LoadError> {
        let (mut loaded, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for line in lines {
            let words: Vec<&[u8]> = line.words.iter().map(Vec::as_slice).collect();
            let named = words.split_first().filter(|(name, _)| !name.is_empty() && one_word(name).is_ok());
            let (name, rules) = named.ok_or_else(|| line.error("a user needs a name, without spaces"))?;
            let rules = self.build(None, rules, config).map_err(|error| line.error(without_secrets(error, rules)))?;
            // A later file overrides an earlier one, which is how `CONFIG REWRITE` saves a user of an included file.
            loaded.insert(*name, rules);
            if !seen.insert((line.file(), *name)) {
                return Err(line.error(format!("Duplicate user '{}' found", name.escape_ascii())));
            }
        }
        let default = loaded.entry(DEFAULT_USER).or_insert_with(|| {
            self.build(None, &[b"on", b"nopass", b"~*", b"&*", b"+@all"], config).expect("these rules are valid")
        });
        // Redis would ignore `requirepass` here, and leave the server open.
        if default.needs_no_password() {
            default.set_password(config.requirepass.as_deref());
        }
        let mut by_name = self.by_name.write();
        by_name.extract_if(.., |name, _| !loaded.contains_key(&name[..])).for_each(|(_, user)| user.delete());
        loaded.into_iter().for_each(|(name, rules)| store(&mut by_name, name, rules));
        Ok(())
    }

    fn build(&self, old: Option<Rules>, rules: Args, config: &Config) -> Result<Rules, RuleError> {
        let all_channels = config.acl_pubsub_default == DefaultChannels::All;
        old.unwrap_or_else(|| Rules::new(all_channels)).with(rules, &self.catalog, all_channels)
    }

    /// Each user's name and rules: a `user` line without that word.
    pub fn lines(&self) -> Vec<Vec<Vec<u8>>> {
        self.all().iter().map(|user| [vec![user.name.clone()], user.rules().rules()].concat()).collect()
    }
}

fn store(by_name: &mut BTreeMap<Vec<u8>, Arc<User>>, name: &[u8], rules: Rules) {
    match by_name.get(name) {
        Some(user) => user.set_rules(rules),
        None => drop(by_name.insert(name.to_vec(), User::new(name, rules))),
    }
}

/// Repeats the rule only where it cannot be part of a password, and otherwise gives its place.
fn without_secrets(RuleError { rule, problem }: RuleError, rules: Args) -> String {
    match (problem, rule.first()) {
        (None, _) => "Unmatched parenthesis in acl selector".into(),
        (Some(problem), Some(b'+' | b'-' | b'~' | b'%' | b'&')) => format!("'{}': {problem}", rule.escape_ascii()),
        (Some(problem), _) => match rules.iter().position(|word| **word == *rule) {
            Some(index) => format!("rule {} after the user's name: {problem}", index + 1),
            None => problem.into(),
        },
    }
}
