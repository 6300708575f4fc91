//! The keys that clients watch or wait for, and which of them the open transaction has written.

use std::sync::Arc;

use hashbrown::HashTable;

use super::table::hash_key;

/// A key in a database.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyName {
    pub db: usize,
    pub key: Arc<[u8]>,
}

struct Interest {
    name: KeyName,
    holders: usize,
    /// Those of them that `WATCH` it.
    watchers: usize,
    /// Counts the committed transactions that wrote the key.
    version: u64,
    listed: bool,
}

#[derive(Default)]
pub struct Interests {
    keys: HashTable<Interest>,
    written: Vec<KeyName>,
    watched: usize,
}

impl Interests {
    /// Starts following a key and returns its version. Pair each call with [`Interests::release`].
    pub fn hold(&mut self, name: &KeyName) -> u64 {
        self.add_holder(name).version
    }

    /// The same for `WATCH`, to be paired with [`Interests::unwatch`].
    pub fn watch(&mut self, name: &KeyName) -> u64 {
        let interest = self.add_holder(name);
        interest.watchers += 1;
        let (version, is_first) = (interest.version, interest.watchers == 1);
        self.watched += usize::from(is_first);
        version
    }

    pub fn unwatch(&mut self, name: &KeyName) {
        if let Some(interest) = self.keys.find_mut(hash_key(&name.key), |held| held.name == *name) {
            interest.watchers -= 1;
            self.watched -= usize::from(interest.watchers == 0);
        }
        self.release(name);
    }

    pub fn watched_count(&self) -> usize {
        self.watched
    }

    fn add_holder(&mut self, name: &KeyName) -> &mut Interest {
        let entry = self.keys.entry(hash_key(&name.key), |held| held.name == *name, |held| hash_key(&held.name.key));
        let interest = entry.or_insert_with(|| Interest {
            name: name.clone(),
            holders: 0,
            watchers: 0,
            version: 0,
            listed: false,
        });
        let interest = interest.into_mut();
        interest.holders += 1;
        interest
    }

    pub fn release(&mut self, name: &KeyName) {
        if let Ok(mut entry) = self.keys.find_entry(hash_key(&name.key), |held| held.name == *name) {
            entry.get_mut().holders -= 1;
            if entry.get().holders == 0 {
                entry.remove();
            }
        }
    }

    pub fn version(&self, name: &KeyName) -> Option<u64> {
        self.keys.find(hash_key(&name.key), |held| held.name == *name).map(|held| held.version)
    }

    #[inline]
    pub fn any_written(&self) -> bool {
        !self.written.is_empty()
    }

    /// Gives new versions to the keys written since the last commit, and returns them in the order of writing.
    pub fn commit(&mut self) -> Vec<KeyName> {
        let written = std::mem::take(&mut self.written);
        written.iter().for_each(|name| self.unlist(name, 1));
        written
    }

    #[inline]
    pub(super) fn note_write(&mut self, db: usize, key: &[u8], hash: u64) {
        if !self.keys.is_empty() {
            self.list_if_held(db, key, hash);
        }
    }

    #[inline(never)]
    fn list_if_held(&mut self, db: usize, key: &[u8], hash: u64) {
        if let Some(held) = self.keys.find_mut(hash, |held| held.name.db == db && *held.name.key == *key)
            && !std::mem::replace(&mut held.listed, true)
        {
            self.written.push(held.name.clone());
        }
    }

    pub(super) fn note_writes(&mut self, written: impl Fn(&KeyName) -> bool) {
        for held in self.keys.iter_mut().filter(|held| !held.listed && written(&held.name)) {
            held.listed = true;
            self.written.push(held.name.clone());
        }
    }

    #[inline]
    pub(super) fn mark(&self) -> usize {
        self.written.len()
    }

    pub(super) fn roll_back(&mut self, mark: usize) {
        for name in self.written.split_off(mark) {
            self.unlist(&name, 0);
        }
    }

    fn unlist(&mut self, name: &KeyName, writes: u64) {
        if let Some(held) = self.keys.find_mut(hash_key(&name.key), |held| held.name == *name) {
            held.listed = false;
            held.version += writes;
        }
    }
}
