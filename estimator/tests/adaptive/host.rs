//! A host of 8 CPUs and 8,000 MiB whose load the test decides. A level of 1000 is one CPU and
//! 1,000 MiB, so that one figure speaks for both.

use std::time::Duration;

use gleaner_estimator::{
    Adaptive, AdaptiveSettings, Amount, Estimator, Horizon, Horizons, Load, Reading, Sample,
    TaskSample, Unknown,
};

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const CAPACITY: u64 = 8000;
/// A midnight.
const EPOCH: u64 = 20_000 * DAY;
const MIB: u64 = 1 << 20;

pub const SETTINGS: AdaptiveSettings = AdaptiveSettings {
    capacity: level(CAPACITY),
    regular: level(7000),
    risk: 0.01,
    margin_bytes: 0,
    lend_unallocated: true,
    stale_after: Duration::from_secs(3),
};

pub const fn level(level: u64) -> Amount {
    Amount {
        millicpus: level,
        mem_bytes: level * MIB,
    }
}

/// The level of an amount, whose CPU and memory must agree.
#[track_caller]
pub fn level_of(amount: Amount) -> u64 {
    let memory = amount.mem_bytes / MIB;
    assert!(amount.millicpus.abs_diff(memory) <= 80, "{amount:?}");
    amount.millicpus
}

#[track_caller]
pub fn pool(horizon: Horizon) -> u64 {
    level_of(horizon.pool)
}

/// SplitMix64, so that no upgrade of a crate changes the workloads.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    /// Bell-shaped, with a mean of `mean` and never above twice that.
    pub fn around(&mut self, mean: u64) -> u64 {
        (0..8).map(|_| self.below(2 * mean + 1)).sum::<u64>() / 8
    }
}

pub struct Host {
    pub estimator: Adaptive,
    pub interval: u64,
    pub seconds: u64,
    pub wall: u64,
    pub load: Load,
    pub tasks: Vec<TaskSample>,
    pub withheld_bytes: u64,
    /// The protected load at each reading, and what was predicted from it.
    pub log: Vec<(u64, Horizons)>,
}

impl Host {
    pub fn new(settings: AdaptiveSettings) -> Self {
        Self {
            estimator: Adaptive::new(settings),
            interval: 1,
            seconds: 0,
            wall: EPOCH,
            load: Load::default(),
            tasks: Vec::new(),
            withheld_bytes: 0,
            log: Vec::new(),
        }
    }

    pub fn sampled_every(interval: u64, risk: f64) -> Self {
        let settings = AdaptiveSettings {
            risk,
            stale_after: Duration::from_secs(3 * interval),
            ..SETTINGS
        };
        Self {
            interval,
            ..Self::new(settings)
        }
    }

    pub fn start(&mut self, allocated: u64, used: u64) {
        self.tasks.push(TaskSample {
            key: self.wall * 100 + self.tasks.len() as u64,
            allocated: level(allocated),
            used: Some(level(used)),
        });
    }

    pub fn pass(&mut self, seconds: u64) {
        self.seconds += seconds;
        self.wall += seconds;
    }

    pub fn observe(&mut self, reading: Reading) -> Result<Horizons, Unknown> {
        self.pass(self.interval);
        self.estimator
            .set_wall_clock(Duration::from_secs(self.wall));
        let estimate = self.estimator.observe(&Sample {
            time: Duration::from_secs(self.seconds),
            reading,
            tasks: &self.tasks,
            withheld_bytes: self.withheld_bytes,
        })?;
        let horizons = estimate.horizons.unwrap();
        assert_eq!(estimate.pool, horizons.minute.pool);
        Ok(horizons)
    }

    pub fn sample(&mut self, host_load: u64) -> Horizons {
        let load = Load {
            host: level(host_load),
            guaranteed: self.tasks.iter().filter_map(|task| task.used).sum(),
            ..self.load
        };
        let horizons = self.observe(Reading::Known(load)).unwrap();
        self.log
            .push(((load.host + load.guaranteed).millicpus, horizons));
        horizons
    }

    /// `host_load` is given the wall clock.
    pub fn run(&mut self, seconds: u64, mut host_load: impl FnMut(u64) -> u64) -> Horizons {
        (0..seconds / self.interval)
            .map(|_| self.sample(host_load(self.wall + self.interval)))
            .fold(None, |_, last| Some(last))
            .unwrap()
    }

    /// The share of predictions that were exceeded, and the share of the true slack that was lent.
    pub fn score(&self, pick: fn(&Horizons) -> Horizon, seconds: u64) -> (f64, f64) {
        let ahead = usize::try_from(seconds / self.interval).unwrap();
        let (mut count, mut misses, mut lent, mut slack) = (0u32, 0u32, 0, 0);
        for window in self.log.windows(ahead + 1).step_by(ahead / 12) {
            let peak = window[1..].iter().map(|(load, _)| *load).max().unwrap();
            let predicted = pick(&window[0].1);
            count += 1;
            slack += CAPACITY - peak;
            if peak > predicted.predicted_peak.millicpus {
                misses += 1;
            } else {
                lent += predicted.pool.millicpus;
            }
        }
        (
            f64::from(misses) / f64::from(count),
            lent as f64 / slack as f64,
        )
    }
}

#[track_caller]
pub fn assert_within<T: PartialOrd + std::fmt::Debug>(
    value: T,
    range: impl std::ops::RangeBounds<T> + std::fmt::Debug,
) {
    assert!(range.contains(&value), "{value:?} is not in {range:?}");
}
