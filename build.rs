//! Builds LuaJIT with the options that the sandbox depends on.

const DEFINES: [&str; 3] = [
    // Without this a compiled loop cannot be stopped.
    "-DLUAJIT_ENABLE_CHECKHOOK",
    "-DLUAJIT_DISABLE_FFI",
    // An error jumps to its handler instead of walking unwind tables, which takes microseconds.
    "-DLUAJIT_NO_UNWIND",
];

#[allow(unsafe_code)]
fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=CFLAGS");
    let flags = format!("{} {}", std::env::var("CFLAGS").unwrap_or_default(), DEFINES.join(" "));
    // SAFETY: no other thread exists yet. The environment is the only way to pass flags to `luajit_src`.
    unsafe {
        std::env::set_var("CFLAGS", flags);
        // Compiles the core as one unit, so that the allocator and the collector are inlined.
        std::env::set_var("LJCORE_O", "ljamalg.o");
    }
    // LuaJIT's makefile optimises whatever the profile, and `debug` would only add its slow assertions.
    luajit_src::Build::new().debug(false).build().print_cargo_metadata();
}
