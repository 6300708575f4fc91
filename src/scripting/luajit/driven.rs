//! A state of ours, driven through mlua's safe API.

use super::Lua;
use crate::scripting::Host;

pub struct DrivenLua {
    lua: Lua,
    /// Dropped after the state is closed.
    handle: Handle,
}

struct Handle(mlua::WeakLua);

impl DrivenLua {
    /// Lua code in it must have no way to make a finalizer.
    pub fn new(mut lua: Lua) -> Self {
        // SAFETY: the reference ends here. mlua's values hold the state weakly, and `Handle` sees to any clone. Its
        // finalizers only drop Rust values, so they neither raise an error nor change a table that is being read.
        let handle = Handle(unsafe { mlua::Lua::get_or_init_from_ptr(lua.stack().state) }.weak());
        Self { lua, handle }
    }

    /// One run, with no limits. mlua's values stay good from one to the next.
    pub fn run<T>(&mut self, host: &mut dyn Host, work: impl FnOnce(&mlua::Lua) -> T) -> T {
        assert!(self.lua.has_lent_nothing(), "a native function is running");
        self.lua.begin_run(usize::MAX, None);
        let result = self.lua.stack().lend_host(host, || work(&self.handle.0.upgrade()));
        self.lua.end_run();
        result
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Closing the state has dropped its own handle, so any other points to freed memory.
        if self.0.try_upgrade().is_some() {
            std::process::abort();
        }
    }
}
