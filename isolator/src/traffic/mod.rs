//! Disk and network traffic: measuring it, and holding back the revocable tier's.

mod bpf;
mod disk_counters;
mod disks;
mod egress;
mod network;

use std::path::{Path, PathBuf};

pub use self::disk_counters::Disk;
pub(crate) use self::disk_counters::DiskCounters;
pub use self::disks::{DiskGate, DiskLimit, DiskLoad, DiskWait};
pub use self::egress::{Egress, EgressGate};
pub use self::network::{NetworkBytes, NetworkMeter};
use crate::cgroup::Cgroup;
use crate::error::{Error, Result};

/// A socket belongs to a cgroup of the v2 hierarchy, which most v1 hosts mount as well.
fn unified_dir(cgroup: &Cgroup) -> Result<PathBuf> {
    let is_unified = |dir: &&Path| dir.join("cgroup.controllers").exists();
    let found = cgroup.paths().find(is_unified).map(Path::to_owned);
    found.ok_or_else(|| {
        Error::Unworkable(
            "the tiers are in no cgroup2 hierarchy; mount one, as at /sys/fs/cgroup/unified".into(),
        )
    })
}
