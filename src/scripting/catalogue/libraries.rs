//! The catalogue of function libraries.
//!
//! It is immutable, and cheap to clone. A change builds a new catalogue, so one that fails leaves nothing behind.
//! The new one shares all but a small part with the old.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::effects::StockServers;
use crate::protocol::{Error, Outcome};
use crate::scripting::catalogue::program::Source;
use crate::scripting::dialect::Extension;
use crate::scripting::{Limits, Program, ScriptFlags, Vm, sha1_hex};
use crate::store::Tree;
use crate::text::without_byte_order_mark;
use crate::text::{first_word, same_bytes};

pub struct Library {
    pub name: String,
    pub description: Option<Vec<u8>>,
    /// In name order.
    pub functions: Vec<Arc<Program>>,
    pub(in crate::scripting) source: Arc<Source>,
    pub(in crate::scripting) extra_syntax: Option<Extension>,
    /// The globals that it reads while it loads, and that Redis lacks then.
    pub(in crate::scripting) newer_names: BTreeSet<Vec<u8>>,
    pub(in crate::scripting) sha1: OnceLock<String>,
}

/// Why some stock servers cannot load a library.
#[derive(Clone)]
pub struct StockObstacle {
    pub servers: StockServers,
    pub reason: String,
}

impl Library {
    pub fn source(&self) -> &[u8] {
        &self.source.0
    }

    /// Of its source.
    pub fn sha1(&self) -> &str {
        self.sha1.get_or_init(|| sha1_hex(self.source()))
    }

    /// What it uses that would keep Redis or Valkey from loading it.
    pub fn extension(&self) -> Option<String> {
        if self.description.is_some() {
            Some("description= in its first line".into())
        } else if self.functions.iter().any(|function| function.flags.contains(ScriptFlags::ATOMIC)) {
            Some("the 'atomic' flag".into())
        } else if without_byte_order_mark(self.source()).len() < self.source().len() {
            Some("a byte-order mark".into())
        } else if self.newer_names.contains(&b"select"[..]) {
            Some("`select` while it loads".into())
        } else {
            self.extra_syntax.as_ref().map(Extension::to_string)
        }
    }

    pub fn stock_obstacle(&self) -> Option<StockObstacle> {
        let (servers, kinds, what) = match self.extension() {
            Some(extension) => (StockServers::all(), "Redis or Valkey", extension),
            None if self.newer_names.is_empty() => return None,
            None => (StockServers::REDIS, "Redis", "the name `server` in place of `redis`".into()),
        };
        Some(StockObstacle {
            servers,
            reason: format!("Library '{}' uses {what}, which a {kinds} replica cannot load", self.name),
        })
    }
}

/// What to do with a library whose name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnClash {
    Refuse,
    Replace,
}

#[derive(Clone, Default)]
pub struct Libraries(Arc<LibraryTables>);

#[derive(Clone, Default)]
struct LibraryTables {
    /// Shared with no other contents, but for being 0 in those that start out empty.
    id: u64,
    /// In name order.
    libraries: Tree<Arc<Library>>,
    /// By [`shard_of`]. Empty until there is a function.
    functions: Vec<Arc<HashTable<FunctionEntry>>>,
}

const SHARDS: usize = 64;

/// From bits that a table does not use itself.
#[inline]
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

#[derive(Clone)]
struct FunctionEntry {
    function: Arc<Program>,
    library: Arc<Library>,
}

/// Equal for names that differ only in case.
#[inline]
fn hash(name: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    for part in name.chunks(8) {
        hasher.write_u64(first_word(part) | 0x2020_2020_2020_2020);
    }
    hasher.finish()
}

impl Libraries {
    /// Loads every source or none. They were accepted before, so no time limit applies.
    pub fn from_sources(sources: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, Error> {
        let mut vm = None;
        let mut load = |source: &[u8]| vm.get_or_insert_with(Vm::new).load_library(source, Limits::NONE);
        let loaded: Result<Vec<_>, _> = sources.into_iter().map(|source| load(source.as_ref())).collect();
        Self::default().with(loaded?, OnClash::Refuse)
    }

    /// In name order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Library> {
        self.0.libraries.iter().map(Arc::as_ref)
    }

