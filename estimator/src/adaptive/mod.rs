//! The estimator that is told only the risk.
//!
//! Each load that bounds the pool is a `series`, with a `forecaster` for each horizon. A
//! forecaster guesses the peak from recent peaks and the `rhythm`, and adds a margin that it
//! picks from its `record` of how far such guesses fell short.

mod forecaster;
mod record;
mod rhythm;
mod saved;
mod series;
mod tasks;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Amount, Estimate, Estimator, Horizon, Horizons, Load, Reading, Sample, TaskSample, Unknown,
};
use record::Appetite;
pub use saved::RestoreError;
use series::{Moment, PerHorizon, Series};
use tasks::{Changes, Tasks};

#[derive(Clone, Copy, Debug)]
pub struct AdaptiveSettings {
    pub capacity: Amount,
    /// The most that guaranteed tasks can be given.
    pub regular: Amount,
    /// How often the protected load may exceed a prediction: 0.01 is 1%.
    pub risk: f64,
    /// Memory that must stay free beside the predicted peak and the pool.
    pub margin_bytes: u64,
    /// If false, only the unused part of what guaranteed tasks were given is lent.
    pub lend_unallocated: bool,
    /// How long the last reading stands in for missing ones.
    pub stale_after: Duration,
}

#[derive(Debug)]
pub struct Adaptive {
    settings: AdaptiveSettings,
    appetite: Appetite,
    learned: Learned,
    /// For the next sample.
    wall: Option<Duration>,
    last_time: Option<Duration>,
    last: Option<Last>,
}

/// The latest estimate, and what went into it.
#[derive(Clone, Copy, Debug)]
struct Last {
    /// By `Learned::clock`.
    read_at: Duration,
    horizons: Horizons,
    given: Amount,
    withheld_bytes: u64,
}

/// What outlives the process. Any change to its shape needs a new version in `saved`.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Learned {
    /// Since the first sample ever. Unlike the samples' times, it never starts again.
    clock: Duration,
    wall: Option<Duration>,
    tasks: Tasks,
    /// CPU, then memory.
    resources: [Loads; 2],
}

/// The loads that bound one resource's pool. Most hosts need only the first.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Loads {
    protected: Series,
    guaranteed: Option<Box<Series>>,
    /// The part of the capacity that the machine could not have supplied.
    unavailable: Option<Box<Series>>,
}

fn parts(amount: Amount) -> [u64; 2] {
    [amount.millicpus, amount.mem_bytes]
}

impl Adaptive {
    pub fn new(settings: AdaptiveSettings) -> Self {
        Self {
            settings,
            appetite: Appetite::new(settings.risk),
            learned: Learned::default(),
            wall: None,
            last_time: None,
            last: None,
        }
    }

    /// Goes on from what [`Estimator::save`] returned, under settings that may have changed.
    pub fn restore(settings: AdaptiveSettings, saved: &[u8]) -> Result<Self, RestoreError> {
        Ok(Self {
            learned: saved::decode(saved)?,
            ..Self::new(settings)
        })
    }

    /// Only across a restart does the wall clock tell how much time has passed, so a step of that
    /// clock, or a suspension, moves nothing but the rhythm.
    fn advance(&mut self, time: Duration) {
        let wall = self.wall.take().unwrap_or(time);
        let elapsed = match (
            self.last_time.replace(time),
            self.learned.wall.replace(wall),
        ) {
            (Some(then), _) => time.saturating_sub(then),
            (None, Some(then)) => wall.saturating_sub(then),
            (None, None) => Duration::ZERO,
        };
        self.learned.clock = self.learned.clock.saturating_add(elapsed);
    }

    fn learn(&mut self, sample: &Sample<'_>, load: Load, changes: &[Changes; 2]) -> Horizons {
        let AdaptiveSettings {
            capacity,
            regular,
            lend_unallocated,
            ..
        } = self.settings;
        let host = load.host + Amount::of_memory(load.reused_cache_bytes);
        let lendable = self.lendable();
        let available = [load.available.millicpus, load.available.mem_bytes];
        let given = given(sample.tasks).least(regular);
        let at_stake = if lend_unallocated {
            capacity
        } else {
            capacity.least(host + given)
        };
        let (clock, wall) = (self.learned.clock, self.learned.wall.unwrap_or_default());

        let [cpu, memory] = [0, 1].map(|index| {
            let part = |amount| parts(amount)[index];
            let loads = &mut self.learned.resources[index];
            let moment = Moment {
                clock,
                wall,
                load: part(host + load.guaranteed),
                ceiling: part(capacity),
                scale: part(at_stake),
                newcomers: changes[index].newcomers,
            };
            let peaks = loads.protected.observe(&moment, self.appetite);
            let lendable = part(lendable);
            let mut pools = peaks.map(|peak| lendable.saturating_sub(peak));
            let mut bound = |series: &mut Option<Box<Series>>, moment: Moment, total: u64| {
                let peaks = series
                    .get_or_insert_default()
                    .observe(&moment, self.appetite);
                for (pool, peak) in pools.iter_mut().zip(peaks) {
                    *pool = total.saturating_sub(peak).min(*pool);
                }
            };
            if let Some(available) = available[index] {
                let unavailable = Moment {
                    load: moment.ceiling.saturating_sub(available),
                    newcomers: PerHorizon::default(),
                    ..moment
                };
                bound(&mut loads.unavailable, unavailable, lendable);
            }
            if !lend_unallocated {
                let guaranteed = Moment {
                    load: part(load.guaranteed),
                    ceiling: part(given),
                    scale: part(given),
                    ..moment
                };
                bound(&mut loads.guaranteed, guaranteed, part(given));
            }
            (peaks, pools)
        });
        horizons(|span| Horizon {
            predicted_peak: Amount {
                millicpus: cpu.0[span],
                mem_bytes: memory.0[span],
            },
            pool: Amount {
                millicpus: cpu.1[span],
                mem_bytes: memory.1[span],
            } - Amount::of_memory(sample.withheld_bytes),
        })
    }

