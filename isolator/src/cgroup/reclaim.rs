//! Taking memory from a cgroup without killing anything in it.

use nix::errno::Errno;

use super::{Cgroup, Controller, Version};
use crate::error::Result;
use crate::kernel;

impl Cgroup {
    /// Cache included.
    pub fn memory_usage(&self) -> Option<u64> {
        let name = self.by_version("memory.usage_in_bytes", "memory.current");
        kernel::read_number(&self.file(Controller::Memory, name)?)
    }

    /// Has the kernel reclaim about this much, and blocks while it does. Falling short is no
    /// error. Nobody else may write this cgroup's memory limits meanwhile.
    pub fn reclaim(&self, bytes: u64) -> Result<()> {
        let fell_short = |error: &crate::Error| error.is(Errno::EAGAIN) || error.is(Errno::EBUSY);
        let reclaimed = match self.version {
            Version::V1 => self.dip("memory.limit_in_bytes", bytes),
            Version::V2 => match self.set(Controller::Memory, "memory.reclaim", bytes) {
                // Before Linux 5.19.
                Ok(false) => self.dip("memory.high", bytes),
                written => written.map(drop),
            },
        };
        match reclaimed {
            Err(error) if fell_short(&error) => Ok(()),
            reclaimed => reclaimed,
        }
    }

    /// Lowers a limit and puts it back. v1 reclaims first, and sets the limit only if that was
    /// enough, so the low one is in force for an instant.
    fn dip(&self, limit: &str, bytes: u64) -> Result<()> {
        let (Some(path), Some(usage)) = (self.file(Controller::Memory, limit), self.memory_usage())
        else {
            return Ok(());
        };
        let earlier = kernel::read(&path)?;
        let lowered = kernel::write(&path, usage.saturating_sub(bytes));
        kernel::write(&path, earlier.trim()).and(lowered)
    }
}
