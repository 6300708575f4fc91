//! Builds LuaJIT with the options that the sandbox depends on.

const DEFINES: [&str; 3] = [
    // Without this a compiled loop cannot be stopped.
    "-DLUAJIT_ENABLE_CHECKHOOK",
    "-DLUAJIT_DISABLE_FFI",
    // An error jumps to its handler instead of walking unwind tables, which takes microseconds.
    "-DLUAJIT_NO_UNWIND",
];

/// The linker sends LuaJIT's calls of these to `src/scripting/luajit/conversions.rs`.
const WRAPPED: [&str; 3] = ["lj_strscan_num", "lj_strfmt_num", "lj_strfmt_putfnum"];

#[allow(unsafe_code)]
fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=CFLAGS");
    let flags = format!("{} {}", std::env::var("CFLAGS").unwrap_or_default(), DEFINES.join(" "));
    // SAFETY: no other thread exists yet. The environment is the only way to pass flags to `luajit_src`.
    unsafe { std::env::set_var("CFLAGS", flags) };
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        WRAPPED.iter().for_each(|function| println!("cargo:rustc-link-arg=-Wl,--wrap={function}"));
    }
    // LuaJIT's makefile optimises whatever the profile, and `debug` would only add its slow assertions.
    luajit_src::Build::new().debug(false).build().print_cargo_metadata();
}
