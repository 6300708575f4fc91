//! The server programs that can be started.

use std::path::PathBuf;

use super::{Builder, Server};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Moonwake,
    Redis,
    Redis74,
    Valkey,
    /// Any binary that takes redis-server's arguments.
    At(PathBuf),
}

impl Program {
    pub const PEERS: [Self; 2] = [Self::Redis, Self::Valkey];

    pub fn builder(&self) -> Builder {
        let builder = Builder::new(self.path());
        if *self == Self::Moonwake { builder.threads_from_environment() } else { builder }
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
            Self::Redis74 => Self::peer_binary("REDIS_74", "redis-server"),
            Self::Valkey => Self::peer_binary("VALKEY", "valkey-server"),
            Self::At(path) => path.clone(),
        }
    }

    /// A peer's binary, such as `peer_binary("REDIS", "redis-sentinel")`: in the folder that `variable` names, or
    /// else where `tests/peers/install` puts it.
    pub fn peer_binary(variable: &str, name: &str) -> PathBuf {
        let installed = || peer_cache().join(variable.to_lowercase().replace("_74", "-7.4")).join("bin");
        let path = folder(variable).unwrap_or_else(installed).join(name);
        assert!(
            path.is_file(),
            "{} is missing: run tests/peers/install, or set {variable} to its folder",
            path.display()
        );
        path
    }
}

fn folder(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

/// Where the install scripts put what the peer tests need.
pub fn peer_cache() -> PathBuf {
    folder("XDG_CACHE_HOME").unwrap_or_else(|| folder("HOME").unwrap_or_default().join(".cache")).join("moonwake-peers")
}
