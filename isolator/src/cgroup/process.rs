//! A handle on one process that a reused pid cannot redirect.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub(super) struct Process {
    pub pid: i32,
    /// `None` where the kernel or a seccomp filter denies pidfds.
    pidfd: Option<OwnedFd>,
}

impl Process {
    /// `None` if it has gone.
    pub fn open(pid: i32) -> Option<Self> {
        // SAFETY: the call takes two integers.
        let opened = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) });
        let pidfd = match opened.map(RawFd::try_from) {
            // SAFETY: the descriptor is new, and nothing else owns it.
            Ok(Ok(fd)) => Some(unsafe { OwnedFd::from_raw_fd(fd) }),
            Err(Errno::ESRCH) => return None,
            _ => None,
        };
        Some(Self { pid, pidfd })
    }

    /// A failure is not reported: what survives is found by listing the cgroup again.
    pub fn signal(&self, signal: Signal) {
        let Some(pidfd) = &self.pidfd else {
            let _ = kill(Pid::from_raw(self.pid), signal);
            return;
        };
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the descriptor is open, and the call accepts a null `siginfo_t`.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                pidfd.as_raw_fd(),
                signal as i32,
                no_info,
                0,
            )
        };
    }

    /// Frees a killed process's private memory on the caller's CPU time, where the kernel can.
    pub fn release_memory(&self) {
        if let Some(pidfd) = &self.pidfd {
            // SAFETY: the call takes an open descriptor and an integer.
            unsafe { libc::syscall(libc::SYS_process_mrelease, pidfd.as_raw_fd(), 0) };
        }
    }

    /// `None` if that cannot be known.
    pub fn has_exited(&self) -> Option<bool> {
        let mut watched = [PollFd::new(self.pidfd.as_ref()?.as_fd(), PollFlags::POLLIN)];
        Some(poll(&mut watched, PollTimeout::ZERO) == Ok(1))
    }
}
