//! An owned Lua state.

use std::ptr::NonNull;

use mlua::ffi;

use super::Stack;
use super::context::{Context, allocate};

pub struct Lua {
    state: NonNull<ffi::lua_State>,
    context: NonNull<Context>,
}

// SAFETY: a state has no tie to a thread, and everything attached to it is `Send`.
unsafe impl Send for Lua {}

impl Lua {
    /// A state with LuaJIT's own base, coroutine, table, string, math, bit and jit libraries. It is no sandbox yet.
    pub fn new() -> Self {
        let context = Box::<Context>::default();
        context.limit.set(usize::MAX);
        let context = NonNull::from(Box::leak(context));
        // SAFETY: the context is freed only after the state is closed.
        let state = unsafe { ffi::lua_newstate(allocate, context.as_ptr().cast()) };
        let state = NonNull::new(state).expect("memory for a Lua state");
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
        Self { state, context }
    }

    #[inline]
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: both live as long as `self`.
        Stack { state: self.state.as_ptr(), context: unsafe { self.context.as_ref() } }
    }

    /// Starts a new run, which may hold `memory_limit` bytes.
    #[inline]
    pub fn begin_run(&mut self, memory_limit: usize) {
        let context = self.stack().context;
        context.limit.set(memory_limit);
        context.stop.set(None);
        context.run_number.set(context.run_number.get() + 1);
    }
}

impl Default for Lua {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the state, and the context was leaked from a box in `new`.
        unsafe {
            ffi::lua_close(self.state.as_ptr());
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}
