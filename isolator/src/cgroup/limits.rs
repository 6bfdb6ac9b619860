//! Weights and limits, in each version's units.

use std::path::Path;

use super::{Cgroup, Controller, Version};
use crate::error::Result;
use crate::kernel;

pub(super) const PERIOD_MICROS: u64 = 100_000;

/// The kernel's shortest quota is 1 ms a period.
pub(crate) const SMALLEST_QUOTA_MILLICPUS: u64 = 10;

/// More than any machine has, and less than the kernel refuses.
const LARGEST_QUOTA_MILLICPUS: u64 = 100_000_000;

/// The most that `pids.max` takes.
pub(super) const MOST_PIDS: u64 = 1 << 22;

/// What one container may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The container's size, which sets its share of a busy tier.
    pub weight_millicpus: u64,
    pub quota_millicpus: Option<u64>,
    /// A limited container gets no swap on top.
    pub mem_bytes: Option<u64>,
    pub pids: Option<u64>,
}

/// v1's `cpu.shares`. One CPU weighs as much as an ordinary service.
pub(crate) fn shares(millicpus: u64) -> u64 {
    (millicpus.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

/// v2's `cpu.weight`, on the same scale.
pub(crate) fn weight(millicpus: u64) -> u64 {
    (millicpus / 10).clamp(1, 10_000)
}

/// The quota set on one directory.
pub(crate) fn quota_millicpus(version: Version, dir: &Path) -> Option<u64> {
    let (quota, period) = match version {
        Version::V1 => (
            kernel::read_number(&dir.join("cpu.cfs_quota_us"))?,
            kernel::read_number(&dir.join("cpu.cfs_period_us"))?,
        ),
        Version::V2 => {
            let text = kernel::read(&dir.join("cpu.max")).ok()?;
            let (quota, period) = text.split_once(' ')?;
            (kernel::number(quota)?, kernel::number(period)?)
        }
    };
    quota.saturating_mul(1000).checked_div(period)
}

impl Cgroup {
    /// Limits a new container.
    pub fn apply(&self, limits: &Limits) -> Result<()> {
        self.set_weight(limits.weight_millicpus)?;
        if limits.quota_millicpus.is_some() {
            self.set_quota(limits.quota_millicpus)?;
        }
        if let Some(bytes) = limits.mem_bytes {
            self.set_memory_limit(Some(bytes))?;
            let (name, value) = self.by_version(
                ("memory.memsw.limit_in_bytes", bytes),
                ("memory.swap.max", 0),
            );
            self.set(Controller::Memory, name, value)?;
        }
        if self.version == Version::V2 {
            self.set(Controller::Memory, "memory.oom.group", 1)?;
        }
        if let Some(pids) = limits.pids {
            self.set(Controller::Pids, "pids.max", pids.min(MOST_PIDS))?;
        }
        Ok(())
    }

    pub fn set_weight(&self, millicpus: u64) -> Result<()> {
        let (name, value) = self.by_version(
            ("cpu.shares", shares(millicpus)),
            ("cpu.weight", weight(millicpus)),
        );
        self.set(Controller::Cpu, name, value).map(drop)
    }

    /// Puts the cgroup in the idle class, or failing that gives it the lowest weight.
    pub fn make_idle(&self) -> Result<()> {
        if self.set(Controller::Cpu, "cpu.idle", 1)? {
            Ok(())
        } else {
            self.set_weight(0)
        }
    }

    pub fn is_idle(&self) -> bool {
        self.file(Controller::Cpu, "cpu.idle")
            .and_then(|path| kernel::read_number(&path))
            == Some(1)
    }

    pub fn quota(&self) -> Option<u64> {
        quota_millicpus(self.version, self.dir(Controller::Cpu)?)
    }

    /// The largest quota that the kernel accepts here: v1 refuses one above an ancestor's.
    pub fn allowed_quota(&self, millicpus: u64) -> u64 {
        let ancestors = match (self.version, self.dir(Controller::Cpu)) {
            (Version::V1, Some(dir)) => Some(dir.ancestors().skip(1)),
            _ => None,
        };
        ancestors
            .into_iter()
            .flatten()
            .filter_map(|dir| quota_millicpus(Version::V1, dir))
            .fold(millicpus, u64::min)
            .clamp(SMALLEST_QUOTA_MILLICPUS, LARGEST_QUOTA_MILLICPUS)
    }

    pub fn set_quota(&self, millicpus: Option<u64>) -> Result<()> {
        let micros = millicpus.map(|wanted| self.allowed_quota(wanted) * (PERIOD_MICROS / 1000));
        match self.version {
            Version::V1 => self.set(Controller::Cpu, "cpu.cfs_quota_us", self.limit_text(micros)),
            Version::V2 => self.set(
                Controller::Cpu,
                "cpu.max",
                format!("{} {PERIOD_MICROS}", self.limit_text(micros)),
            ),
        }
        .map(drop)
    }

    /// Blocks while the kernel reclaims down to the limit.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> Result<()> {
        self.set(
            Controller::Memory,
            self.memory_limit_file(),
            self.limit_text(bytes),
        )
        .map(drop)
    }

    pub fn memory_limit(&self) -> Option<u64> {
        // v1 spells "no limit" as the largest multiple of the page size.
        kernel::read_number(&self.file(Controller::Memory, self.memory_limit_file())?)
            .filter(|bytes| *bytes < 1 << 62)
    }

    pub fn memory_limit_file(&self) -> &'static str {
        self.by_version("memory.limit_in_bytes", "memory.max")
    }

    pub(super) fn limit_text(&self, limit: Option<u64>) -> String {
        limit.map_or_else(
            || self.by_version("-1", "max").to_owned(),
            |limit| limit.to_string(),
        )
    }
}
