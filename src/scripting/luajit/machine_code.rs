//! Whether this process may run the code that LuaJIT generates. LuaJIT itself would exit on finding that it may not.

use std::io;
use std::ptr::null_mut;
use std::sync::LazyLock;

/// False under systemd's `MemoryDenyWriteExecute`, for one. That is logged the first time.
pub fn can_run_machine_code() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        make_a_page_executable()
            .inspect_err(|error| {
                tracing::warn!("Lua will be interpreted, which is slower: memory cannot be made executable: {error}");
            })
            .is_ok()
    });
    *ANSWER
}

fn make_a_page_executable() -> io::Result<()> {
    use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
    // SAFETY: the page is new, and nothing but these calls uses it.
    unsafe {
        let page = libc::mmap(null_mut(), 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if page == MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let refusal = (libc::mprotect(page, 1, PROT_READ | PROT_EXEC) != 0).then(io::Error::last_os_error);
        libc::munmap(page, 1);
        refusal.map_or(Ok(()), Err)
    }
}
