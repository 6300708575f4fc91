//! Lua's allocator and the memory limit.
//!
//! Passing the limit only raises the alarm, as the excess may be garbage: the script is ended if a collection does not
//! help. Half as much again is the ceiling, where Lua code is refused at once.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use mlua::ffi;

use super::context::LuaContext;
use super::stack::api;
use super::{LuaResult, Stack, Stop};
use crate::memory::prefetch;

/// The collector starts a cycle when the heap has doubled. An untouched block of this size counts as part of the heap,
/// so that a small state is not marked again every few hundred calls.
const BALLAST: usize = 64 << 10;

const GRAIN: usize = 16;
const CLASSES: usize = 33;
/// The most that is kept in free lists: about what one cycle of a small state frees.
const MOST_SPARE: usize = 1 << 20;

/// AddressSanitizer knows only blocks of the C library's, of the exact size, that are really freed.
const IS_CHECKED: bool = cfg!(feature = "checked-lua");
#[cfg(feature = "checked-lua")]
const BLOCKS: std::alloc::System = std::alloc::System;
#[cfg(not(feature = "checked-lua"))]
const BLOCKS: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(super) struct LuaHeap {
    used: Cell<usize>,
    /// What Lua may hold: the run's limit, less what is held for it elsewhere.
    allowed: Cell<usize>,
    limit: Cell<usize>,
    /// Freed small blocks by size, each holding the address of the next.
    spare: [Cell<*mut u8>; CLASSES],
    spare_bytes: Cell<usize>,
}

/// Lua asks for less than 2^47 bytes, so this cannot overflow.
#[inline(always)]
fn class_of(size: usize) -> usize {
    size.wrapping_add(GRAIN - 1) / GRAIN
}

#[inline(always)]
fn layout(size: usize) -> Layout {
    // SAFETY: Lua asks for less than 2^47 bytes.
    unsafe { Layout::from_size_align_unchecked(if IS_CHECKED { size } else { class_of(size) * GRAIN }, 8) }
}

impl LuaHeap {
    pub fn new() -> Self {
        Self {
            used: Cell::new(0),
            allowed: Cell::new(usize::MAX),
            limit: Cell::new(usize::MAX),
            spare: [const { Cell::new(ptr::null_mut()) }; CLASSES],
            spare_bytes: Cell::new(0),
        }
    }

    #[inline]
    pub fn set_limit(&self, bytes: usize) {
        self.limit.set(bytes.saturating_add(BALLAST));
        self.allowed.set(self.limit.get());
    }

    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.used.get().saturating_add(bytes) <= self.allowed.get()
    }

    #[inline(always)]
    fn take(&self, size: usize) -> *mut u8 {
        // SAFETY: the size is not 0.
        self.take_spare(size).unwrap_or_else(|| unsafe { BLOCKS.alloc(layout(size)) })
    }

    #[inline(always)]
    fn take_spare(&self, size: usize) -> Option<*mut u8> {
        let list = self.spare.get(class_of(size)).filter(|list| !list.get().is_null())?;
        self.spare_bytes.set(self.spare_bytes.get() - layout(size).size());
        // SAFETY: a spare block starts with the next one's address.
        let next = unsafe { list.get().cast::<*mut u8>().read() };
        prefetch(next.addr());
        Some(list.replace(next))
    }

    /// # Safety
    /// `block` came from `take(size)`, and is not used again.
    #[inline(always)]
    unsafe fn give_back(&self, block: *mut u8, size: usize) {
        // SAFETY: as the caller promises, so the block was allocated with this layout.
        unsafe {
            if !self.keep_spare(block, size) {
                BLOCKS.dealloc(block, layout(size));
            }
        }
    }

    /// # Safety
    /// As for `give_back`, if this returns true.
    #[inline(always)]
    unsafe fn keep_spare(&self, block: *mut u8, size: usize) -> bool {
        let list = self.spare.get(class_of(size)).filter(|_| !IS_CHECKED && self.spare_bytes.get() < MOST_SPARE);
        let Some(list) = list else { return false };
        self.spare_bytes.set(self.spare_bytes.get() + layout(size).size());
        // SAFETY: every block has room for an address.
        unsafe { block.cast::<*mut u8>().write(list.replace(block)) };
        true
    }
}

impl Drop for LuaHeap {
    fn drop(&mut self) {
        for (class, list) in self.spare.iter().enumerate() {
            while !list.get().is_null() {
                // SAFETY: the block was allocated with this layout, and has just left the list.
                unsafe { BLOCKS.dealloc(self.take(class * GRAIN), layout(class * GRAIN)) }
            }
        }
    }
}

pub(super) unsafe extern "C" fn allocate(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: the state was created with a pointer to its context, which outlives it.
    let context = unsafe { &*context.cast::<LuaContext>() };
    let (heap, block) = (&context.heap, block.cast::<u8>());
    // The two usual cases call nothing, and so save no registers.
    if old == 0
        && new != 0
        && heap.has_room_for(new)
        && let Some(spare) = heap.take_spare(new)
    {
        heap.used.set(heap.used.get() + new);
        return spare.cast();
    }
    // SAFETY: Lua passes a block from here with its size, or null with 0.
    if new == 0 && old != 0 && unsafe { heap.keep_spare(block, old) } {
        heap.used.set(heap.used.get() - old);
        return ptr::null_mut();
    }
    // SAFETY: likewise.
    unsafe { reallocate(context, block, old, new) }
}

