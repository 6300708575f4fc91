//! Finds the globals that a chunk uses, by reading its bytecode through `jit.util`.

use crate::scripting::luajit::operation::{CLOSURE, GET_FIELD, GET_GLOBAL, SET_GLOBAL};
use crate::scripting::luajit::{Index, Instruction, LuaResult, Pinned, REGISTRY, Stack};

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

pub(super) struct Surveyor {
    instruction_at: Pinned,
    constant_at: Pinned,
    describe: Pinned,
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
        stack.set_top(top);
        Self { instruction_at, constant_at, describe }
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
            if ![GET_GLOBAL, SET_GLOBAL, CLOSURE].contains(&operation) {
                continue;
            }
            // Constants that are objects are numbered down from -1.
            Self::ask(stack, &self.constant_at, function, !i32::from(instruction.sole_operand()))?;
            match stack.bytes(-1) {
                None => self.visit(stack, stack.top(), report)?,
                Some(name) => {
                    let only_indexed = self.instruction(stack, function, position + 1)?.is_some_and(|next| {
                        next.operation() == GET_FIELD && [next.left(), next.target()] == [instruction.target(); 2]
                    });
                    report(Found { name, assigned: operation == SET_GLOBAL, only_indexed, function, position });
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
