//! Rust functions that Lua can call: registering them, reading their arguments, and raising their errors.

use std::any::TypeId;
use std::ffi::{CStr, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};

use mlua::ffi;

use super::error::Cause;
use super::stack::api;
use super::{Index, LuaError, LuaResult, LuaType, Stack, Word};

/// The chunk that the libraries' own Lua code runs in. Its frames are never the place of a script's error.
pub const CHUNK_NAME: &CStr = c"=library";

impl<'a> Stack<'a> {
    /// `function` is a `fn` item or a closure that captures nothing.
    pub fn push_function<F: Fn(Stack) -> LuaResult + Copy + 'static>(self, function: F) {
        self.push_closure(function, 0);
    }

    /// Pops `upvalues` values, which the function then finds at [`super::upvalue`].
    pub fn push_closure<F: Fn(Stack) -> LuaResult + Copy + 'static>(self, _: F, upvalues: u8) {
        const { assert!(size_of::<F>() == 0, "a native function cannot capture, nor be a function pointer") };
        assert!(self.top() >= upvalues.into());
        api!(self, lua_pushcclosure, trampoline::<F>, upvalues.into());
    }

    /// `table[name] = function`
    pub fn set_function<F: Fn(Stack) -> LuaResult + Copy + 'static>(self, table: Index, name: &str, function: F) {
        let table = self.absolute(table);
        self.push_function(function);
        self.set_field(table, name);
    }

    /// In a native function: `true` only if it was called by a statement, which drops its results.
    #[inline(always)]
    pub fn results_are_unused(self) -> bool {
        unsafe extern "C" {
            fn luaJIT_resultsunused(state: *mut ffi::lua_State) -> c_int;
        }
        // SAFETY: inside a protected call there is a frame, which it only looks at.
        self.context.depth.get() > 0 && unsafe { luaJIT_resultsunused(self.state) } != 0
    }

    /// Differs for each script run, so that state which must not outlast a run can be reset when it is next used.
    #[inline]
    pub fn run_number(self) -> u64 {
        self.context.alarm.activity()
    }

    /// This Lua state's one value of type `T`, made on first use: the place for settings and scratch buffers.
    #[inline]
    pub fn attached<T: Default + Send + 'static>(self) -> &'a T {
        let found = self
            .context
            .attached
            .borrow()
            .iter()
            .find(|(id, _)| *id == TypeId::of::<T>())
            .map(|(_, value)| ptr::from_ref(&**value));
        // SAFETY: the box holds a `T`, and is neither dropped nor lent mutably before the state is closed.
        found.map_or_else(|| self.attach(), |found| unsafe { &*found.cast() })
    }

    #[cold]
    fn attach<T: Default + Send + 'static>(self) -> &'a T {
        let value = Box::<T>::default();
        self.context.attached.borrow_mut().push((TypeId::of::<T>(), value));
        self.attached()
    }

    /// `bad argument #position to 'name' (expected expected, got ...)`.
    #[cold]
    pub fn type_error(self, position: Index, expected: &str) -> LuaError {
        LuaError::argument(position, format!("{expected} expected, got {}", self.type_of(position).name()))
    }

    #[inline]
    pub fn check_type(self, position: Index, expected: LuaType) -> LuaResult<()> {
        if self.type_of(position) == expected { Ok(()) } else { Err(self.type_error(position, expected.name())) }
    }

    #[inline]
    pub fn check_bytes(self, position: Index) -> LuaResult<&'a [u8]> {
        self.to_bytes(position).ok_or_else(|| self.type_error(position, "string"))
    }

    #[inline]
    pub fn check_number(self, position: Index) -> LuaResult<f64> {
        self.to_number(position).ok_or_else(|| self.type_error(position, "number"))
    }

    /// `chunk:line: ` for the function `level` calls up, where 0 is the running one. Empty for native code.
    pub fn position(self, level: i32) -> Vec<u8> {
        let Some(frame) = self.frame(level, c"Sl").filter(|frame| frame.currentline > 0) else { return Vec::new() };
        // SAFETY: `S` fills `short_src` with a C string.
        let chunk = unsafe { CStr::from_ptr(frame.short_src.as_ptr()) };
        [chunk.to_bytes(), format!(":{}: ", frame.currentline).as_bytes()].concat()
    }

    /// `@chunk:line` of the innermost Lua function that is not part of the libraries.
    pub fn location(self) -> Option<Vec<u8>> {
        let mut frames = (0..).map_while(|level| self.frame(level, c"Sl")).filter(|frame| frame.currentline > 0);
        frames.find_map(|frame| {
            // SAFETY: `S` sets `source` to a C string that lives as long as the function.
            let chunk = unsafe { CStr::from_ptr(frame.source) };
            (chunk != CHUNK_NAME).then(|| [chunk.to_bytes(), format!(":{}", frame.currentline).as_bytes()].concat())
        })
    }

    pub(super) fn frame(self, level: i32, what: &CStr) -> Option<ffi::lua_Debug> {
        // SAFETY: the record is plain data, and `lua_getinfo` reads it only after `lua_getstack` has filled it.
        unsafe {
            let mut frame: ffi::lua_Debug = std::mem::zeroed();
            (ffi::lua_getstack(self.state, level, &mut frame) != 0
                && ffi::lua_getinfo(self.state, what.as_ptr(), &mut frame) != 0)
                .then_some(frame)
        }
    }

    fn argument_message(self, mut position: i32, problem: &[u8]) -> Vec<u8> {
        let frame = self.frame(0, c"n").filter(|frame| !frame.name.is_null());
        // SAFETY: with a name, `n` sets both to C strings that live as long as the calling function.
        let names = frame.map(|frame| unsafe { (CStr::from_ptr(frame.name), CStr::from_ptr(frame.namewhat)) });
        let (name, kind) = names.unwrap_or((c"?", c""));
        let name = name.to_string_lossy();
        position -= i32::from(kind == c"method");
        let start = match position {
            0 => format!("calling '{name}' on bad self ("),
            _ => format!("bad argument #{position} to '{name}' ("),
        };
        [start.as_bytes(), problem, b")"].concat()
    }

    /// Leaves the error's Lua value on top of the stack.
    #[cold]
    pub fn push_error(self, error: LuaError) {
        let text = match *error.0 {
            Cause::Thrown => return,
            Cause::Stopped => return self.push_word(Word::Stopped),
            Cause::Message(text) => text,
            Cause::Argument(position, problem) => self.argument_message(position, &problem),
        };
        self.push_bytes(&[self.position(1), text].concat());
    }
}

unsafe extern "C-unwind" fn trampoline<F: Fn(Stack) -> LuaResult + Copy>(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: Lua is calling. `F` has no size, and `push_closure` was given a value of it.
    let (stack, function) = unsafe { (Stack::from_raw(state), NonNull::<F>::dangling().read()) };
    let could_raise = stack.context.may_raise.replace(false);
    let held_before = stack.context.held.count();
    let run = || function(stack).inspect(|&count| assert!(count <= stack.top() as usize));
    let results = catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|_| Err(LuaError::message("internal error, see the server's log")))
        .map_err(|error| {
            // The function may have used up its room on the stack.
            if !matches!(*error.0, Cause::Thrown) {
                stack.set_top(0);
            } else if stack.top() == 0 {
                stack.push_nil();
            }
            stack.push_error(error);
        });
    stack.context.may_raise.set(could_raise);
    // SAFETY: the function takes a stack of any lifetime, so nothing that it borrowed has outlived it.
    unsafe { stack.context.held.release_from(held_before) };
    match results {
        Ok(count) => count as c_int,
        // SAFETY: the error is on the stack, and this frame has nothing to drop.
        Err(()) => unsafe { ffi::lua_error(state) },
    }
}
