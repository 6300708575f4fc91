//! Gives each run the small lists of the last one, where nothing can tell.
//!
//! Keys, arguments and short replies are most of a quick function's garbage, and collecting them costs more than running
//! it. A function that cannot keep anything between calls has let go of them when it returns. They stay ordinary Lua
//! tables throughout, so memory safety does not depend on that judgement.

use std::cell::Cell;
use std::collections::HashSet;

use super::value::Value;
use super::{Index, Stack, Type, ValueRef, View};

/// Lists of fewer items than this are recycled, up to `PER_LENGTH` of each length in a run.
const LENGTHS: usize = 16;
const PER_LENGTH: u8 = 12;
/// The holder's last place is for the list that [`Stack::note_list`] was given.
const NOTED: usize = LENGTHS * PER_LENGTH as usize;

pub(super) struct Pool {
    /// A Lua table that holds the lists.
    holder: Cell<Value>,
    taken: Cell<[u8; LENGTHS]>,
}

impl Pool {
    pub fn new() -> Self {
        Self { holder: Cell::new(Value::NIL), taken: Cell::new([PER_LENGTH; LENGTHS]) }
    }

    /// Whether the run that is starting may have recycled lists.
    #[inline]
    pub fn allow(&self, recycling: bool) {
        self.taken.set([if recycling { 0 } else { PER_LENGTH }; LENGTHS]);
    }
}

impl Stack<'_> {
    pub(super) fn make_pool(self) {
        self.push_table(NOTED, 0);
        self.context.pool.holder.set(self.value(-1));
        self.pin();
    }

    /// Lets go of the lists, and so of what the last runs left in them.
    pub fn empty_pool(self) {
        (0..=NOTED).for_each(|place| self.hold(place, Value::NIL));
    }

    /// Keeps the table on top at hand until the run ends, or until the pool is emptied.
    #[inline]
    pub fn note_list(self) {
        self.hold(NOTED, self.value(-1));
    }

    #[inline]
    pub fn noted_list(&self) -> View<'_> {
        // SAFETY: the holder is pinned, and was made with room for this place.
        ValueRef::of(unsafe { *(*self.context.pool.holder.get().table()).array.add(NOTED) }).view()
    }

    pub(super) fn forget_noted(self) {
        self.hold(NOTED, Value::NIL);
    }

    fn hold(self, place: usize, value: Value) {
        self.push_value(self.context.pool.holder.get());
        self.push_value(value);
        self.set_item(-2, place as i32);
        self.pop(1);
    }

    /// Only for a program that [`Stack::keeps_nothing`], and until its run ends.
    #[inline]
    pub fn recycle_lists(self) {
        self.context.pool.allow(true);
    }

    /// Pushes a table in which the caller then sets every item from 1 to `len`.
    #[inline(always)]
    pub fn push_list(self, len: usize) {
        let pool = &self.context.pool;
        let taken = pool.taken.as_array_of_cells().get(len).filter(|taken| taken.get() < PER_LENGTH);
        let Some(taken) = taken else { return self.push_table(len, 0) };
        let place = usize::from(taken.replace(taken.get() + 1)) * LENGTHS + len;
        // SAFETY: the holder is pinned, was made with room for every place, and holds what is in them.
        let reusable = unsafe {
            let list = *(*pool.holder.get().table()).array.add(place);
            list.is_bare_list(len).then_some(list)
        };
        match reusable {
            Some(list) => self.push_value(list),
            None => self.push_new_list(len, place),
        }
    }

    #[inline(never)]
    fn push_new_list(self, len: usize, place: usize) {
        self.push_table(len, 0);
        self.hold(place, self.value(-1));
    }

    /// Whether a function has nowhere to keep a value: its globals are read-only, so that leaves the variables that it
    /// closes over. All must be never assigned, and hold constants or functions of which the same is true.
    pub fn keeps_nothing(self, function: Index) -> bool {
        let (mut seen, mut unchecked) = (HashSet::new(), vec![self.value(function)]);
        while let Some(value) = unchecked.pop() {
            match value.type_of() {
                Type::Nil | Type::Boolean | Type::Number | Type::String => {}
                Type::Function if !seen.insert(value) => {}
                // SAFETY: all of these are reachable from the function on the stack, and nothing collects meanwhile.
                Type::Function => match unsafe { value.constant_upvalues() } {
                    Some(upvalues) => unchecked.extend(upvalues),
                    None => return false,
                },
                _ => return false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;

    #[test]
    fn only_functions_that_close_over_constants_keep_nothing() {
        let mut lua = Lua::new();
        let stack = lua.stack();
        for (locals, keeps_nothing) in [
            ("local x = 'text'", true),
            ("local n = 1 local function x() return x(n) end", true),
            ("local function x() local n = 0 return function() n = n + 1 end end", true),
            ("local x = {}", false),
            ("local x = 1 local function other(value) x = value end", false),
            ("local last local function x(value) last = value end", false),
            ("local t = {} local function inner() return t end local function x() return inner end", false),
            ("local x = coroutine.wrap(function() end)", false),
        ] {
            stack.load(format!("{locals} return function() return x end").as_bytes(), c"test").unwrap();
            stack.call(0, 1).unwrap();
            assert_eq!(stack.keeps_nothing(-1), keeps_nothing, "{locals}");
        }
    }
}
