//! Finds the globals that a chunk uses, by reading its bytecode through `jit.util`.

use crate::scripting::lua::{Index, LuaResult, Pinned, REGISTRY, Stack};

/// A place where a chunk names a global.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GlobalUse {
    pub name: String,
    pub line: u32,
    pub assigned: bool,
}

pub(super) struct Found<'a> {
    pub name: &'a [u8],
    pub assigned: bool,
    /// The value is at once replaced by one of its fields, so the chunk cannot keep it.
    pub only_indexed: bool,
    function: Index,
    position: i32,
}

/// From the lowest byte up: the operation, its target, and either two operands or one of 16 bits.
#[derive(Clone, Copy)]
struct Instruction(u32);

impl Instruction {
    fn operation(self) -> u8 {
        self.0 as u8
    }

    fn target(self) -> u8 {
        (self.0 >> 8) as u8
    }

    fn table(self) -> u8 {
        (self.0 >> 24) as u8
    }

    /// Constants that are objects are numbered down from -1.
    fn constant(self) -> i32 {
        !(self.0 >> 16) as i32
    }
}

pub(super) struct Surveyor {
    instruction_at: Pinned,
    constant_at: Pinned,
    describe: Pinned,
    get_global: u8,
    get_field: u8,
    set_global: u8,
    closure: u8,
}

impl Surveyor {
    pub fn new(stack: Stack) -> Self {
        let top = stack.top();
        stack.get_field(REGISTRY, "_PRELOAD");
        stack.get_field(-1, "jit.util");
        stack.call(0, 1).expect("LuaJIT has jit.util");
        let [instruction_at, constant_at, describe] = ["funcbc", "funck", "funcinfo"].map(|name| {
            stack.get_field(-1, name);
            stack.pin()
        });
        let mut surveyor =
            Self { instruction_at, constant_at, describe, get_global: 0, get_field: 0, set_global: 0, closure: 0 };
        // The numbers of operations change between releases, so they are taken from a sample.
        stack.load(b"a = b.c return function() end", c"sample").expect("the sample compiles");
        [surveyor.get_global, surveyor.get_field, surveyor.set_global, surveyor.closure] =
            [1, 2, 3, 4].map(|position| {
                surveyor.instruction(stack, stack.top(), position).ok().flatten().expect("an instruction").operation()
            });
        stack.set_top(top);
        surveyor
    }

    fn ask(stack: Stack, question: &Pinned, function: Index, number: i32) -> LuaResult<()> {
        stack.push_pinned(question);
        stack.push_copy(function);
        stack.push_number(number.into());
        stack.call(2, 1)
    }

    fn instruction(&self, stack: Stack, function: Index, position: i32) -> LuaResult<Option<Instruction>> {
        Self::ask(stack, &self.instruction_at, function, position)?;
        let instruction = stack.number(-1).map(|bits| Instruction(bits as i32 as u32));
        stack.pop(1);
        Ok(instruction)
    }

    /// Reports each use of a global in `function` and in the functions inside it, which the parser keeps to 200 deep.
    pub fn visit(&self, stack: Stack, function: Index, report: &mut dyn FnMut(Found)) -> LuaResult<()> {
        stack.reserve(8);
        for position in 1.. {
            let Some(instruction) = self.instruction(stack, function, position)? else { break };
            let operation = instruction.operation();
            if ![self.get_global, self.set_global, self.closure].contains(&operation) {
                continue;
            }
            Self::ask(stack, &self.constant_at, function, instruction.constant())?;
            match stack.bytes(-1) {
                None => self.visit(stack, stack.top(), report)?,
                Some(name) => {
                    let only_indexed = self.instruction(stack, function, position + 1)?.is_some_and(|next| {
                        next.operation() == self.get_field && [next.table(), next.target()] == [instruction.target(); 2]
                    });
                    report(Found { name, assigned: operation == self.set_global, only_indexed, function, position });
                }
            }
            stack.pop(1);
        }
        Ok(())
    }

    /// One of the line numbers that `funcinfo` gives for an instruction, or 0.
    pub fn line(&self, stack: Stack, function: Index, position: i32, fact: &str) -> u32 {
        let top = stack.top();
        if Self::ask(stack, &self.describe, function, position).is_ok() {
            stack.get_field(-1, fact);
        }
        let line = stack.number(-1).unwrap_or(0.0) as u32;
        stack.set_top(top);
        line
    }

    /// For the function on top of the stack, in the order of the lines.
    pub fn global_uses(&self, stack: Stack) -> LuaResult<Vec<GlobalUse>> {
        let mut uses = Vec::new();
        self.visit(stack, stack.top(), &mut |found| {
            let line = self.line(stack, found.function, found.position, "currentline");
            uses.push(GlobalUse { name: String::from_utf8_lossy(found.name).into(), line, assigned: found.assigned });
        })?;
        uses.sort_by_key(|found| found.line);
        Ok(uses)
    }
}
