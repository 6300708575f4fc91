//! What went wrong, and in which file.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub struct Error {
    /// Relative to the data directory.
    pub file: String,
    pub offset: Option<u64>,
    pub cause: String,
    /// The content is at fault, so a repair can get past it. Not so a file that is unreadable, or of a newer format.
    pub is_damage: bool,
}

impl Error {
    pub(super) fn new(file: &str, cause: impl Display) -> Self {
        Self { file: file.into(), offset: None, cause: cause.to_string(), is_damage: false }
    }

    pub(super) fn damage(file: &str, cause: impl Display) -> Self {
        Self { is_damage: true, ..Self::new(file, cause) }
    }

    pub(super) fn newer(file: &str, version: u64, known: u64) -> Self {
        Self::new(file, format!("its format version is {version}, and this server reads only up to version {known}"))
    }

    pub(super) fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.escape_debug())?;
        if let Some(offset) = self.offset {
            write!(f, " at offset {offset}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// Names the file in an error from below.
pub(super) trait InFile<T> {
    fn in_file(self, file: &str) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    #[inline]
    fn in_file(self, file: &str) -> Result<T> {
        self.map_err(|cause| Error::new(file, cause))
    }
}
