//! The scripts that EVALSHA can name.
//!
//! One from SCRIPT LOAD stays until a flush. Those from EVAL are bounded, and the least recently used makes way. Lookups
//! need only shared access, and write nothing while no script is being added.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::scripting::Program;

const MOST_EVICTABLE: usize = 500;
const MOST_EVICTABLE_BYTES: usize = 256 << 20;
pub const DIGEST_LEN: usize = 40;

struct CacheEntry {
    script: Arc<Program>,
    /// The cache's clock at its latest use.
    last_used: AtomicU64,
    kept: AtomicBool,
}

#[derive(Default)]
pub struct ScriptCache {
    by_digest: HashTable<Arc<CacheEntry>>,
    /// Finding a body here is several times quicker than taking its SHA-1.
    by_source: HashTable<Arc<CacheEntry>>,
    hasher: RandomState,
    /// Moves only when a script is added, so uses in between count as simultaneous.
    clock: u64,
    evictable: Vec<Arc<CacheEntry>>,
    evictable_bytes: usize,
    bytes: usize,
}

impl CacheEntry {
    #[inline]
    fn touch(&self, now: u64) -> &Arc<Program> {
        if self.last_used.load(Relaxed) != now {
            self.last_used.store(now, Relaxed);
        }
        &self.script
    }
}

impl ScriptCache {
    /// The digest may be in either case.
    #[inline]
    pub fn by_digest(&self, digest: &[u8]) -> Option<&Arc<Program>> {
        self.entry(digest).map(|entry| entry.touch(self.clock))
    }

    #[inline]
    pub fn by_source(&self, source: &[u8]) -> Option<&Arc<Program>> {
        let entry = self.by_source.find(self.hasher.hash_one(source), |entry| entry.script.source() == source);
        entry.map(|entry| entry.touch(self.clock))
    }

    /// As `by_digest`, but not counted as a use.
    pub fn peek(&self, digest: &[u8]) -> Option<&Arc<Program>> {
        self.entry(digest).map(|entry| &entry.script)
    }

    #[inline]
    fn entry(&self, digest: &[u8]) -> Option<&Arc<CacheEntry>> {
        let digest = <[u8; DIGEST_LEN]>::try_from(digest).ok()?.map(|digit| digit.to_ascii_lowercase());
        self.by_digest.find(self.hasher.hash_one(&digest[..]), |entry| entry.script.name.as_bytes() == digest)
    }

    /// Adds a script that is never evicted, or makes it so.
    pub fn keep(&mut self, script: Arc<Program>) {
        let entry = self.entry(script.name.as_bytes()).cloned().unwrap_or_else(|| self.insert(script));
        entry.kept.store(true, Relaxed);
        if let Some(place) = self.evictable.iter().position(|queued| Arc::ptr_eq(queued, &entry)) {
            self.evictable.swap_remove(place);
            self.evictable_bytes -= entry.script.source().len();
        }
    }

    /// Adds a script that is not here yet, and gives how many were evicted for it.
    pub fn remember(&mut self, script: Arc<Program>) -> usize {
        let mut evicted = 0;
        self.evictable_bytes += script.source().len();
        while (self.evictable.len() >= MOST_EVICTABLE || self.evictable_bytes > MOST_EVICTABLE_BYTES)
            && let Some(stalest) =
                (0..self.evictable.len()).min_by_key(|place| self.evictable[*place].last_used.load(Relaxed))
        {
            let entry = self.evictable.swap_remove(stalest);
            self.evict(&entry);
            evicted += 1;
        }
        let entry = self.insert(script);
        self.evictable.push(entry);
        evicted
    }

    fn insert(&mut self, script: Arc<Program>) -> Arc<CacheEntry> {
        self.bytes += script.source().len();
        let entry = Arc::new(CacheEntry { script, last_used: (self.clock + 1).into(), kept: false.into() });
        self.clock += 2;
        let by_digest = |entry: &Arc<CacheEntry>| self.hasher.hash_one(entry.script.name.as_bytes());
        self.by_digest.insert_unique(by_digest(&entry), entry.clone(), by_digest);
        let by_source = |entry: &Arc<CacheEntry>| self.hasher.hash_one(entry.script.source());
        self.by_source.insert_unique(by_source(&entry), entry.clone(), by_source);
        entry
    }

    fn evict(&mut self, entry: &Arc<CacheEntry>) {
        let script = &entry.script;
        self.bytes -= script.source().len();
        self.evictable_bytes -= script.source().len();
        for (table, key) in [(&mut self.by_digest, script.name.as_bytes()), (&mut self.by_source, script.source())] {
            if let Ok(found) = table.find_entry(self.hasher.hash_one(key), |other| Arc::ptr_eq(other, entry)) {
                found.remove();
            }
        }
    }

    pub fn count(&self) -> usize {
        self.by_digest.len()
    }

    /// In the order of their digests.
    pub fn sorted(&self) -> Vec<Arc<Program>> {
        let mut scripts: Vec<_> = self.by_digest.iter().map(|entry| entry.script.clone()).collect();
        scripts.sort_by(|left, right| left.name.cmp(&right.name));
        scripts
    }

    /// Those from SCRIPT LOAD, in no order.
    pub fn kept(&self) -> impl Iterator<Item = &Arc<Program>> {
        self.all().filter(|(_, is_kept)| *is_kept).map(|(script, _)| script)
    }

    /// Each with whether it is from SCRIPT LOAD, in no order.
    pub fn all(&self) -> impl Iterator<Item = (&Arc<Program>, bool)> {
        self.by_digest.iter().map(|entry| (&entry.script, entry.kept.load(Relaxed)))
    }

    /// The size of all sources.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
