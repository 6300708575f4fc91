//! Running Lua code from Rust, always in protected mode.

use std::ffi::{CStr, c_char, c_int, c_void};

use mlua::ffi;

use super::stack::api;
use super::{Index, LuaError, LuaResult, LuaType, Stack};

/// Lua 5.1's bound on calls from native code into Lua. It keeps recursion through them off the end of a thread's stack.
const DEEPEST_NESTING: u32 = 200;

/// Some sources take quadratic time, so the parser gets only this much between two looks at the alarm.
const SOURCE_PIECE: usize = 256;

/// # Safety
/// The parser is calling, and `unread` points to a `&[u8]`.
unsafe extern "C-unwind" fn next_piece(
    state: *mut ffi::lua_State,
    unread: *mut c_void,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: as the caller promises. A reader may raise an error, and this frame has nothing to drop.
    unsafe {
        if Stack::from_raw(state).is_alarmed() {
            super::alarm::hook(state, std::ptr::null_mut());
        }
        let unread = &mut *unread.cast::<&[u8]>();
        let piece = unread.split_off(..unread.len().min(SOURCE_PIECE)).unwrap_or_default();
        len.write(piece.len());
        piece.as_ptr().cast()
    }
}

/// After an error its value is on top of the stack, and `?` passes it on.
impl Stack<'_> {
    /// Compiles source text, never bytecode, and pushes it as a function. A script can be ended meanwhile.
    pub fn load(self, source: &[u8], chunk_name: &CStr) -> LuaResult<()> {
        self.load_in_mode(source, chunk_name, c"t")
    }

    /// As `load`, but refuses LuaJIT's additions to the syntax, with `chunk:line: what is not Lua 5.1`.
    pub fn load_strictly(self, source: &[u8], chunk_name: &CStr) -> LuaResult<()> {
        self.load_in_mode(source, chunk_name, c"t5")
    }

    fn load_in_mode(self, source: &[u8], chunk_name: &CStr, mode: &CStr) -> LuaResult<()> {
        unsafe extern "C-unwind" {
            fn lua_loadx(
                state: *mut ffi::lua_State,
                reader: ffi::lua_Reader,
                unread: *mut c_void,
                name: *const c_char,
                mode: *const c_char,
            ) -> c_int;
        }
        let mut unread = source;
        // SAFETY: the pointers last for the call, which is protected, and `unread` is what `next_piece` expects.
        self.protected(|| unsafe {
            lua_loadx(self.state, next_piece, (&raw mut unread).cast(), chunk_name.as_ptr(), mode.as_ptr())
        })
    }

    /// Pops a function and its arguments, and pushes `results` values, at most 2, or all of them for -1.
    #[inline]
    pub fn call(self, arguments: Index, results: Index) -> LuaResult<()> {
        self.call_with_handler(arguments, results, 0)
    }

    /// As `call`, but an error first passes through the function at `handler`, where it happens.
    #[inline]
    pub fn call_with_handler(self, arguments: Index, results: Index, handler: Index) -> LuaResult<()> {
        assert!((0..self.top()).contains(&arguments) && (-1..=2).contains(&results));
        assert!(handler == 0 || handler > 0 && handler < self.top() - arguments);
        if self.context.depth.get() >= DEEPEST_NESTING {
            self.pop(arguments + 1);
            self.push_bytes(b"C stack overflow");
            return Err(LuaError::thrown());
        }
        // SAFETY: the function, its arguments and the handler are on the stack, and there is room for the results.
        self.protected(|| unsafe { ffi::lua_pcall(self.state, arguments, results, handler) })
    }

    /// Pops a table, in which the function at `function` and those it creates then find their globals.
    pub fn set_globals_of(self, function: Index) {
        assert!(self.type_of(function) == LuaType::Function && self.type_of(-1) == LuaType::Table);
        api!(self, lua_setfenv, function);
    }

    /// Replaces the key on top with `value[key]`, honouring `__index`.
    pub fn get(self, value: Index) -> LuaResult<()> {
        unsafe extern "C-unwind" fn index(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: there are two arguments, and nothing to drop if this raises.
            unsafe { ffi::lua_gettable_(state, 1) };
            1
        }
        let value = self.absolute(value);
        api!(self, lua_pushcfunction, index);
        self.push_copy(value);
        self.push_copy(-3);
        self.remove(-4);
        self.call(2, 1)
    }

    /// `left < right`, honouring `__lt`.
    pub fn less_than(self, left: Index, right: Index) -> LuaResult<bool> {
        unsafe extern "C-unwind" fn compare(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: there are two arguments, and nothing to drop if this raises.
            unsafe { ffi::lua_pushboolean(state, ffi::lua_lessthan(state, 1, 2)) };
            1
        }
        let (left, right) = (self.absolute(left), self.absolute(right));
        api!(self, lua_pushcfunction, compare);
        self.push_copy(left);
        self.push_copy(right);
        self.call(2, 1)?;
        let less = self.truthy(-1);
        self.pop(1);
        Ok(less)
    }

    #[inline]
    fn protected(self, run: impl FnOnce() -> c_int) -> LuaResult<()> {
        let context = self.context;
        context.held.assert_not_reading();
        self.make_room();
        context.depth.set(context.depth.get() + 1);
        context.may_raise.set(true);
        let status = run();
        context.may_raise.set(false);
        context.depth.set(context.depth.get() - 1);
        if status == ffi::LUA_OK { Ok(()) } else { Err(LuaError::thrown()) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{GLOBALS, Lua};

    fn error_of(source: &str) -> String {
        let mut lua = Lua::new();
        lua.begin_run(4 << 20, None);
        let stack = lua.stack();
        stack.set_function(GLOBALS, "half", |stack| {
            stack.push_number(stack.check_number(1)? / 2.0);
            Ok(1)
        });
        stack.set_function(GLOBALS, "broken", |_| panic!("on purpose"));
        stack.load(source.as_bytes(), c"@test").and_then(|()| stack.call(0, 0)).unwrap_err();
        String::from_utf8_lossy(stack.bytes(-1).unwrap()).into_owned()
    }

    #[test]
    fn errors_and_panics_in_native_functions_become_lua_errors() {
        assert_eq!(error_of("error(half(5) .. '')"), "test:1: 2.5");
        assert_eq!(error_of("half({})"), "test:1: bad argument #1 to 'half' (number expected, got table)");
        assert_eq!(error_of("broken()"), "test:1: internal error, see the server's log");
    }

    #[test]
    fn the_allocator_refuses_lua_code_past_the_limit() {
        assert_eq!(error_of("local s = 'x' while true do s = s .. s end"), "not enough memory");
    }
}
