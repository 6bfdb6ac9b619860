//! The signals that ask a command to stop.

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Hangup,
    CtrlC,
    Terminate,
}

impl Interruption {
    /// What a shell reports for a command that the signal killed.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Hangup => 129,
            Self::CtrlC => 130,
            Self::Terminate => 143,
        }
    }
}

/// While one exists, and afterwards, these signals no longer kill the process.
pub struct Signals {
    hangup: Option<Signal>,
    ctrl_c: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        Self::catch_with(!hangup_is_ignored())
    }

    /// For a daemon that SIGHUP tells to reload.
    pub fn catch_even_under_nohup() -> Result<Self> {
        Self::catch_with(true)
    }

    fn catch_with(hangup: bool) -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        let hangup = hangup.then(|| catch(SignalKind::hangup()));
        Ok(Self {
            hangup: hangup.transpose()?,
            ctrl_c: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> Interruption {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            Some(()) = hangup => Interruption::Hangup,
            _ = self.ctrl_c.recv() => Interruption::CtrlC,
            _ = self.terminate.recv() => Interruption::Terminate,
        }
    }
}

/// As it is under `nohup`.
pub fn hangup_is_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
