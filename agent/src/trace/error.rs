use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The message has the line, the column and the fix.
    #[error("{name}: {message}")]
    Malformed { name: String, message: String },
    #[error("cannot read {name}: {source}")]
    Read { name: String, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    /// Nothing has been read or written.
    #[error("{0}")]
    Refused(String),
    #[error("cannot measure this host: {0}")]
    Host(#[from] gleaner_isolator::Error),
}

impl TraceError {
    pub(super) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        |source| Self::Write {
            path: path.to_owned(),
            source,
        }
    }
}

/// What is wrong with an input whose name is not at hand.
#[derive(Debug)]
pub(super) enum Flaw {
    Malformed(String),
    Unreadable(io::Error),
}

impl Flaw {
    pub fn in_file(self, name: &str) -> TraceError {
        let name = name.to_owned();
        match self {
            Self::Malformed(message) => TraceError::Malformed { name, message },
            Self::Unreadable(source) => TraceError::Read { name, source },
        }
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}
