//! The Lua state that a spec runs in: a function's globals, open to change, behind mlua's safe API.

use super::luajit::{DrivenLua, Lua, REGISTRY};
use super::stdlib::EXCHANGE_RANDOM_STATE;
use super::{Host, sandbox};

const GLOBALS: &str = "globals";

pub struct SpecState {
    lua: DrivenLua,
    /// Where `math.random` was at first.
    random_state: Option<f64>,
}

impl Default for SpecState {
    fn default() -> Self {
        let mut lua = Lua::new();
        let stack = lua.stack();
        // Compiled code would not be seen by hooks.
        stack.load(b"jit.off()", c"settings").and_then(|()| stack.call(0, 0)).expect("LuaJIT takes its settings");
        sandbox::push_open_globals(stack);
        stack.set_field(REGISTRY, GLOBALS);
        Self { lua: DrivenLua::new(lua), random_state: None }
    }
}

impl SpecState {
    /// As the first call on a server: settings and seeds last until it ends, and commands go to `host`.
    pub fn run<T>(&mut self, host: &mut dyn Host, work: impl FnOnce(&mlua::Lua) -> mlua::Result<T>) -> mlua::Result<T> {
        self.lua.run(host, |lua| {
            lua.set_globals(lua.named_registry_value(GLOBALS)?)?;
            let exchange: mlua::Function = lua.named_registry_value(EXCHANGE_RANDOM_STATE)?;
            let earlier = exchange.call(self.random_state)?;
            self.random_state.get_or_insert(earlier);
            work(lua)
        })
    }
}
