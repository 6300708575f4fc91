//! The programs in `tests/peers/apps`, which use real client libraries.

use std::path::Path;
use std::process::Command;

use super::program::peer_cache;

/// Runs one, or the program at an absolute path, to its end. Returns what it printed, and fails if it does.
#[track_caller]
pub fn run_app(file: &str, args: impl IntoIterator<Item = impl ToString>) -> String {
    let installed = peer_cache().join("apps");
    assert!(installed.is_dir(), "{} is missing: run tests/peers/apps/install", installed.display());
    let interpreter = if file.ends_with(".py") { installed.join("venv/bin/python") } else { "node".into() };
    let output = Command::new("timeout")
        .args(["180".into(), interpreter, Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/apps").join(file)])
        .args(args.into_iter().map(|arg| arg.to_string()))
        .env("NODE_PATH", installed.join("node_modules"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{file}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
