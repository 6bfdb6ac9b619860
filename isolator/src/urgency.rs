//! Keeping a thread quick on a host that is short of CPU and memory. Each of these takes a
//! privilege, and does nothing without it.

use std::time::Duration;

use nix::sys::mman::{MlockAllFlags, mlockall};

/// Gives the calling thread the highest ordinary priority.
pub fn favour_thread() {
    // SAFETY: the call takes only integers. On Linux, 0 is the calling thread.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
}

/// Puts the calling thread ahead of all ordinary ones, or back among them.
pub fn set_real_time(on: bool) {
    let policy = if on {
        libc::SCHED_FIFO
    } else {
        libc::SCHED_OTHER
    };
    let priority = libc::c_int::from(on);
    // SAFETY: the kernel's `sched_param` is one integer, and outlives the call. musl's wrapper
    // does nothing.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) };
}

/// The CPU time that the calling thread has used. It takes no privilege.
pub fn thread_cpu() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map(Duration::from)
        .unwrap_or_default()
}

/// Keeps in memory each page of the present mappings, once it has been used.
pub fn lock_memory() -> bool {
    let on_fault = MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT);
    mlockall(MlockAllFlags::MCL_CURRENT | on_fault).is_ok()
}
