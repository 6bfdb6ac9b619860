use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

/// The result of the isolator's calls.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its `Display` is the whole message, cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call on a file failed.
    #[error("cannot {attempt} {}: {cause}", path.display())]
    File {
        attempt: String,
        path: PathBuf,
        cause: io::Error,
    },
    /// systemd could not be reached, or refused.
    #[error("cannot {attempt} through systemd: {cause}")]
    Systemd { attempt: String, cause: String },
    /// The host, or what is stored on it, does not allow the request.
    #[error("{0}")]
    Unworkable(String),
}

impl Error {
    /// Whether it was for want of disk space.
    pub fn is_disk_full(&self) -> bool {
        self.is(Errno::ENOSPC) || self.is(Errno::EDQUOT)
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        matches!(self, Self::File { cause, .. } if cause.raw_os_error() == Some(errno as i32))
    }

    /// A cgroup that is removed while its file is open gives ENODEV.
    pub(crate) fn is_gone(&self) -> bool {
        self.is(Errno::ENOENT) || self.is(Errno::ENODEV)
    }
}

pub(crate) trait Attempt<T> {
    /// Says what failed: "cannot `attempt` `path`".
    fn attempt(self, attempt: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Attempt<T> for std::result::Result<T, E> {
    fn attempt(self, attempt: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::File {
            attempt: attempt.to_owned(),
            path: path.as_ref().to_owned(),
            cause: cause.into(),
        })
    }
}

pub(crate) trait UnlessGone<T> {
    /// Turns the error of a missing file into `None`.
    fn unless_gone(self) -> Result<Option<T>>;
}

impl<T> UnlessGone<T> for Result<T> {
    fn unless_gone(self) -> Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_gone() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
