//! How a process tells which host it is on.

use std::fs;

/// The kernel's name for this host, as `uname -n` prints it.
pub fn node_name() -> String {
    // uname(2) fails only when given a bad pointer.
    nix::sys::utsname::uname()
        .map(|names| names.nodename().to_string_lossy().into_owned())
        .unwrap_or_default()
}

/// Equal for two processes only if they run under the same kernel and the same host name.
/// The name tells containers apart, since they share the boot id.
pub fn host_key() -> String {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{}/{}", boot_id.trim(), node_name())
}
