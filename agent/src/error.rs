use std::io;
use std::net::SocketAddr;

/// Why the agent did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The operator's settings are wrong; nothing was changed.
    #[error("{0}")]
    Setting(String),
    #[error(
        "cannot listen on {address}; choose another address with --listen (--agent-listen for `gleaner up`)"
    )]
    Listen {
        address: SocketAddr,
        source: io::Error,
    },
    /// The state directory or the kernel stands in the way.
    #[error("{0}")]
    Host(String),
}

impl From<crate::disk::DiskError> for StartError {
    fn from(error: crate::disk::DiskError) -> Self {
        Self::Host(error.to_string())
    }
}

impl From<gleaner_isolator::Error> for StartError {
    fn from(error: gleaner_isolator::Error) -> Self {
        Self::Host(error.to_string())
    }
}

impl StartError {
    pub(crate) fn setting(complaint: impl Into<String>) -> Self {
        Self::Setting(complaint.into())
    }
}

/// Why a running agent cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    #[error("the master at {master} refused this agent: {reason}")]
    Refused { master: String, reason: String },
    #[error(
        "the agent stopped on an internal error; its tasks keep running until it is started again"
    )]
    Crashed,
}
