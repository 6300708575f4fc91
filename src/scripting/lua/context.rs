//! What Rust keeps beside a Lua state: its memory account, and why it has to stop.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;

/// Why the server ended a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    MemoryLimit,
}

#[derive(Default)]
pub(super) struct Context {
    pub used: Cell<usize>,
    pub limit: Cell<usize>,
    /// Lua code is running, with no Rust frame between it and the nearest protected call.
    pub may_raise: Cell<bool>,
    pub stop: Cell<Option<Stop>>,
    pub run_number: Cell<u64>,
    /// Only ever added to, so a reference into a box lasts as long as the state.
    pub attached: RefCell<Vec<Box<dyn Any + Send>>>,
}

pub(super) unsafe extern "C" fn allocate(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: the state was created with a pointer to its context, which outlives it.
    let context = unsafe { &*context.cast::<Context>() };
    let used = context.used.get() - old + new;
    if new > old && used > context.limit.get() {
        context.stop.set(Some(Stop::MemoryLimit));
        if context.may_raise.get() {
            return ptr::null_mut();
        }
    }
    context.used.set(used);
    // SAFETY: `block` is null or came from here.
    unsafe {
        if new == 0 {
            libc::free(block);
            return ptr::null_mut();
        }
        libc::realloc(block, new)
    }
}
