//! Going into the background. The parent stays until the server is ready, so a failed start has a failing exit code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::mem::ManuallyDrop;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

/// The waiting parent. Unless it is released, it exits with a failure when this process ends.
///
/// The pipe is not closed any sooner, or the parent could be gone before the cause has been printed.
pub struct Parent(ManuallyDrop<PipeWriter>);

/// Returns only in the child. The process must still have a single thread.
pub fn fork() -> io::Result<Parent> {
    let (mut from_child, to_parent) = io::pipe()?;
    // SAFETY: no other thread exists yet, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            rustix::process::setsid()?;
            Ok(Parent(ManuallyDrop::new(to_parent)))
        }
        _ => {
            drop(to_parent);
            std::process::exit(i32::from(from_child.read_exact(&mut [0]).is_err()))
        }
    }
}

impl Parent {
    pub fn release(self) -> io::Result<()> {
        let mut pipe = ManuallyDrop::into_inner(self.0);
        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null)?;
        dup2_stdout(&null)?;
        dup2_stderr(&null)?;
        pipe.write_all(&[0])
    }
}
