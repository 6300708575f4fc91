//! What a native function returns instead of raising.

/// For a native function, `Ok` holds how many values on top of the stack are its results.
pub type LuaResult<T = usize> = Result<T, LuaError>;

#[derive(Debug)]
pub struct LuaError(pub(super) Box<Cause>);

#[derive(Debug)]
pub(super) enum Cause {
    Message(Vec<u8>),
    Argument(i32, Vec<u8>),
    Thrown,
    Stopped,
}

impl LuaError {
    /// A string error that starts with the caller's position, as from `luaL_error`.
    #[cold]
    pub fn message(text: impl Into<Vec<u8>>) -> Self {
        Self(Box::new(Cause::Message(text.into())))
    }

    /// `bad argument #position to 'name' (problem)`.
    #[cold]
    pub fn argument(position: i32, problem: impl Into<Vec<u8>>) -> Self {
        Self(Box::new(Cause::Argument(position, problem.into())))
    }

    /// The value on top of the stack, as it is.
    #[cold]
    pub fn thrown() -> Self {
        Self(Box::new(Cause::Thrown))
    }

    #[cold]
    pub(super) fn stopped() -> Self {
        Self(Box::new(Cause::Stopped))
    }
}
