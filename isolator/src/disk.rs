use std::path::Path;

use nix::sys::statvfs::statvfs;

use crate::error::{Attempt, Result};

const LARGEST_RESERVE_BYTES: u64 = 512 << 20;

/// The size of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskSpace {
    pub total_bytes: u64,
    /// To an ordinary user.
    pub available_bytes: u64,
}

impl DiskSpace {
    /// Less than 5% or 512 MiB is left, whichever is smaller. Tasks' output stops growing here.
    pub fn is_nearly_full(&self) -> bool {
        self.available_bytes < (self.total_bytes / 20).min(LARGEST_RESERVE_BYTES)
    }
}

/// Measures the file system that holds `path`.
#[allow(
    clippy::useless_conversion,
    reason = "the counts are 32 bits wide on some targets"
)]
pub fn disk_space(path: &Path) -> Result<DiskSpace> {
    let found = statvfs(path).attempt("measure the free space in", path)?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(u64::from(found.fragment_size()));
    Ok(DiskSpace {
        total_bytes: bytes(found.blocks()),
        available_bytes: bytes(found.blocks_available()),
    })
}
