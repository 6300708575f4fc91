//! The clients that hear of every change under a prefix.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::engine::Client;

type Listeners = HashMap<u64, Arc<Client>>;
/// A key, and the client that changed it or 0.
pub type Change<'k> = (&'k [u8], u64);

#[derive(Default)]
pub struct Prefixes(BTreeMap<Arc<[u8]>, Listeners>);

impl Prefixes {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, prefix: Arc<[u8]>, client: &Arc<Client>) {
        self.0.entry(prefix).or_default().insert(client.id, client.clone());
    }

    pub fn remove(&mut self, prefix: &[u8], client: u64) {
        if self.0.get_mut(prefix).is_some_and(|clients| clients.remove(&client).is_some() && clients.is_empty()) {
            self.0.remove(prefix);
        }
    }

    /// The prefixes of a key, longest first.
    fn of<'p>(&'p self, key: &[u8]) -> impl Iterator<Item = &'p [u8]> {
        let mut rest = Some(key);
        std::iter::from_fn(move || {
            loop {
                // Any prefix of `text` sorts at or before this one, and so lies within what the two share.
                let text = rest?;
                let (nearest, _) = self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
                let shared = nearest.iter().zip(text).take_while(|(ours, theirs)| ours == theirs).count();
                if shared == nearest.len() {
                    rest = shared.checked_sub(1).map(|shorter| &text[..shorter]);
                    return Some(&**nearest);
                }
                rest = Some(&text[..shared]);
            }
        })
    }

    /// Gives each listener of each prefix the changes under it, in order of key.
    pub fn broadcast<'k>(&self, changes: impl Iterator<Item = Change<'k>>, mut tell: impl FnMut(&Client, &[Change])) {
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            self.of(change.0).for_each(|prefix| by_prefix.entry(prefix).or_default().push(change));
        }
        for (prefix, mut changes) in by_prefix {
            changes.sort_unstable();
            self.0[prefix].values().for_each(|client| tell(client, &changes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_a_key_is_found() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |longest| (0..random.usize(..=longest)).map(|_| random.u8(b'a'..=b'c')).collect::<Vec<_>>();
        for _ in 0..200 {
            let (mut prefixes, key) = (Prefixes::default(), word(6));
            (0..20).for_each(|_| prefixes.add(word(4).into(), &Arc::default()));
            let expected = prefixes.0.keys().rev().map(|prefix| &**prefix).filter(|prefix| key.starts_with(prefix));
            assert_eq!(prefixes.of(&key).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
    }
}
