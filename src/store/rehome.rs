//! Moving the parts of collections that are not records: their headers and the nodes of their trees.
//!
//! Those are the general allocator's, which does not say how full a page is. But it fills one page before it takes the
//! next, so copying every one of them gathers them in a few pages, and empties the rest.

use triomphe::Arc;

use crate::memory;

/// Puts a copy in the place of the original.
pub fn replace<T>(original: &mut T, copy: T) {
    *original = copy;
    // Or the next copy would get the block that has just been left.
    memory::free_spare_blocks();
}

/// Moves a value and the blocks that it owns outright, and opens it. One that is shared stays, and is not opened.
pub fn moved<T: Clone>(value: &mut Arc<T>) -> Option<&mut T> {
    let copy = value.is_unique().then(|| Arc::new(T::clone(value)))?;
    replace(value, copy);
    Arc::get_mut(value)
}
