//! Changing the limits of a container that runs.

use super::Isolator;
use crate::cgroup::{Knob, Limits, Version};
use crate::container::Container;
use crate::error::Result;
use crate::placement::Tier;
use crate::waiting::lock;

/// A limit right at a task's use would kill it at its next page.
const MOST_SLACK_BYTES: u64 = 8 << 20;

/// What came of [`Isolator::resize`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Resized {
    Wholly,
    /// The memory limit is as it was, because the container does not fit in the new one.
    /// Ask again later.
    ButForMemory {
        /// Swap included. `None` if it cannot be read.
        used_bytes: Option<u64>,
    },
}

impl Isolator {
    /// Gives a running container new limits, which [`Self::mend`] then keeps. It never kills,
    /// is safe to repeat, and blocks while the kernel reclaims.
    pub fn resize(&self, container: &Container, limits: Limits) -> Result<Resized> {
        let mut held = lock(&container.limits);
        let cgroup = &container.cgroup;
        let mem_bytes = held.map_or_else(|| cgroup.memory_limit(), |it| it.mem_bytes);
        let earlier = held.replace(Limits {
            mem_bytes,
            ..limits
        });
        // The idle class refuses a weight.
        if !cgroup.is_idle() {
            cgroup.set_weight(limits.weight_millicpus)?;
        }
        // Every write of a quota lifts the throttle.
        if earlier.is_none_or(|it| it.quota_millicpus != limits.quota_millicpus) {
            // Locked, so that the tier's quota cannot fall between reading it and writing this one.
            let mut cpu = lock(&self.cpu);
            if let (Tier::Revocable, Some(quota)) = (container.tier(), limits.quota_millicpus) {
                cpu.note_container_quota(&self.layout, container.name(), quota);
            }
            cgroup.set_quota(limits.quota_millicpus)?;
        }
        let resized = resize_memory(container, limits.mem_bytes)?;
        if resized == Resized::Wholly {
            *held = Some(limits);
            if cgroup.version == Version::V2 && mem_bytes.is_some() != limits.mem_bytes.is_some() {
                Knob::Swap.write(cgroup, limits.mem_bytes.and(Some(0)))?;
            }
        }
        Ok(resized)
    }
}

fn resize_memory(container: &Container, limit: Option<u64>) -> Result<Resized> {
    let cgroup = &container.cgroup;
    // Without the controller there is no limit to move, which the start-up warnings cover.
    let Some(found) = Knob::Memory.read(cgroup) else {
        return Ok(Resized::Wholly);
    };
    let used = || {
        let reading = container.read();
        let swap = reading.swap_bytes.unwrap_or(0);
        Some(reading.memory?.working_set_bytes.saturating_add(swap))
    };
    // Asked first, so that a hopeless try neither stalls the task nor takes its cache.
    let may_fit = limit
        .filter(|limit| found.is_none_or(|found| *limit < found))
        .is_none_or(|limit| {
            used().is_some_and(|used| used <= limit - (limit / 32).min(MOST_SLACK_BYTES))
        });
    Ok(if may_fit && cgroup.move_memory_limit(limit)? {
        Resized::Wholly
    } else {
        Resized::ButForMemory { used_bytes: used() }
    })
}