    /// In name order.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.iter().map(Library::source)
    }

    pub fn function_count(&self) -> usize {
        self.0.functions.iter().map(|shard| shard.len()).sum()
    }

    /// Whether both are clones of one catalogue.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(in crate::scripting) fn id(&self) -> u64 {
        self.0.id
    }

    /// Finds `function`, in any case, or `library.function`.
    #[inline]
    pub fn function(&self, name: &[u8]) -> Option<&Arc<Program>> {
        self.find(name).map(|entry| &entry.function)
    }

    pub fn library_of(&self, function: &[u8]) -> Option<&Arc<Library>> {
        self.find(function).map(|entry| &entry.library)
    }

    #[inline]
    fn find(&self, name: &[u8]) -> Option<&FunctionEntry> {
        self.0.entry(name).or_else(|| {
            let dot = memchr::memchr(b'.', name)?;
            self.0.entry(&name[dot + 1..]).filter(|entry| entry.library.name.as_bytes() == &name[..dot])
        })
    }

    pub fn with(&self, added: Vec<Library>, on_clash: OnClash) -> Result<Self, Error> {
        let mut contents = LibraryTables::clone(&self.0);
        if on_clash == OnClash::Replace {
            // All go first, so that a function can move from one of them to another.
            for library in &added {
                contents.remove(library.name.as_bytes());
            }
        }
        for library in added {
            contents.insert(Arc::new(library))?;
        }
        Ok(contents.seal())
    }

    pub fn without(&self, name: &[u8]) -> Option<Self> {
        let mut contents = LibraryTables::clone(&self.0);
        contents.remove(name).map(|_| contents.seal())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.rank_of(name.as_bytes()).is_ok()
    }
}

impl LibraryTables {
    fn seal(self) -> Libraries {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Libraries(Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), ..self }))
    }

    #[inline]
    fn entry(&self, name: &[u8]) -> Option<&FunctionEntry> {
        let is_named = |known: &[u8]| same_bytes(known, name) || known.eq_ignore_ascii_case(name);
        let hash = hash(name);
        self.functions.get(shard_of(hash))?.iter_hash(hash).find(|entry| is_named(entry.function.name.as_bytes()))
    }

    fn shard_mut(&mut self, hash: u64) -> &mut HashTable<FunctionEntry> {
        self.functions.resize_with(SHARDS, Arc::default);
        Arc::make_mut(&mut self.functions[shard_of(hash)])
    }

    /// Where a library is, or else where it would go.
    fn rank_of(&self, name: &[u8]) -> Result<usize, usize> {
        let (rank, next) = self.libraries.seek(|library| library.name.as_bytes() < name);
        if next.is_some_and(|library| library.name.as_bytes() == name) { Ok(rank) } else { Err(rank) }
    }

    fn insert(&mut self, library: Arc<Library>) -> Outcome {
        let Err(rank) = self.rank_of(library.name.as_bytes()) else {
            return Err(Error::new(format!("ERR Library {} already exists", library.name)));
        };
        self.libraries.insert(rank, library.clone());
        for function in &library.functions {
            match self.entry(function.name.as_bytes()) {
                // As in Redis, one library may register names that differ only in case, and one of them is reachable.
                Some(taken) if Arc::ptr_eq(&taken.library, &library) => {}
                Some(_) => return Err(Error::new(format!("ERR Function {} already exists", function.name))),
                None => {
                    let entry = FunctionEntry { function: function.clone(), library: library.clone() };
                    let rehash = |entry: &FunctionEntry| hash(entry.function.name.as_bytes());
                    self.shard_mut(rehash(&entry)).insert_unique(rehash(&entry), entry, rehash);
                }
            }
        }
        Ok(())
    }

    fn remove(&mut self, name: &[u8]) -> Option<Arc<Library>> {
        let library = self.libraries.remove(self.rank_of(name).ok()?);
        for function in &library.functions {
            let is_it = |entry: &FunctionEntry| Arc::ptr_eq(&entry.function, function);
            let hash = hash(function.name.as_bytes());
            if let Ok(entry) = self.shard_mut(hash).find_entry(hash, is_it) {
                entry.remove();
            }
        }
        Some(library)
    }
}
