//! Which lines of a user's script or library are running.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CStr;

use mlua::ffi;

use super::Stack;

/// Finding a frame takes as long as it is deep.
const DEEPEST_FRAME: i32 = 64;

#[derive(Default)]
struct LineCounts(RefCell<BTreeMap<u32, u64>>);

impl Stack<'_> {
    /// The line of each frame that is the user's, innermost first. Code from `loadstring` has lines of its own, and is
    /// left out.
    pub fn user_lines(self) -> impl Iterator<Item = u32> {
        (0..DEEPEST_FRAME).map_while(move |level| self.user_line(level)).flatten()
    }

    /// None past the last frame.
    fn user_line(self, level: i32) -> Option<Option<u32>> {
        let frame = self.frame(level, c"Sl")?;
        // SAFETY: `S` sets `source` to a C string that lives as long as the function.
        let is_users = [c"@user_function", c"@user_script"].contains(&unsafe { CStr::from_ptr(frame.source) });
        Some(u32::try_from(frame.currentline).ok().filter(|_| is_users))
    }

    /// Counts the lines that run, until an alarm takes the hook over. Compiled code would not be seen.
    pub fn count_lines(self) {
        unsafe extern "C-unwind" fn count(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
            // SAFETY: Lua is calling.
            let stack = unsafe { Stack::from_raw(state) };
            if let Some(line) = stack.user_line(0).flatten() {
                *stack.attached::<LineCounts>().0.borrow_mut().entry(line).or_default() += 1;
            }
        }
        // SAFETY: the state is live, and the hook raises no error.
        unsafe { ffi::lua_sethook(self.state, Some(count), ffi::LUA_MASKLINE, 0) };
    }

    pub fn take_line_counts(self) -> BTreeMap<u32, u64> {
        self.attached::<LineCounts>().0.take()
    }
}
