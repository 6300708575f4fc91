//! The globals that scripts see, and why no script can change them.
//!
//! LuaJIT has no read-only tables. An empty stand-in that forwards reads and refuses writes does the job, but makes
//! every lookup slower. So each chunk's bytecode is surveyed first. One that assigns no global, and uses the shared
//! tables only as in `math.floor`, can never hold one of them, and gets the plain tables. Any other gets the stand-ins.
//! Chunks share no values, so a plain table cannot pass from the first sort to the second.

mod base;
mod read_only;
mod survey;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::luajit::{GLOBALS, Index, LuaResult, LuaType, Pinned, Stack};
use super::{ProgramKind, api, dialect, stdlib};
pub use survey::GlobalUse;
use survey::Surveyor;

/// Redis's base functions and libraries. LuaJIT's others are dropped.
const STANDARD: &str = "_VERSION assert bit cjson cmsgpack collectgarbage coroutine error gcinfo getmetatable ipairs \
    math next os pairs pcall rawequal rawget rawset select setmetatable string struct table tonumber tostring type \
    unpack xpcall";

/// With room for this many, most globals are found at the first try.
const GLOBALS_ROOM: usize = 128;

/// Whether a chunk may see the plain tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TableAccess {
    Plain,
    Guarded,
}

/// The globals of scripts, or of functions.
struct World {
    plain: Pinned,
    /// Holds stand-ins in place of tables.
    guarded: Pinned,
    /// The stand-in for `guarded`.
    stand_in: Pinned,
}

pub(super) struct Sandbox {
    scripts: World,
    functions: World,
    /// The stand-in for the few globals of a library that is loading.
    loading: Pinned,
    surveyor: Surveyor,
}

impl Sandbox {
    pub fn new(stack: Stack) -> Self {
        let surveyor = Surveyor::new(stack);
        install_libraries(stack);
        let scripts = World::new(stack, ProgramKind::Script);
        let functions = World::new(stack, ProgramKind::Function);
        read_only::hide_string_metatable(stack);

        stack.push_table(0, 4);
        api::push_for_loading(stack);
        read_only::forbid_missing_names(stack, -1);
        read_only::replace_with_stand_in(stack);
        stack.set_field(-2, "redis");
        stack.push_table(0, 2);
        stack.get_field(-2, "redis");
        stack.set_field(-2, "server");
        // The source rewritten for `arg` calls it.
        stack.get_field(GLOBALS, "select");
        stack.set_field(-2, "select");
        read_only::lend_names(stack, -2);
        read_only::replace_with_stand_in(stack);
        Self { scripts, functions, loading: stack.pin(), surveyor }
    }

    /// See [`super::Vm::report_to_host`].
    pub fn report_to_host(&self, stack: Stack) {
        for (world, name) in [&self.scripts, &self.functions].into_iter().flat_map(|it| [(it, "redis"), (it, "server")])
        {
            stack.push_pinned(&world.plain);
            stack.get_field(-1, name);
            api::report_to_host(stack);
            stack.pop(2);
        }
    }

    /// Pushes a script as a function, and gives the access that it has.
    pub fn compile_script(&self, stack: Stack, body: &[u8]) -> LuaResult<TableAccess> {
        dialect::load(stack, body, c"@user_script")?;
        let access = self.access_for(stack)?;
        stack.push_pinned(if access == TableAccess::Plain { &self.scripts.plain } else { &self.scripts.stand_in });
        stack.set_globals_of(-2);
        Ok(access)
    }

    /// The table in which to put KEYS and ARGV.
    #[inline]
    pub fn script_globals(&self, access: TableAccess) -> &Pinned {
        if access == TableAccess::Plain { &self.scripts.plain } else { &self.scripts.guarded }
    }

    /// Pushes a table of globals for a library, and then the library as a function that uses it.
    pub fn compile_library(&self, stack: Stack, body: &[u8]) -> LuaResult<TableAccess> {
        stack.push_table(0, 0);
        copy_metatable(stack, &self.loading, -1);
        dialect::load(stack, body, c"@user_function")?;
        stack.push_copy(-2);
        stack.set_globals_of(-2);
        self.access_for(stack)
    }

    /// Turns a loaded library's `globals` into those that its functions run with.
    pub fn open_library(&self, stack: Stack, globals: Index, access: TableAccess) {
        let globals = stack.absolute(globals);
        if access == TableAccess::Guarded {
            return copy_metatable(stack, &self.functions.stand_in, globals);
        }
        copy_metatable(stack, &self.functions.plain, globals);
        stack.push_pinned(&self.functions.plain);
        copy_fields(stack, -1, globals);
        stack.pop(1);
    }

    /// The globals that Redis lacks, among those that libraries have read while loading since this was last asked.
    pub fn take_names_read(&self, stack: Stack) -> BTreeSet<Vec<u8>> {
        stack.attached::<read_only::NamesRead>().0.take()
    }

