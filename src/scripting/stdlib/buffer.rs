//! The reused buffer in which library functions build strings.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use crate::scripting::luajit::{LuaResult, Stack, View};
use crate::text::copy_bytes;

/// Larger scratch memory is given back after use.
pub(super) const KEPT_BYTES: usize = 1 << 20;
/// How much is copied or searched between two polls for a kill.
pub(super) const BYTES_PER_POLL: usize = 1 << 20;

#[derive(Default)]
struct BufferStock {
    spare: Cell<Vec<u8>>,
    /// The bytes in buffers whose functions are waiting for a callback.
    waiting: Cell<usize>,
}

pub(super) struct Buffer<'a> {
    stack: Stack<'a>,
    shared: &'a BufferStock,
    bytes: Vec<u8>,
}

impl<'a> Buffer<'a> {
    #[inline]
    pub fn new(stack: Stack<'a>) -> Self {
        let shared = stack.attached::<BufferStock>();
        Self { stack, shared, bytes: shared.spare.take() }
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) -> LuaResult<()> {
        self.append(&[byte])
    }

    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) -> LuaResult<()> {
        if bytes.len() > self.bytes.capacity() - self.bytes.len() || bytes.len() > BYTES_PER_POLL {
            return self.grow_and_append(bytes);
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Appends the value on top of the stack, and gives `true`, if that is a string or a number.
    #[inline]
    pub fn append_text_on_top(&mut self) -> LuaResult<bool> {
        self.stack.number_to_string(-1);
        self.stack.read(-1, |value| match value {
            View::String(text) => self.append(text).map(|()| true),
            _ => Ok(false),
        })
    }

    /// Appends `text` between two quotation marks.
    #[inline(always)]
    pub fn append_quoted(&mut self, text: &[u8]) -> LuaResult<()> {
        const SHORT: usize = 30;
        if text.len() > SHORT {
            return [b"\"", text, b"\""].into_iter().try_for_each(|part| self.append(part));
        }
        let start = self.bytes.len() + 1;
        self.append(&[b'"'; SHORT + 2])?;
        copy_bytes(&mut self.bytes[start..start + text.len()], text);
        self.bytes.truncate(start + text.len() + 1);
        Ok(())
    }

    #[cold]
    fn grow_and_append(&mut self, bytes: &[u8]) -> LuaResult<()> {
        self.reserve(bytes.len())?;
        for chunk in bytes.chunks(BYTES_PER_POLL) {
            self.stack.interrupted()?;
            self.bytes.extend_from_slice(chunk);
        }
        Ok(())
    }

    pub fn reserve(&mut self, more: usize) -> LuaResult<()> {
        self.stack.check_memory(self.shared.waiting.get() + self.bytes.len() + more)?;
        self.bytes.reserve(more);
        Ok(())
    }

    /// Appends the buffer's own start until it holds `len` bytes. It must not be empty.
    pub fn repeat_to(&mut self, len: usize) -> LuaResult<()> {
        let unit = self.bytes.len();
        self.reserve(len - unit)?;
        while self.bytes.len() < len {
            self.stack.interrupted()?;
            let (filled, offset) = (self.bytes.len(), self.bytes.len() % unit);
            self.bytes.extend_from_within(offset..offset + (filled - offset).min(len - filled).min(BYTES_PER_POLL));
        }
        Ok(())
    }

    /// Runs Lua code, which may come back into the library.
    pub fn during_callback(&self, callback: impl FnOnce() -> LuaResult<()>) -> LuaResult<()> {
        let outer = self.shared.waiting.replace(self.shared.waiting.get() + self.bytes.len());
        let result = callback();
        self.shared.waiting.set(outer);
        result
    }

    /// Pushes the contents as a function's one result.
    #[inline]
    pub fn finish(&self) -> LuaResult {
        self.stack.check_memory(self.bytes.len())?;
        self.stack.push_bytes(&self.bytes);
        Ok(1)
    }
}

impl Deref for Buffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() <= KEPT_BYTES {
            self.bytes.clear();
            self.shared.spare.set(std::mem::take(&mut self.bytes));
        }
    }
}
