//! Builds LuaJIT with the options that the sandbox depends on.

/// Without `CHECKHOOK` a compiled loop cannot be stopped. Without the FFI there is no way to reach it.
const DEFINES: &str = "-DLUAJIT_ENABLE_CHECKHOOK -DLUAJIT_DISABLE_FFI";

#[allow(unsafe_code)]
fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=CFLAGS");
    let flags = format!("{} {DEFINES}", std::env::var("CFLAGS").unwrap_or_default());
    // SAFETY: no other thread exists yet. The environment is the only way to pass flags to `luajit_src`.
    unsafe { std::env::set_var("CFLAGS", flags) };
    // LuaJIT's makefile optimises whatever the profile, and `debug` would only add its slow assertions.
    luajit_src::Build::new().debug(false).build().print_cargo_metadata();
}