/// # Safety
/// `block` came from here with the size `old`, or is null with 0.
#[inline(never)]
unsafe extern "C" fn reallocate(context: &LuaContext, block: *mut u8, old: usize, new: usize) -> *mut c_void {
    let heap = &context.heap;
    let used = heap.used.get() - old + new;
    if new > old && used > heap.allowed.get() && !may_exceed(context, used) {
        return ptr::null_mut();
    }
    // SAFETY: as the caller promises.
    let moved = unsafe {
        match (old, new) {
            (0, 0) => ptr::null_mut(),
            (0, _) => heap.take(new),
            (_, 0) => {
                heap.give_back(block, old);
                ptr::null_mut()
            }
            // Growing tables pass through the same few sizes, for which there are spare blocks.
            _ if old.max(new) < CLASSES * GRAIN => {
                let moved = heap.take(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, old.min(new));
                    heap.give_back(block, old);
                }
                moved
            }
            _ => BLOCKS.realloc(block, layout(old), layout(new).size()),
        }
    };
    if !moved.is_null() || new == 0 {
        heap.used.set(used);
    }
    moved.cast()
}

#[cold]
fn may_exceed(context: &LuaContext, used: usize) -> bool {
    let heap = &context.heap;
    let past_ceiling = used - heap.allowed.get() > heap.limit.get() / 2;
    if past_ceiling {
        context.stop.set(context.stop.get().or(Some(Stop::MemoryLimit)));
    }
    context.alarm.raise_once();
    !(past_ceiling && context.may_raise.get())
}

impl Stack<'_> {
    pub(super) fn add_ballast(self) {
        api!(self, lua_newuserdata, BALLAST);
        self.pin();
    }

    /// The bytes that Lua holds, garbage included.
    #[inline]
    pub fn memory_used(self) -> usize {
        self.context.heap.used.get() - BALLAST
    }

    /// Counts `bytes`, held outside Lua on behalf of this run, against its limit from now on.
    #[inline]
    pub fn set_memory_held_elsewhere(self, bytes: usize) -> LuaResult<()> {
        let heap = &self.context.heap;
        heap.allowed.set(heap.limit.get().saturating_sub(bytes));
        self.check_memory(0)
    }

    /// Ends the script unless a buffer of `bytes` fits under the memory limit, beside what Lua holds.
    #[inline]
    pub fn check_memory(self, bytes: usize) -> LuaResult<()> {
        if bytes <= Self::LONGEST_STRING && self.context.heap.has_room_for(bytes) {
            Ok(())
        } else {
            self.collect_for(bytes)
        }
    }

    #[cold]
    pub(super) fn collect_for(self, bytes: usize) -> LuaResult<()> {
        let heap = &self.context.heap;
        // With no margin, a script that lives just under the limit would do nothing but collect.
        let wanted = bytes.saturating_add(heap.limit.get() / 32);
        if bytes <= Self::LONGEST_STRING && wanted <= heap.allowed.get() {
            self.drop_caches();
            // The first cycle may have marked what has since become garbage.
            for _ in 0..2 {
                self.finish_collection()?;
                if heap.has_room_for(wanted) {
                    return Ok(());
                }
            }
        }
        Err(self.stop(Stop::MemoryLimit))
    }

    /// Lets go of what is kept only for speed. A compiled trace can hold a closure, and so all of a finished run's data.
    pub fn drop_caches(self) {
        const FLUSH_ALL_TRACES: c_int = 0x0200;
        unsafe extern "C-unwind" {
            fn luaJIT_setmode(state: *mut ffi::lua_State, index: c_int, mode: c_int) -> c_int;
        }
        self.empty_pool();
        // SAFETY: it raises only inside a finalizer, and none calls it. No trace is running while Rust is.
        unsafe { luaJIT_setmode(self.state, 0, FLUSH_ALL_TRACES) };
    }

    /// Frees all garbage. A script can be ended meanwhile.
    pub fn collect_garbage(self) -> LuaResult<()> {
        self.finish_collection()?;
        self.finish_collection()
    }

    fn finish_collection(self) -> LuaResult<()> {
        while !self.collect_some(1 << 20) {
            self.answer_watchdog()?;
        }
        Ok(())
    }

    /// Frees what recent runs have left behind, once that is enough to be worth it.
    #[inline]
    pub fn collect_young(self) {
        unsafe extern "C" {
            fn luaJIT_collectyoung(state: *mut ffi::lua_State);
        }
        assert!(self.context.depth.get() == 0);
        // SAFETY: no Lua code is running, and no userdata has a finalizer. It only frees, so it cannot raise.
        unsafe { luaJIT_collectyoung(self.state) }
    }

    /// Does as much collecting as allocating `bytes` would cause. `true` if that ended a cycle.
    pub fn collect_some(self, bytes: u32) -> bool {
        api!(self, lua_gc, ffi::LUA_GCSTEP, (bytes >> 10) as i32) != 0
    }
}
