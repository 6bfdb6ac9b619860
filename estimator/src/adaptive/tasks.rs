//! What is known of each guaranteed task: how far its use can be trusted, and what leaves with it.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parts;
use super::series::PerHorizon;
use crate::TaskSample;

/// A new or grown task counts at its full allocation until it has been watched for this long.
const PROBATION_SECONDS: f32 = 15.0;
/// After that, what it does not use counts half as much with each of these.
const HALF_LIFE_SECONDS: PerHorizon<f32> = [60.0, 90.0, 1800.0];
const HALF_LIVES_TO_NOTHING: f32 = 12.0;

const RECENT_SECONDS: f32 = 120.0;
const LASTING_SECONDS: f32 = 6.0 * 3600.0;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tasks {
    /// In the order of the last sample, which the next most often repeats.
    known: Vec<Task>,
    last_measured: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Task {
    key: u64,
    arrived: Duration,
    /// CPU, then memory.
    uses: [Use; 2],
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Use {
    allocated: u64,
    /// At this size.
    watched_seconds: f32,
    recent_peak: f32,
    /// A slow mean, in which the time before the task came counts as no use.
    lasting: f32,
}

/// Of one resource.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Changes {
    /// What tasks with too short a history might add to the load.
    pub newcomers: PerHorizon<f32>,
    /// What tasks that came or grew with this sample might add.
    pub grown: u64,
}

/// Of one resource.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub recent_peak: f32,
    pub lasting_use: f32,
    pub lifetime: Duration,
}

impl Tasks {
    /// `reach` is how much time the sample's readings can speak for, and `None` if it has none.
    /// `departed` is given the resource's index.
    pub fn follow(
        &mut self,
        now: Duration,
        samples: &[TaskSample],
        reach: Option<Duration>,
        departed: impl FnMut(usize, Departure),
    ) -> [Changes; 2] {
        let keys = samples.iter().map(|sample| sample.key);
        if !keys.eq(self.known.iter().map(|task| task.key)) {
            self.regroup(now, samples, departed);
        }
        let seconds = reach.map(|reach| {
            let then = std::mem::replace(&mut self.last_measured, now);
            now.saturating_sub(then).min(reach).as_secs_f32()
        });
        let mut changes = [Changes::default(); 2];
        for (task, sample) in self.known.iter_mut().zip(samples) {
            for (index, (usage, changes)) in task.uses.iter_mut().zip(&mut changes).enumerate() {
                let used = sample.used.map(|used| parts(used)[index]);
                usage.follow(parts(sample.allocated)[index], used.zip(seconds), changes);
            }
        }
        changes
    }

    fn regroup(
        &mut self,
        now: Duration,
        samples: &[TaskSample],
        mut departed: impl FnMut(usize, Departure),
    ) {
        let places: HashMap<u64, usize> =
            (samples.iter().map(|sample| sample.key)).zip(0..).collect();
        let arrivals = samples.iter().map(|sample| Task {
            key: sample.key,
            arrived: now,
            uses: Default::default(),
        });
        for task in std::mem::replace(&mut self.known, arrivals.collect()) {
            if let Some(place) = places.get(&task.key) {
                self.known[*place] = task;
                continue;
            }
            for (index, usage) in task.uses.iter().enumerate() {
                let departure = Departure {
                    recent_peak: usage.recent_peak,
                    lasting_use: usage.lasting,
                    lifetime: now.saturating_sub(task.arrived),
                };
                departed(index, departure);
            }
        }
    }
}

impl Use {
    /// `measured` is the use, and the seconds that it stands for.
    fn follow(&mut self, allocated: u64, measured: Option<(u64, f32)>, changes: &mut Changes) {
        let has_grown = allocated > std::mem::replace(&mut self.allocated, allocated);
        if has_grown {
            self.watched_seconds = 0.0;
            changes.grown = changes.grown.saturating_add(allocated);
        }
        let Some((used, seconds)) = measured else {
            (changes.newcomers.iter_mut()).for_each(|charge| *charge += allocated as f32);
            return;
        };
        let (unused, used) = (allocated.saturating_sub(used) as f32, used as f32);
        let share = |period: f32| seconds / (seconds + period);
        self.recent_peak =
            used.max(self.recent_peak + share(RECENT_SECONDS) * (used - self.recent_peak));
        if !has_grown {
            self.lasting += share(LASTING_SECONDS) * (used - self.lasting);
            self.watched_seconds += seconds;
        }
        let trusted_seconds = (self.watched_seconds - PROBATION_SECONDS).max(0.0);
        for (charge, half_life) in changes.newcomers.iter_mut().zip(HALF_LIFE_SECONDS) {
            if trusted_seconds < HALF_LIVES_TO_NOTHING * half_life {
                *charge += unused * (-trusted_seconds / half_life).exp2();
            }
        }
    }
}
