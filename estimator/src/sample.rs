use std::time::Duration;

use crate::Amount;

/// A host at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// Since any fixed origin.
    pub time: Duration,
    pub reading: Reading,
    /// The guaranteed tasks. Their allocations are known even when the reading is not.
    pub tasks: &'a [TaskSample],
    /// Regular memory that revocable containers hold.
    pub withheld_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Known(Load),
    /// A file could not be read, or a counter started again.
    Missing,
    /// The figures contradict each other.
    Absurd,
}

/// The protected load. Memory is what cannot be reclaimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub host: Amount,
    /// All guaranteed tasks together, including those that came and went between two samples.
    pub guaranteed: Amount,
    /// File cache that the protected load keeps reusing.
    pub reused_cache_bytes: u64,
    pub available: Available,
}

/// Inside a limited cgroup: what the machine has free, plus what revocable tasks already use.
/// `None` where the machine sets no further bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Available {
    pub millicpus: Option<u64>,
    pub mem_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskSample {
    /// The same in every sample of this task, and never used for another.
    pub key: u64,
    pub allocated: Amount,
    pub used: Option<Amount>,
}
