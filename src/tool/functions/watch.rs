//! Noticing that Lua files have been saved.
//!
//! It polls, which also works on shared folders and in containers, where the kernel's notices do not arrive.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::files;

/// How often to call [`FileWatch::has_changed`].
pub const WATCH_INTERVAL: Duration = Duration::from_millis(100);

type Stamps = Vec<(PathBuf, Option<(SystemTime, u64)>)>;

pub struct FileWatch {
    paths: Vec<PathBuf>,
    /// Files that may lie outside the paths, or not exist yet.
    modules: Vec<PathBuf>,
    /// As they were when last read, and at the latest look.
    read: Stamps,
    seen: Stamps,
}

fn stamp(path: PathBuf) -> (PathBuf, Option<(SystemTime, u64)>) {
    let found = path.metadata().and_then(|found| Ok((found.modified()?, found.len()))).ok();
    (path, found)
}

impl FileWatch {
    /// Make it before the files are first read.
    pub fn new(paths: &[PathBuf]) -> Self {
        let mut watch = Self { paths: paths.into(), modules: Vec::new(), read: Vec::new(), seen: Vec::new() };
        watch.read = watch.look();
        watch
    }

    pub fn include(&mut self, modules: impl IntoIterator<Item = PathBuf>) {
        for module in modules {
            if !self.modules.contains(&module) {
                self.modules.push(module.clone());
                self.read.push(stamp(module));
            }
        }
    }

    /// True once for each change, when the files have held still since the last look: an editor saves in steps.
    pub fn has_changed(&mut self) -> bool {
        let now = self.look();
        let has_changed = now == self.seen && now != self.read;
        if has_changed {
            self.read.clone_from(&now);
        }
        self.seen = now;
        has_changed
    }

    fn look(&self) -> Stamps {
        files::walk(&self.paths).flatten().chain(self.modules.clone()).map(stamp).collect()
    }
}
