//! Going into the background. The parent stays until the server is ready, so a failed start has a failing exit code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

/// The waiting parent. It exits with a failure if this is dropped unreleased.
pub struct Parent(PipeWriter);

/// Returns only in the child. The process must still have a single thread.
pub fn fork() -> io::Result<Parent> {
    let (mut from_child, to_parent) = io::pipe()?;
    // SAFETY: no other thread exists yet, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            rustix::process::setsid()?;
            Ok(Parent(to_parent))
        }
        _ => {
            drop(to_parent);
            std::process::exit(i32::from(from_child.read_exact(&mut [0]).is_err()))
        }
    }
}

impl Parent {
    pub fn release(mut self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null)?;
        dup2_stdout(&null)?;
        dup2_stderr(&null)?;
        self.0.write_all(&[0])
    }
}
