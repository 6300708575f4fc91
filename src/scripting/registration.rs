//! `redis.register_function`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::api::failure;
use super::luajit::{Index, LuaResult, LuaType, Pinned, Stack};
use super::{ScriptFlags, shebang};

pub(super) struct Registered {
    /// How many were registered before it.
    pub index: usize,
    pub flags: ScriptFlags,
    pub description: Option<Vec<u8>>,
    pub callback: Pinned,
    /// `@chunk:line` of the registration.
    pub location: Option<Vec<u8>>,
}

/// What the library that is loading has registered, by name.
#[derive(Default)]
struct Loading(RefCell<Option<BTreeMap<String, Registered>>>);

/// Allows registrations while `load` runs, and gives them.
pub(super) fn collect<T>(stack: Stack, load: impl FnOnce() -> T) -> (T, BTreeMap<String, Registered>) {
    let loading = &stack.attached::<Loading>().0;
    loading.replace(Some(BTreeMap::new()));
    (load(), loading.take().unwrap_or_default())
}

#[derive(Default)]
struct Arguments {
    name: Vec<u8>,
    flags: ScriptFlags,
    description: Option<Vec<u8>>,
}

/// Leaves the callback in slot 2.
fn read_arguments(stack: Stack) -> Result<Arguments, &'static str> {
    match stack.top() {
        1 => read_named(stack),
        2 => {
            let name = stack.to_bytes(1).ok_or("first argument to redis.register_function must be a string")?;
            if stack.type_of(2) != LuaType::Function {
                return Err("second argument to redis.register_function must be a function");
            }
            Ok(Arguments { name: name.to_vec(), ..Arguments::default() })
        }
        _ => Err("wrong number of arguments to redis.register_function"),
    }
}

fn read_named(stack: Stack) -> Result<Arguments, &'static str> {
    if stack.type_of(1) != LuaType::Table {
        return Err("calling redis.register_function with a single argument is only applicable to Lua table \
                    (representing named arguments).");
    }
    let (mut name, mut arguments) = (None, Arguments::default());
    let text = |problem| stack.to_bytes(-1).map(<[u8]>::to_vec).ok_or(problem);
    stack.set_top(3);
    while stack.next(1) {
        if !matches!(stack.type_of(-2), LuaType::String | LuaType::Number) {
            return Err("named argument key given to redis.register_function is not a string");
        }
        match &*stack.bytes(-2).unwrap_or_default().to_ascii_lowercase() {
            b"function_name" => {
                name = Some(text("function_name argument given to redis.register_function must be a string")?);
            }
            b"description" => {
                let description = text("description argument given to redis.register_function must be a string")?;
                arguments.description = Some(description);
            }
            b"callback" if stack.type_of(-1) == LuaType::Function => {
                stack.push_copy(-1);
                stack.replace(2);
            }
            b"callback" => return Err("callback argument given to redis.register_function must be a function"),
            b"flags" => arguments.flags = read_flags(stack, stack.top())?,
            _ => return Err("unknown argument given to redis.register_function"),
        }
        stack.pop(1);
    }
    arguments.name = name.ok_or("redis.register_function must get a function name argument")?;
    if stack.type_of(2) != LuaType::Function {
        return Err("redis.register_function must get a callback argument");
    }
    Ok(arguments)
}

fn read_flags(stack: Stack, list: Index) -> Result<ScriptFlags, &'static str> {
    if stack.type_of(list) != LuaType::Table {
        return Err("flags argument to redis.register_function must be a table representing function flags");
    }
    let mut flags = ScriptFlags::empty();
    for position in 1.. {
        stack.get_item(list, position);
        let (ended, name) = (stack.is_none_or_nil(-1), stack.bytes(-1).map(<[u8]>::to_ascii_lowercase));
        stack.pop(1);
        if ended {
            break;
        }
        flags |= name.and_then(|name| ScriptFlags::named(&name)).ok_or("unknown flag given")?;
    }
    Ok(flags)
}

pub(super) fn register_function(stack: Stack) -> LuaResult {
    let refuse = |problem: &str| failure(stack, format!("ERR {problem}"));
    let mut loading = stack.attached::<Loading>().0.borrow_mut();
    let registered = loading.as_mut();
    let registered =
        registered.ok_or_else(|| refuse("redis.register_function can only be called on FUNCTION LOAD command"))?;
    let Arguments { name, flags, description } = read_arguments(stack).map_err(refuse)?;
    let name = shebang::valid_name(&name).ok_or_else(|| failure(stack, shebang::BAD_NAME))?;
    if registered.contains_key(name) {
        return Err(refuse("Function already exists in the library"));
    }
    stack.set_top(2);
    let (index, location) = (registered.len(), stack.location());
    registered.insert(name.to_owned(), Registered { index, flags, description, callback: stack.pin(), location });
    Ok(0)
}
