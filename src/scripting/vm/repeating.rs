//! Making a run repeatable, and watching it line by line: for tests and for trials of new code.

use std::collections::BTreeMap;

use super::{Limits, Vm};
use crate::scripting::luajit::REGISTRY;
use crate::scripting::stdlib::EXCHANGE_RANDOM_STATE;

/// Where `math.random` is in its sequence.
#[derive(Clone, Copy, Default)]
pub struct RandomState(f64);

impl Vm {
    /// From now on the host is told where each command is called, and gets what is logged. Ordinary states never pay
    /// for that.
    pub fn report_to_host(&mut self) {
        self.compiler.sandbox.report_to_host(self.lua.stack());
    }

    pub fn random_state(&mut self) -> RandomState {
        self.exchange_random_state(None)
    }

    pub fn set_random_state(&mut self, state: RandomState) {
        self.exchange_random_state(Some(state));
    }

    fn exchange_random_state(&mut self, new: Option<RandomState>) -> RandomState {
        self.limited(Limits::NONE, |_, stack| {
            stack.get_field(REGISTRY, EXCHANGE_RANDOM_STATE);
            new.iter().for_each(|state| stack.push_number(state.0));
            RandomState(stack.call(new.is_some().into(), 1).ok().and_then(|()| stack.number(-1)).unwrap_or(0.0))
        })
    }

    /// Each library will be loaded again when it is next called, unless it has nothing that a call could have changed.
    pub fn start_afresh(&mut self, random_state: RandomState) {
        let changeable: Vec<_> =
            self.callables.iter().filter(|(_, it)| !it.keeps_nothing).map(|(_, it)| it.key).collect();
        self.forget(|key, _| changeable.contains(&key));
        self.set_random_state(random_state);
    }

    /// For the next run. From then on this state compiles nothing to machine code.
    pub fn count_lines(&mut self) {
        let stack = self.lua.stack();
        stack.load(b"jit.off()", c"settings").and_then(|()| stack.call(0, 0)).expect("LuaJIT takes its settings");
        stack.count_lines();
    }

    /// How often each line has run since this was last asked.
    pub fn take_line_counts(&mut self) -> BTreeMap<u32, u64> {
        self.lua.stack().take_line_counts()
    }
}
