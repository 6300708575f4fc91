//! Builds LuaJIT with our patches, and with the options that the sandbox depends on.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};

const PATCHES: &str = "src/scripting/luajit/patches";

const DEFINES: [&str; 3] = [
    // Without this a compiled loop cannot be stopped.
    "-DLUAJIT_ENABLE_CHECKHOOK",
    "-DLUAJIT_DISABLE_FFI",
    // An error jumps to its handler instead of walking unwind tables, which takes microseconds.
    "-DLUAJIT_NO_UNWIND",
];

/// `luajit_src` copies its source and runs `make` in one step. So `make` reads this first, and calls us back to patch.
const PATCH_FIRST: &str = r#"$(if $(shell "$$BUILD_SCRIPT" patch || echo failed),$(error cannot patch LuaJIT))"#;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    if env::args().nth(1).is_some_and(|step| step == "patch") { patch(&out.join("luajit-build")) } else { build(&out) }
}

#[allow(unsafe_code)]
fn build(out: &Path) -> Result<()> {
    println!("cargo:rerun-if-changed={PATCHES}");
    println!("cargo:rerun-if-env-changed=CFLAGS");
    fs::write(out.join("patch.mk"), PATCH_FIRST)?;
    let flags = format!("{} {}", env::var("CFLAGS").unwrap_or_default(), DEFINES.join(" "));
    let is_checked = cfg!(feature = "checked-lua");
    // SAFETY: no other thread exists yet. The environment is the only way to pass options through `luajit_src`.
    unsafe {
        env::set_var("CFLAGS", flags);
        env::set_var("BUILD_SCRIPT", env::current_exe()?);
        env::set_var("MAKEFILES", "../../patch.mk");
        env::set_var("MAKEFLAGS", env::var("CARGO_MAKEFLAGS").unwrap_or_default());
        if is_checked {
            env::set_var("TARGET_CFLAGS", "-fsanitize=address");
        }
        // One unit, in which calls between LuaJIT's files can be inlined.
        env::set_var("LJCORE_O", "ljamalg.o");
        // The library alone, without LuaJIT's own command.
        env::set_var("TARGET_T", "libluajit.a");
    }
    // LuaJIT's makefile optimises whatever the profile, and `debug` only adds its slow assertions.
    luajit_src::Build::new().debug(is_checked).build().print_cargo_metadata();
    if is_checked {
        println!("cargo:rustc-link-lib=asan");
    }
    Ok(())
}

fn patch(source: &Path) -> Result<()> {
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(PATCHES);
    let mut patches = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    patches.retain(|path| path.extension().is_some_and(|extension| extension == "patch"));
    patches.sort();
    patches.iter().try_for_each(|path| apply(path, source).with_context(|| format!("in {}", path.display())))
}

fn apply(patch: &Path, source: &Path) -> Result<()> {
    for file in PatchSet::parse(&fs::read_to_string(patch)?, ParseOptions::gitdiff()) {
        let file = file?;
        let (name, before) = match file.operation().strip_prefix(1) {
            FileOperation::Create(name) => (name.into_owned(), String::new()),
            FileOperation::Modify { original, .. } => {
                (original.to_string(), fs::read_to_string(source.join(&*original))?)
            }
            other => anyhow::bail!("a patch may only change or add files: {other:?}"),
        };
        let hunks = file.patch().as_text().context("a patch must be text")?;
        fs::write(source.join(&name), diffy::apply(&before, hunks).context(name)?)?;
    }
    Ok(())
}
