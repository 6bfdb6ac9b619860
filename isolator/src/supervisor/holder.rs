//! An idle process that keeps a systemd scope alive while it has no task.

use std::io::{Read, Write, stdin};
use std::process::{Child, ExitCode, Stdio};

use nix::sys::signal::{SigSet, Signal};

use super::detach::{detach, restore_default_signals};
use super::spec::own_binary;
use crate::error::{Attempt, Result};

pub(super) const ARGUMENT: &str = "hold";

/// Exits by itself unless [`keep`](Self::keep) is called, so a crash half way leaves nothing.
#[derive(Debug)]
pub(crate) struct Holder(Child);

impl Holder {
    pub fn spawn() -> Result<Self> {
        let spawned = own_binary()
            .arg(ARGUMENT)
            .current_dir("/")
            .stdin(Stdio::piped())
            .spawn();
        spawned
            .map(Self)
            .attempt("start a holder from", "/proc/self/exe")
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn keep(&mut self) {
        if let Some(mut stdin) = self.0.stdin.take() {
            let _ = stdin.write_all(b"\n");
        }
    }

    /// Reaps it if it has exited.
    pub fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    pub fn end(mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) fn hold() -> ExitCode {
    detach(c"gleaner-holder");
    restore_default_signals();
    // It shares the revocable tier's memory limit, and killing it would free nothing.
    let _ = crate::kernel::write("/proc/self/oom_score_adj".as_ref(), -1000);
    let stop = SigSet::from(Signal::SIGTERM);
    if stdin().read_exact(&mut [0]).is_ok() && stop.thread_block().is_ok() {
        let _ = stop.wait();
    }
    ExitCode::SUCCESS
}
