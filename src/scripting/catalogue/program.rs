//! Scripts and functions as plain data, which any number of Lua states can compile and run.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sha1::{Digest, Sha1};

use crate::protocol::Error;
use crate::scripting::{DIGEST_LEN, ScriptFlags, Statistics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    /// Run by EVAL and EVALSHA.
    Script,
    /// Run by FCALL.
    Function,
}

/// A script's or library's text. A Lua state drops what it compiled from one some time after the last reference goes.
pub struct Source(pub(in crate::scripting) Box<[u8]>);

static SOURCES_DROPPED: AtomicU64 = AtomicU64::new(0);

impl Source {
    /// Changes when there may be something for Lua states to drop.
    pub(in crate::scripting) fn dropped_so_far() -> u64 {
        SOURCES_DROPPED.load(Relaxed)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        SOURCES_DROPPED.fetch_add(1, Relaxed);
    }
}

/// Something that can be called.
pub struct Program {
    pub kind: ProgramKind,
    /// A function's name, or a script's SHA-1 in lower-case hexadecimal.
    pub name: String,
    pub flags: ScriptFlags,
    pub description: Option<Vec<u8>>,
    pub statistics: Statistics,
    pub(in crate::scripting) source: Arc<Source>,
    /// Its place among the functions that its library registers.
    pub(in crate::scripting) index: usize,
}

impl Program {
    /// Reads only the first line: [`super::Vm::compile`] finds errors in the rest.
    pub fn script(source: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            kind: ProgramKind::Script,
            flags: ScriptFlags::of_script(source)?,
            name: sha1_hex(source),
            description: None,
            statistics: Statistics::default(),
            source: Arc::new(Source(source.into())),
            index: 0,
        })
    }

    /// One that shares no statistics with this, nor local variables in any Lua state.
    pub fn fresh_copy(&self) -> Self {
        let (name, description) = (self.name.clone(), self.description.clone());
        Self {
            name,
            description,
            statistics: Statistics::default(),
            source: Arc::new(Source(self.source.0.clone())),
            ..*self
        }
    }

    /// For a function, that of its whole library.
    pub fn source(&self) -> &[u8] {
        &self.source.0
    }
}

pub fn sha1_hex(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&sha1_digits(Sha1::new_with_prefix(bytes))).into()
}

pub(in crate::scripting) fn sha1_digits(hasher: Sha1) -> [u8; DIGEST_LEN] {
    let mut text = [0; _];
    hex::encode_to_slice(hasher.finalize(), &mut text).expect("two digits for each byte");
    text
}
