//! The server programs that can be started.

use std::path::PathBuf;

use super::{Builder, Server};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Moonwake,
    Redis,
    Valkey,
    /// Any binary that takes redis-server's arguments.
    At(PathBuf),
}

impl Program {
    pub const PEERS: [Self; 2] = [Self::Redis, Self::Valkey];

    pub fn builder(&self) -> Builder {
        Builder::new(self.path())
    }

    #[track_caller]
    pub fn start(&self) -> Server {
        self.builder().start()
    }

    /// The binary. `MOONWAKE_SERVER` puts another build in place of ours.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Moonwake => {
                std::env::var_os("MOONWAKE_SERVER").unwrap_or(env!("CARGO_BIN_EXE_moonwake-server").into()).into()
            }
            Self::Redis => Self::peer_binary("REDIS", "redis-server"),
            Self::Valkey => Self::peer_binary("VALKEY", "valkey-server"),
            Self::At(path) => path.clone(),
        }
    }

    /// A peer's binary, such as `peer_binary("REDIS", "redis-sentinel")`: in the folder that `variable` names, or
    /// else where `tests/peers/install` puts it.
    pub fn peer_binary(variable: &str, name: &str) -> PathBuf {
        let folder = |variable| std::env::var_os(variable).map(PathBuf::from);
        let installed = || {
            let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
            Some(cache.join("moonwake-peers").join(variable.to_lowercase()).join("bin"))
        };
        let path = folder(variable).or_else(installed).unwrap_or_default().join(name);
        assert!(
            path.is_file(),
            "{} is missing: run tests/peers/install, or set {variable} to its folder",
            path.display()
        );
        path
    }
}
