//! The cluster's libraries in etcd.
//!
//! | Key under `/NAME/libraries/` | Value |
//! |---|---|
//! | `manifest` | The [`LibraryManifest`]. It changes only by compare-and-swap, which gives the changes their one order |
//! | `sources/UPLOAD/N` | The Nth piece of a library. It is written before any manifest lists it, and never changes |

use std::time::Duration;

use super::manifest::{LibraryManifest, Listed};
use crate::cluster::coordinator::{Coordinator, decode, encode};
use crate::cluster::etcd::{self, Condition, Etcd, EtcdEntry, EtcdWrite, PrefixWatch};
use crate::protocol::Error;
use crate::scripting::{Libraries, sha1_hex};

/// By default etcd takes 1.5 MiB and 128 operations in a request.
const PIECE_BYTES: usize = 256 << 10;
const REQUEST_BYTES: usize = 1 << 20;
const REQUEST_OPERATIONS: usize = 64;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What etcd holds.
#[derive(Default)]
pub struct Head {
    pub manifest: Option<LibraryManifest>,
    revision: i64,
}

impl Head {
    pub fn of(entry: Option<&EtcdEntry>) -> Result<Self, Error> {
        let Some(EtcdEntry { value, revision, .. }) = entry else { return Ok(Self::default()) };
        let manifest =
            decode(value).map_err(|error| Error::new(format!("ERR The libraries cannot be read: {error}")))?;
        Ok(Self { manifest: Some(manifest), revision: *revision })
    }
}

pub struct Archive {
    etcd: Etcd,
    manifest_key: String,
    sources_prefix: String,
}

fn failure(error: etcd::Error) -> Error {
    Error::new(format!("ERR The cluster's libraries are kept in etcd: {error}"))
}

impl Archive {
    pub fn new(coordinator: &Coordinator) -> Self {
        let [manifest_key, sources_prefix] = ["libraries/manifest", "libraries/sources/"].map(|it| coordinator.key(it));
        Self { etcd: coordinator.etcd.clone(), manifest_key, sources_prefix }
    }

    pub fn watch(&self) -> PrefixWatch {
        self.etcd.watch(&self.manifest_key)
    }

    pub async fn head(&self) -> Result<Head, Error> {
        Head::of(self.etcd.get(&self.manifest_key).await.map_err(failure)?.as_ref())
    }

    fn prefix_of(&self, listed: &Listed) -> String {
        format!("{}{}/", self.sources_prefix, listed.upload)
    }

    /// The manifest's sources, taken from `own` where they are the same. `None` if one is gone, as after a later change.
    pub async fn sources(&self, manifest: &LibraryManifest, own: &Libraries) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let kept = own.iter().filter(|library| manifest.has(&library.name, library.sha1()));
        let (mut missing, mut sources) = (manifest.libraries.clone(), Vec::new());
        for library in kept {
            missing.remove(&library.name);
            sources.push(library.source().to_vec());
        }
        let etcd = self.etcd.with_timeout(UPLOAD_TIMEOUT);
        for listed in missing.values() {
            let pieces = etcd.list(&self.prefix_of(listed)).await.map_err(failure)?.entries;
            let source = Vec::from_iter(pieces.into_iter().flat_map(|piece| piece.value));
            if sha1_hex(&source) != listed.sha1 {
                return Ok(None);
            }
            sources.push(source);
        }
        Ok(Some(sources))
    }

    /// Puts `next`, which lists `libraries`, in the place of `head`. Returns false if another change came first.
    pub async fn replace(&self, head: &Head, next: &LibraryManifest, libraries: &Libraries) -> Result<bool, Error> {
        let outcome = match self.upload(next, head.manifest.as_ref(), libraries).await {
            Ok(()) => {
                let unchanged = [Condition::ChangedAt(&self.manifest_key, head.revision)];
                match self.etcd.transact(&unchanged, &[EtcdWrite::Put(&self.manifest_key, &encode(next))]).await {
                    Err(error @ etcd::Error::Unanswered(_)) => {
                        return Err(Error::new(format!(
                            "UNCONFIRMED The libraries may or may not have changed: {error}"
                        )));
                    }
                    outcome => outcome.map(|revision| revision.is_some()),
                }
            }
            Err(error) => Err(error),
        };
        let unused: Vec<_> = match (&outcome, &head.manifest) {
            (Ok(true), old) => old.iter().flat_map(|old| old.beyond(Some(next))).collect(),
            (_, old) => next.beyond(old.as_ref()).collect(),
        };
        let prefixes = Vec::from_iter(unused.into_iter().map(|(_, listed)| self.prefix_of(listed)));
        for prefixes in prefixes.chunks(REQUEST_OPERATIONS) {
            // What stays behind only takes space.
            let deletions = Vec::from_iter(prefixes.iter().map(|prefix| EtcdWrite::DeletePrefix(prefix)));
            if self.etcd.transact(&[], &deletions).await.is_err() {
                break;
            }
        }
        outcome.map_err(failure)
    }

    async fn upload(
        &self,
        next: &LibraryManifest,
        base: Option<&LibraryManifest>,
        libraries: &Libraries,
    ) -> etcd::Result<()> {
        let new: std::collections::BTreeMap<_, _> = next.beyond(base).collect();
        let mut pieces = Vec::new();
        for (library, listed) in libraries.iter().filter_map(|library| Some((library, new.get(&library.name)?))) {
            let numbered = library.source().chunks(PIECE_BYTES).enumerate();
            pieces.extend(numbered.map(|(index, piece)| (format!("{}{index:06}", self.prefix_of(listed)), piece)));
        }
        let (etcd, mut rest) = (self.etcd.with_timeout(UPLOAD_TIMEOUT), &pieces[..]);
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |(_, piece): &&(String, &[u8])| {
                bytes += piece.len();
                bytes <= REQUEST_BYTES
            };
            let batch = rest.iter().take(REQUEST_OPERATIONS).take_while(fits);
            let puts = Vec::from_iter(batch.map(|(key, piece)| EtcdWrite::Put(key, piece)));
            etcd.transact(&[], &puts).await?;
            rest = &rest[puts.len()..];
        }
        Ok(())
    }
}