    /// With no new reading, what was allocated since is charged in full and no pool grows.
    fn stand_in(&self, earlier: Last, sample: &Sample<'_>, grown: Amount) -> Horizons {
        let given = given(sample.tasks);
        let withheld = sample.withheld_bytes.saturating_sub(earlier.withheld_bytes);
        let Horizons { minute, hour, day } = earlier.horizons;
        horizons(|span| {
            let last = [minute, hour, day][span];
            let pool = if self.settings.lend_unallocated {
                last.pool - grown
            } else {
                let spare = self.lendable() - last.predicted_peak - grown;
                (last.pool - (earlier.given - given)).least(spare)
            };
            Horizon {
                predicted_peak: (last.predicted_peak + grown)
                    .least(self.settings.capacity)
                    .most(last.predicted_peak),
                pool: pool - Amount::of_memory(withheld),
            }
        })
    }

    fn lendable(&self) -> Amount {
        self.settings.capacity - Amount::of_memory(self.settings.margin_bytes)
    }

    /// CPU counters are not read at one instant, so a rate may pass the capacity; memory cannot.
    fn is_possible(&self, load: Load) -> bool {
        (load.host + load.guaranteed).mem_bytes <= self.settings.capacity.mem_bytes
    }
}

fn given(tasks: &[TaskSample]) -> Amount {
    tasks.iter().map(|task| task.allocated).sum()
}

fn horizons(of_span: impl Fn(usize) -> Horizon) -> Horizons {
    Horizons {
        minute: of_span(0),
        hour: of_span(1),
        day: of_span(2),
    }
}

impl Estimator for Adaptive {
    fn observe(&mut self, sample: &Sample<'_>) -> Result<Estimate, Unknown> {
        self.advance(sample.time);
        let now = self.learned.clock;
        let load = match sample.reading {
            Reading::Known(load) if self.is_possible(load) => Some(load),
            _ => None,
        };
        let Learned {
            tasks, resources, ..
        } = &mut self.learned;
        let watched = load.map(|_| self.settings.stale_after);
        let changes = tasks.follow(now, sample.tasks, watched, |index, departure| {
            let loads = &mut resources[index];
            loads.protected.forget(departure);
            if let Some(guaranteed) = &mut loads.guaranteed {
                guaranteed.forget(departure);
            }
        });

        let (read_at, horizons) = match (load, sample.reading, self.last) {
            (Some(load), ..) => (now, self.learn(sample, load, &changes)),
            (None, Reading::Missing, Some(last))
                if now.saturating_sub(last.read_at) <= self.settings.stale_after =>
            {
                let grown = Amount {
                    millicpus: changes[0].grown,
                    mem_bytes: changes[1].grown,
                };
                (last.read_at, self.stand_in(last, sample, grown))
            }
            (None, Reading::Missing, _) => return Err(Unknown::NoRecentReading),
            (None, ..) => {
                self.last = None;
                return Err(Unknown::AbsurdReading);
            }
        };
        self.last = Some(Last {
            read_at,
            horizons,
            given: given(sample.tasks),
            withheld_bytes: sample.withheld_bytes,
        });
        Ok(Estimate {
            pool: horizons.minute.pool,
            predicted_peak: Some(horizons.minute.predicted_peak),
            horizons: Some(horizons),
        })
    }

    fn set_stale_after(&mut self, stale_after: Duration) {
        self.settings.stale_after = stale_after;
    }

    fn largest_pool(&self) -> Amount {
        if self.settings.lend_unallocated {
            self.lendable()
        } else {
            self.lendable().least(self.settings.regular)
        }
    }

    fn set_wall_clock(&mut self, since_epoch: Duration) {
        self.wall = Some(since_epoch);
    }

    fn save(&self) -> Option<Vec<u8>> {
        saved::encode(&self.learned)
    }
}
