//! Starting afresh under the same pid. Every setting then takes effect, by the path that every
//! restart takes.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, execv};

const REAP_INTERVAL: Duration = Duration::from_secs(1);

/// What the daemon started with, and so what its next life must.
pub struct Birth {
    open_files: Option<(libc::rlim_t, libc::rlim_t)>,
}

impl Birth {
    /// Call it on the main thread, once SIGHUP is caught and before any child is started.
    pub fn note() -> Self {
        let _ = SigSet::from(Signal::SIGHUP).thread_unblock();
        reap_inherited_children();
        Self {
            open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
        }
    }

    /// Returns only if it fails.
    pub fn repeat(self) -> Result<u8> {
        if let Some((soft, hard)) = self.open_files {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
        }
        // Another SIGHUP must wait until it is caught again, or it would kill.
        let _ = SigSet::from(Signal::SIGHUP).thread_block();
        // By its path if an upgrade has not replaced it, since that gives the process its name.
        let binary = std::env::current_exe().ok().filter(|path| path.exists());
        let binary = binary.unwrap_or_else(|| "/proc/self/exe".into());
        let c_string = |text: OsString| CString::new(text.into_vec());
        let arguments = std::env::args_os().map(c_string);
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let Err(cause) = execv(&c_string(binary.into())?, &arguments);
        Err(cause).context("cannot start again with the new settings")
    }
}

/// The last life's supervisors are still this process's children, and would stay as zombies.
fn reap_inherited_children() {
    let list = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let mut children: Vec<Pid> = (list.split_whitespace())
        .filter_map(|pid| pid.parse().ok().map(Pid::from_raw))
        .collect();
    if children.is_empty() {
        return;
    }
    let reaper = std::thread::Builder::new().name("gleaner-reaper".into());
    drop(reaper.spawn(move || {
        while !children.is_empty() {
            children.retain(|child| {
                waitpid(*child, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
            });
            std::thread::sleep(REAP_INTERVAL);
        }
    }));
}
