//! Measures a host as an agent with no tasks would, without making its tiers.

use std::time::Instant;

use gleaner_estimator::Reading;
use gleaner_isolator::Observer;
use gleaner_protocol::size::Size;

use super::meter::{self, Enclosed, Snapshot};

pub(crate) struct Onlooker {
    pub capacity: Size,
    observer: Observer,
    origin: Instant,
    previous: Snapshot,
}

impl Onlooker {
    pub fn start() -> gleaner_isolator::Result<Self> {
        let mut observer = Observer::open()?;
        Ok(Self {
            capacity: Size {
                millicpus: observer.capacity().millicpus,
                mem_bytes: observer.capacity().mem_bytes,
            },
            previous: Snapshot {
                kernel: observer.sample(),
                ..Snapshot::default()
            },
            origin: Instant::now(),
            observer,
        })
    }

    /// Since the last call. It is all that could not have been lent, so it includes reused cache
    /// and, inside a limited cgroup, whatever the machine could not have supplied.
    pub fn protected_load(&mut self) -> Option<Size> {
        let now = Snapshot {
            kernel: self.observer.sample(),
            time: self.origin.elapsed(),
            ..Snapshot::default()
        };
        let measurement = meter::measure(self.capacity, &self.previous, &now);
        let enclosed = (now.kernel.machine_capacity).map(|machine| Enclosed {
            cpu: self.capacity.millicpus < machine.millicpus,
            memory: self.capacity.mem_bytes < machine.mem_bytes,
        });
        self.previous = now;
        let Reading::Known(load) = measurement.reading(enclosed.unwrap_or_default()) else {
            return None;
        };
        let used = Size {
            millicpus: load.host.millicpus,
            mem_bytes: load.host.mem_bytes.saturating_add(load.reused_cache_bytes),
        };
        let available = Size {
            millicpus: load.available.millicpus.unwrap_or(u64::MAX),
            mem_bytes: load.available.mem_bytes.unwrap_or(u64::MAX),
        };
        Some(used.most(self.capacity - available).least(self.capacity))
    }
}