    /// Every use of a global in the function on top of the stack, and in those inside it.
    pub fn global_uses(&self, stack: Stack) -> LuaResult<Vec<GlobalUse>> {
        self.surveyor.global_uses(stack)
    }

    /// The first and last line of a function.
    pub fn lines_of(&self, stack: Stack, function: &Pinned) -> RangeInclusive<u32> {
        stack.push_pinned(function);
        let [first, last] =
            ["linedefined", "lastlinedefined"].map(|fact| self.surveyor.line(stack, stack.top(), 0, fact));
        stack.pop(1);
        first..=last
    }

    /// Whether functions can read this global.
    pub fn defines(&self, stack: Stack, name: &[u8]) -> bool {
        stack.push_pinned(&self.functions.guarded);
        let defined = stack.get_field(-1, name) != LuaType::Nil;
        stack.pop(2);
        defined
    }

    fn access_for(&self, stack: Stack) -> LuaResult<TableAccess> {
        let chunk = stack.top();
        stack.push_pinned(&self.functions.plain);
        stack.push_pinned(&self.functions.guarded);
        let (plain, guarded) = (chunk + 1, chunk + 2);
        let mut access = TableAccess::Plain;
        self.surveyor.visit(stack, chunk, &mut |found| {
            let (in_plain, in_guarded) = (stack.get_field(plain, found.name), stack.get_field(guarded, found.name));
            stack.pop(2);
            let only_guarded = in_plain == LuaType::Nil && in_guarded != LuaType::Nil;
            if found.assigned || only_guarded || (in_plain == LuaType::Table && !found.only_indexed) {
                access = TableAccess::Guarded;
            }
        })?;
        stack.set_top(chunk);
        Ok(access)
    }
}

/// Pushes a function's globals with nothing to guard them, in a new state that has no sandbox.
pub(super) fn push_open_globals(stack: Stack) {
    install_libraries(stack);
    let globals = push_plain_globals(stack, ProgramKind::Function);
    stack.push_copy(globals);
    stack.set_field(globals, "_G");
    base::install_loaders(stack, globals, globals);
}

fn install_libraries(stack: Stack) {
    stdlib::install(stack).expect("the libraries' own Lua runs");
    base::install(stack);
}

fn push_plain_globals(stack: Stack, kind: ProgramKind) -> Index {
    stack.push_table(0, GLOBALS_ROOM);
    let plain = stack.top();
    for name in STANDARD.split_whitespace() {
        stack.get_field(GLOBALS, name);
        stack.set_field(plain, name);
    }
    api::push_for_running(stack, kind);
    stdlib::copy_in_order(stack, "redis");
    stack.set_field(plain, "redis");
    api::push_for_running(stack, kind);
    api::add_valkeys_names(stack);
    stack.set_field(plain, "server");
    plain
}

impl World {
    fn new(stack: Stack, kind: ProgramKind) -> Self {
        let plain = push_plain_globals(stack, kind);
        stack.push_table(0, GLOBALS_ROOM);
        let guarded = stack.top();
        copy_fields(stack, plain, guarded);
        read_only::guard(stack, guarded);
        // It reaches the `string` table through any string.
        stack.push_nil();
        stack.set_field(plain, "getmetatable");
        for globals in [plain, guarded] {
            read_only::forbid_missing_names(stack, globals);
        }

        stack.push_copy(guarded);
        read_only::replace_with_stand_in(stack);
        stack.push_copy(-1);
        stack.set_field(guarded, "_G");
        base::install_loaders(stack, guarded, stack.top());
        Self { stand_in: stack.pin(), guarded: stack.pin(), plain: stack.pin() }
    }
}

fn copy_metatable(stack: Stack, from: &Pinned, to: Index) {
    let to = stack.absolute(to);
    stack.push_pinned(from);
    stack.get_metatable(-1);
    stack.set_metatable(to);
    stack.pop(1);
}

fn copy_fields(stack: Stack, from: Index, to: Index) {
    let (from, to) = (stack.absolute(from), stack.absolute(to));
    stack.push_nil();
    while stack.next(from) {
        stack.push_copy(-2);
        stack.insert(-2);
        stack.raw_set(to);
    }
}

/// Calls the running closure's first upvalue with its arguments, and gives the results.
fn forward(stack: Stack) -> LuaResult {
    stack.push_copy(super::luajit::upvalue(1));
    stack.insert(1);
    stack.call(stack.top() - 1, -1)?;
    Ok(stack.top() as usize)
}

/// Replaces `table[name]` with `wrapper`, which gets the old value as its upvalue.
fn wrap_function<F: Fn(Stack) -> LuaResult + Copy + 'static>(stack: Stack, table: Index, name: &str, wrapper: F) {
    let table = stack.absolute(table);
    stack.get_field(table, name);
    stack.push_closure(wrapper, 1);
    stack.set_field(table, name);
}
