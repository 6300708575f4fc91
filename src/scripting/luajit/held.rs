//! The values that Rust has borrowed from Lua. The collector keeps them, wherever else they have gone.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};

use super::context::LuaContext;
use super::mirror::Value;

#[derive(Default)]
pub(super) struct Held {
    values: UnsafeCell<Vec<Value>>,
    /// How many calls of [`super::Stack::read`] are under way.
    readers: Cell<u32>,
}

impl Held {
    #[inline(always)]
    fn with_values<T>(&self, change: impl FnOnce(&mut Vec<Value>) -> T) -> T {
        // SAFETY: only this file calls it, with closures that reach neither Lua nor `self`.
        change(unsafe { &mut *self.values.get() })
    }

    /// Keeps `value` until the running native function returns, or else until the state is next borrowed.
    #[inline(always)]
    pub fn keep(&self, value: Value) {
        self.with_values(|values| values.push(value));
    }

    /// Keeps the first `count`. A copy of a fixed size needs no call.
    #[inline(always)]
    pub fn keep_first(&self, some: &[Value], count: usize) {
        self.with_values(|values| {
            let end = values.len() + count;
            values.extend_from_slice(some);
            values.truncate(end);
        });
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.with_values(|values| values.len())
    }

    /// # Safety
    /// Nothing that was borrowed since there were `count` values is used again.
    #[inline(always)]
    pub unsafe fn release_from(&self, count: usize) {
        self.with_values(|values| values.truncate(count));
    }

    #[inline(always)]
    pub fn begin_reading(&self, value: Value) -> HeldReading<'_> {
        let place = self.count();
        self.keep(value);
        self.readers.set(self.readers.get() + 1);
        HeldReading { held: self, place }
    }

    /// Comes before whatever could change a table.
    #[inline(always)]
    pub fn assert_not_reading(&self) {
        assert!(self.readers.get() == 0, "a table is being read");
    }
}

pub(super) struct HeldReading<'a> {
    held: &'a Held,
    place: usize,
}

impl Drop for HeldReading<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.held.readers.set(self.held.readers.get() - 1);
        // Any later value was borrowed by the same function, so their order does not matter.
        self.held.with_values(|values| values.swap_remove(self.place));
    }
}

/// Tells the collector what is held, and whether tables are being read.
pub(super) unsafe extern "C" fn report(context: *mut c_void, start: *mut *const Value, count: *mut usize) -> c_int {
    // SAFETY: LuaJIT passes the allocator's data, which is the context, and two places for the answer.
    unsafe {
        let held = &(*context.cast::<LuaContext>()).held;
        (*start, *count) = held.with_values(|values| (values.as_ptr(), values.len()));
        (held.readers.get() > 0).into()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;

    #[test]
    fn borrowed_bytes_outlive_a_pop_and_a_collection_but_not_the_borrow() {
        let mut lua = Lua::new();
        let (stack, text) = (lua.stack(), vec![b'x'; 1 << 20]);
        stack.push_bytes(&text);
        let borrowed = stack.bytes(-1).unwrap();
        stack.pop(1);
        stack.collect_garbage().unwrap();
        assert!(stack.memory_used() > text.len() && borrowed == text);
        let stack = lua.stack();
        stack.collect_garbage().unwrap();
        assert!(stack.memory_used() < text.len());
    }
}
