//! An owned Lua state.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use mlua::ffi;

use super::alarm::StateAddress;
use super::context::LuaContext;
use super::memory::allocate;
use super::mirror::{self, Value};
use super::{Alarm, Stack, held};
use crate::config::KeyOrder;
use crate::protocol::Protocol;

unsafe extern "C" {
    fn luaJIT_murmurkeys(state: *mut ffi::lua_State);
    fn luaJIT_setheld(
        state: *mut ffi::lua_State,
        report: unsafe extern "C" fn(*mut c_void, *mut *const Value, *mut usize) -> c_int,
    );
}

pub struct Lua {
    state: NonNull<ffi::lua_State>,
    context: NonNull<LuaContext>,
}

// SAFETY: a state has no tie to a thread, and everything attached to it is `Send`.
unsafe impl Send for Lua {}

impl Lua {
    pub fn new() -> Self {
        Self::with_key_order(KeyOrder::default())
    }

    /// A state with LuaJIT's own base, coroutine, table, string, math, bit and jit libraries. It is no sandbox yet.
    pub fn with_key_order(key_order: KeyOrder) -> Self {
        mirror::verify();
        let context = NonNull::from(Box::leak(Box::new(LuaContext::new(key_order))));
        // SAFETY: the context is freed only after the state is closed.
        let state = unsafe { ffi::lua_newstate(allocate, context.as_ptr().cast()) };
        let state = NonNull::new(state).expect("memory for a Lua state");
        // SAFETY: the state has no table with a key yet, and its allocator's data is what `report` takes.
        unsafe {
            luaJIT_setheld(state.as_ptr(), held::report);
            if key_order == KeyOrder::Valkey {
                luaJIT_murmurkeys(state.as_ptr());
            }
        }
        for open in [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
            ffi::luaopen_bit,
            ffi::luaopen_jit,
        ] {
            // SAFETY: opening a library fails only for lack of memory, and there is no limit yet.
            unsafe {
                ffi::lua_pushcfunction(state.as_ptr(), open);
                ffi::lua_call(state.as_ptr(), 0, 0);
            }
        }
        let mut lua = Self { state, context };
        let stack = lua.stack();
        stack.pin_words();
        stack.add_ballast();
        stack.make_pool();
        stack.push_table(0, 0);
        stack.context.shapes.set(stack.value(-1));
        stack.pin();
        *stack.context.alarm.state.lock() = Some(StateAddress(state.as_ptr()));
        lua
    }

    #[inline]
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: both live as long as `self`, and whatever was borrowed through an earlier stack has ended.
        unsafe {
            let context = self.context.as_ref();
            context.held.release_from(0);
            Stack { state: self.state.as_ptr(), context }
        }
    }

    /// Whether [`Lua::stack`] would end no borrow.
    pub(super) fn has_lent_nothing(&self) -> bool {
        // SAFETY: the context lives as long as `self`.
        unsafe { self.context.as_ref() }.held.count() == 0
    }

    pub fn alarm(&mut self) -> Arc<Alarm> {
        self.stack().context.alarm.clone()
    }

    /// Starts a run, which may hold `memory_limit` bytes.
    #[inline(always)]
    pub fn begin_run(&mut self, memory_limit: usize, deadline: Option<Instant>) {
        let context = self.stack().context;
        context.heap.set_limit(memory_limit);
        context.stop.set(None);
        context.protocol.set(Protocol::Resp2);
        context.deadline.set(deadline);
        if deadline.is_some() {
            context.alarm.keep_watch();
        }
        context.alarm.run.store((context.alarm.activity() + 1) | 1, Relaxed);
    }

    /// For [`Alarm::memory_used`].
    #[inline]
    pub fn publish_memory_used(&mut self) {
        let stack = self.stack();
        stack.context.alarm.memory_used.store(stack.memory_used(), Relaxed);
    }

    #[inline(always)]
    pub fn end_run(&mut self) {
        self.publish_memory_used();
        let context = self.stack().context;
        context.alarm.run.store((context.alarm.activity() + 1) & !1, Relaxed);
        context.alarm.lower();
        context.pool.allow(false);
        if context.lookahead.take().is_following() {
            self.stack().forget_noted();
        }
        let context = self.stack().context;
        context.heap.set_limit(usize::MAX);
        context.stop.set(None);
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        self.stack().context.alarm.state.lock().take();
        // SAFETY: nothing borrows the state, and the context was leaked from a box in `new`.
        unsafe {
            ffi::lua_close(self.state.as_ptr());
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}
