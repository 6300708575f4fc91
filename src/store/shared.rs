//! A short slice that clones share until one of them writes.

use std::ops::Deref;

use triomphe::Arc;

use super::rehome;

#[derive(Clone)]
pub struct Shared<T>(Arc<[T]>);

impl<T> From<Vec<T>> for Shared<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items.into())
    }
}

impl<T> Deref for Shared<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Clone + Default> Shared<T> {
    #[inline(always)]
    pub fn open(&mut self) -> &mut [T] {
        if !self.0.is_unique() {
            self.unshare();
        }
        Arc::get_mut(&mut self.0).expect("no other owner is left")
    }

    /// The items, unless changing them would copy them.
    pub fn unshared(&mut self) -> Option<&mut [T]> {
        Arc::get_mut(&mut self.0)
    }

    /// The same, in a new block: see [`rehome`].
    pub fn moved(&mut self) -> Option<&mut [T]> {
        let copy = self.0.is_unique().then(|| self.iter().cloned().collect())?;
        rehome::replace(&mut self.0, copy);
        self.unshared()
    }

    #[cold]
    fn unshare(&mut self) {
        *self = self.to_vec().into();
    }

    /// Adds or removes items. It moves them all, as the slice keeps no spare room.
    pub fn reshape<R>(&mut self, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut items = Vec::with_capacity(self.len() + 1);
        items.extend(self.open().iter_mut().map(std::mem::take));
        let result = change(&mut items);
        *self = items.into();
        result
    }
}
