//! Scripts run where memory cannot be made executable. That cannot be undone, so this is a process of its own.
#![allow(unsafe_code)]

mod support;

#[test]
fn scripts_are_interpreted_and_the_log_says_so_once() {
    // SAFETY: it takes no pointer, and only restricts this process and its children.
    if unsafe {
        libc::prctl(libc::PR_SET_MDWE, libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN), 0_u64, 0_u64, 0_u64)
    } != 0
    {
        return eprintln!("skipped: this kernel cannot refuse executable memory");
    }
    let pair = support::Pair::with("--threads 2");
    for server in [&pair.primary, &pair.replica] {
        for mut client in [server.client(), server.client()] {
            client.eval("local n = 0 for i = 1, 1000 do n = n + i end return n", "0").is(500500);
        }
        assert_eq!(server.log().matches("Lua will be interpreted").count(), 1);
    }
}
