//! factor × (capacity − the protected load's peak over a window).

use std::collections::HashMap;
use std::time::Duration;

use crate::window::AmountPeak;
use crate::{Amount, Estimate, Estimator, Load, Reading, Sample, Unknown};

#[derive(Clone, Copy, Debug)]
pub struct FractionSettings {
    pub capacity: Amount,
    /// The most that guaranteed tasks can be given.
    pub regular: Amount,
    /// Up to 1000.
    pub factor_thousandths: u16,
    pub window: Duration,
    /// If false, only the unused part of what guaranteed tasks were given is lent.
    pub lend_unallocated: bool,
    /// How long the last reading stands in for missing ones.
    pub stale_after: Duration,
}

#[derive(Debug)]
pub struct Fraction {
    settings: FractionSettings,
    histories: HashMap<u64, History>,
    protected: LoadPeak,
    guaranteed: LoadPeak,
    /// The part of the capacity that the machine could not have supplied.
    unavailable: AmountPeak,
    last_reading: Option<Duration>,
    last_pool: Amount,
}

#[derive(Clone, Copy, Debug)]
struct History {
    /// Since when the task has been measured at this size.
    since: Duration,
    allocated: Amount,
}

/// The tasks that have no history yet, together.
#[derive(Clone, Copy, Debug, Default)]
struct Newcomers {
    used: Amount,
    charged: Amount,
}

/// A newcomer's allocation stays out of the window, so that it is lent again as soon as the
/// task has ended or shown what it uses.
#[derive(Debug, Default)]
struct LoadPeak {
    measured: AmountPeak,
    without_newcomers: AmountPeak,
}

impl LoadPeak {
    fn record(&mut self, time: Duration, load: Amount, newcomers: Newcomers, window: Duration) {
        self.measured.record(time, load, window);
        self.without_newcomers
            .record(time, load - newcomers.used, window);
    }

    fn predict(&self, newcomers: Newcomers) -> Amount {
        self.measured
            .get()
            .most(self.without_newcomers.get() + newcomers.charged)
    }
}

impl Fraction {
    pub fn new(mut settings: FractionSettings) -> Self {
        settings.factor_thousandths = settings.factor_thousandths.min(1000);
        Self {
            settings,
            histories: HashMap::new(),
            protected: LoadPeak::default(),
            guaranteed: LoadPeak::default(),
            unavailable: AmountPeak::default(),
            last_reading: None,
            last_pool: Amount::default(),
        }
    }

    fn follow_tasks(&mut self, sample: &Sample<'_>) -> Newcomers {
        let earlier = std::mem::take(&mut self.histories);
        let mut newcomers = Newcomers::default();
        for task in sample.tasks {
            let since = earlier
                .get(&task.key)
                .filter(|history| task.allocated.fits_in(history.allocated))
                .map_or(sample.time, |history| history.since);
            self.histories.insert(
                task.key,
                History {
                    since,
                    allocated: task.allocated,
                },
            );

            let is_new = sample.time.saturating_sub(since) < self.settings.window;
            let unmeasured = task.used.is_none() && matches!(sample.reading, Reading::Known(_));
            if is_new || unmeasured {
                let used = task.used.unwrap_or_default();
                newcomers.used = newcomers.used + used;
                newcomers.charged = newcomers.charged + task.allocated.most(used);
            }
        }
        newcomers
    }

    fn record(&mut self, time: Duration, load: Load, newcomers: Newcomers) {
        let FractionSettings {
            capacity, window, ..
        } = self.settings;
        let protected = load.host + load.guaranteed + Amount::of_memory(load.reused_cache_bytes);
        let available = Amount {
            millicpus: load.available.millicpus.unwrap_or(u64::MAX),
            mem_bytes: load.available.mem_bytes.unwrap_or(u64::MAX),
        };
        self.protected.record(time, protected, newcomers, window);
        self.guaranteed
            .record(time, load.guaranteed, newcomers, window);
        self.unavailable.record(time, capacity - available, window);
        self.last_reading = Some(time);
    }

    fn estimate(&self, sample: &Sample<'_>, newcomers: Newcomers) -> Estimate {
        let peak = self.protected.predict(newcomers);
        let mut slack = self.settings.capacity - peak.most(self.unavailable.get());
        if !self.settings.lend_unallocated {
            let given: Amount = sample.tasks.iter().map(|task| task.allocated).sum();
            let unused = given.least(self.settings.regular) - self.guaranteed.predict(newcomers);
            slack = slack.least(unused);
        }
        let lendable = slack.thousandths(self.settings.factor_thousandths);
        Estimate {
            pool: lendable - Amount::of_memory(sample.withheld_bytes),
            predicted_peak: Some(peak),
            horizons: None,
        }
    }

    /// CPU counters are not read at one instant, so a rate may pass the capacity; memory cannot.
    fn is_possible(&self, load: Load) -> bool {
        (load.host + load.guaranteed).mem_bytes <= self.settings.capacity.mem_bytes
    }

    fn has_recent_reading(&self, now: Duration) -> bool {
        self.last_reading
            .and_then(|then| now.checked_sub(then))
            .is_some_and(|age| age <= self.settings.stale_after)
    }
}

impl Estimator for Fraction {
    fn observe(&mut self, sample: &Sample<'_>) -> Result<Estimate, Unknown> {
        let newcomers = self.follow_tasks(sample);
        let ceiling = match sample.reading {
            Reading::Known(load) if self.is_possible(load) => {
                self.record(sample.time, load, newcomers);
                self.largest_pool()
            }
            Reading::Missing if self.has_recent_reading(sample.time) => self.last_pool,
            Reading::Missing => return Err(Unknown::NoRecentReading),
            Reading::Known(_) | Reading::Absurd => {
                self.last_reading = None;
                return Err(Unknown::AbsurdReading);
            }
        };
        let estimate = self.estimate(sample, newcomers);
        self.last_pool = estimate.pool.least(ceiling);
        Ok(Estimate {
            pool: self.last_pool,
            ..estimate
        })
    }

    fn set_stale_after(&mut self, stale_after: Duration) {
        self.settings.stale_after = stale_after;
    }

    fn largest_pool(&self) -> Amount {
        let FractionSettings {
            capacity,
            regular,
            lend_unallocated,
            ..
        } = self.settings;
        let lendable = if lend_unallocated {
            capacity
        } else {
            capacity.least(regular)
        };
        lendable.thousandths(self.settings.factor_thousandths)
    }
}
