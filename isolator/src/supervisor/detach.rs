//! Shedding what a process inherited from the agent.

use std::ffi::CStr;
use std::fs;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::setsid;

/// Call it first: it closes every descriptor but the standard three.
pub(super) fn detach(name: &CStr) {
    close_inherited();
    let _ = setsid();
    let _ = prctl::set_name(name);
    shed_priority();
}

/// The agent's unit may put it ahead of the host's services. A priority behind them is kept.
fn shed_priority() {
    const IO_WHO_PROCESS: libc::c_int = 1;
    const IO_CLASS_SHIFT: u32 = 13;
    const IO_CLASS_REALTIME: libc::c_long = 1;
    const IO_ORDINARY: libc::c_long = (2 << IO_CLASS_SHIFT) | 4;
    // SAFETY: the calls take only integers, and a `sched_param`, which is plain integers.
    unsafe {
        if matches!(
            libc::sched_getscheduler(0),
            libc::SCHED_FIFO | libc::SCHED_RR
        ) {
            libc::sched_setscheduler(0, libc::SCHED_OTHER, &std::mem::zeroed());
        }
        if libc::getpriority(libc::PRIO_PROCESS, 0) < 0 {
            libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        }
        let io = libc::syscall(libc::SYS_ioprio_get, IO_WHO_PROCESS, 0);
        if (IO_CLASS_REALTIME << IO_CLASS_SHIFT..IO_ORDINARY).contains(&io) {
            libc::syscall(libc::SYS_ioprio_set, IO_WHO_PROCESS, 0, 0);
        }
    }
}

fn close_inherited() {
    // SAFETY: nothing in this process owns a descriptor above 2 yet.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, 0_u32) };
    if Errno::result(closed).is_ok() {
        return;
    }
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|fd| *fd > 2) {
        // SAFETY: as above. The listing's own descriptor is closed by now, and gives EBADF.
        unsafe { libc::close(fd) };
    }
}

/// An ignored signal stays ignored across `exec`.
pub(super) fn restore_default_signals() {
    let default_action = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: all zeroes are the kernel's `sigaction` for SIG_DFL, and the array is as
        // large. The C library's wrapper would refuse the signals that it keeps for itself.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                default_action.as_ptr(),
                std::ptr::null::<u8>(),
                8_usize,
            )
        };
    }
}
