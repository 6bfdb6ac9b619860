use std::time::Duration;

use gleaner_estimator::{
    Amount, Available, Estimator, Fraction, FractionSettings, Load, Reading, Sample, TaskSample,
    Unknown,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const fn amount(millicpus: u64, mem_bytes: u64) -> Amount {
    Amount {
        millicpus,
        mem_bytes,
    }
}

const SETTINGS: FractionSettings = FractionSettings {
    capacity: amount(4000, 1000),
    regular: amount(3000, 900),
    factor_thousandths: 800,
    window: Duration::from_secs(15),
    lend_unallocated: true,
    stale_after: Duration::from_secs(3),
};

struct Host {
    estimator: Fraction,
    seconds: u64,
    load: Load,
    tasks: Vec<TaskSample>,
    withheld_bytes: u64,
}

impl Host {
    fn new(settings: FractionSettings) -> Self {
        Self {
            estimator: Fraction::new(settings),
            seconds: 0,
            load: Load::default(),
            tasks: Vec::new(),
            withheld_bytes: 0,
        }
    }

    fn start(&mut self, allocated: Amount, used: Amount) {
        self.tasks.push(TaskSample {
            key: self.seconds,
            allocated,
            used: Some(used),
        });
    }

    fn observe(&mut self, reading: Reading) -> Result<Amount, Unknown> {
        self.seconds += 1;
        let sample = Sample {
            time: Duration::from_secs(self.seconds),
            reading,
            tasks: &self.tasks,
            withheld_bytes: self.withheld_bytes,
        };
        self.estimator
            .observe(&sample)
            .map(|estimate| estimate.pool)
    }

    fn pool_after(&mut self, seconds: u64) -> Result<Amount, Unknown> {
        let guaranteed = self.tasks.iter().filter_map(|task| task.used).sum();
        let reading = Reading::Known(Load {
            guaranteed,
            ..self.load
        });
        for _ in 1..seconds {
            let _ = self.observe(reading);
        }
        self.observe(reading)
    }
}

#[test]
fn the_first_reading_is_enough_to_lend() {
    let mut host = Host::new(SETTINGS);
    assert_eq!(
        host.observe(Reading::Missing),
        Err(Unknown::NoRecentReading)
    );
    host.load.host = amount(1000, 500);
    assert_eq!(host.pool_after(1), Ok(amount(2400, 400)));
}

#[test]
fn a_peak_counts_for_one_window() {
    let mut host = Host::new(SETTINGS);
    host.load.host = amount(3000, 500);
    assert_eq!(host.pool_after(1), Ok(amount(800, 400)));
    host.load.host = amount(0, 0);
    assert_eq!(host.pool_after(14), Ok(amount(800, 400)));
    assert_eq!(host.pool_after(1), Ok(amount(3200, 800)));
}

#[test]
fn a_new_or_grown_task_counts_in_full_for_one_window() {
    let mut host = Host::new(SETTINGS);
    host.start(amount(2000, 500), amount(0, 100));
    assert_eq!(host.pool_after(15), Ok(amount(1600, 400)));
    assert_eq!(host.pool_after(1), Ok(amount(3200, 720)));

    host.tasks[0].allocated = amount(2000, 400);
    assert_eq!(
        host.pool_after(1),
        Ok(amount(3200, 720)),
        "shrinking keeps the history"
    );
    host.tasks[0].allocated = amount(3000, 800);
    assert_eq!(host.pool_after(15), Ok(amount(800, 160)));
    assert_eq!(host.pool_after(1), Ok(amount(3200, 720)));
}

#[test]
fn what_a_short_task_never_used_is_lent_when_it_ends() {
    let mut host = Host::new(SETTINGS);
    host.start(amount(3000, 900), amount(0, 100));
    assert_eq!(host.pool_after(2), Ok(amount(800, 80)));
    host.tasks.clear();
    assert_eq!(host.pool_after(1), Ok(amount(3200, 720)));
}

#[test]
fn a_task_that_cannot_be_measured_counts_in_full() {
    let mut host = Host::new(SETTINGS);
    host.start(amount(2000, 500), amount(0, 0));
    assert_eq!(host.pool_after(20), Ok(amount(3200, 800)));
    host.tasks[0].used = None;
    assert_eq!(host.pool_after(1), Ok(amount(1600, 400)));
}

#[test]
fn reused_cache_and_withheld_memory_shrink_the_pool() {
    let mut host = Host::new(SETTINGS);
    host.load.reused_cache_bytes = 500;
    assert_eq!(host.pool_after(1), Ok(amount(3200, 400)));
    host.withheld_bytes = 150;
    assert_eq!(host.pool_after(1), Ok(amount(3200, 250)));
}

#[test]
fn a_limited_cgroup_lends_no_more_than_the_machine_has() {
    let mut host = Host::new(SETTINGS);
    host.load.available = Available {
        millicpus: Some(500),
        mem_bytes: Some(100),
    };
    assert_eq!(host.pool_after(1), Ok(amount(400, 80)));
}

#[test]
fn a_narrowed_pool_is_the_unused_part_of_what_was_given() {
    let mut host = Host::new(FractionSettings {
        lend_unallocated: false,
        ..SETTINGS
    });
    assert_eq!(host.estimator.largest_pool(), amount(2400, 720));
    assert_eq!(host.pool_after(1), Ok(amount(0, 0)));
    host.start(amount(2000, 600), amount(500, 100));
    assert_eq!(host.pool_after(15), Ok(amount(0, 0)));
    assert_eq!(host.pool_after(1), Ok(amount(1200, 400)));
    host.load.host = amount(0, 800);
    assert_eq!(
        host.pool_after(1),
        Ok(amount(1200, 80)),
        "host load has taken that memory"
    );
}

#[test]
fn a_missing_reading_holds_the_pool_and_then_stops_lending() {
    let mut host = Host::new(SETTINGS);
    host.start(amount(2000, 500), amount(0, 0));
    assert_eq!(host.pool_after(1), Ok(amount(1600, 400)));
    host.tasks.clear();
    for _ in 0..3 {
        assert_eq!(host.observe(Reading::Missing), Ok(amount(1600, 400)));
    }
    assert_eq!(
        host.observe(Reading::Missing),
        Err(Unknown::NoRecentReading)
    );
    assert_eq!(host.pool_after(1), Ok(amount(3200, 800)));
}

#[test]
fn usage_above_capacity_stops_lending_and_leaves_no_trace() {
    let mut host = Host::new(SETTINGS);
    assert_eq!(host.pool_after(1), Ok(amount(3200, 800)));
    host.load.host = amount(0, u64::MAX);
    assert_eq!(host.pool_after(1), Err(Unknown::AbsurdReading));
    assert_eq!(
        host.observe(Reading::Missing),
        Err(Unknown::NoRecentReading)
    );
    host.load.host = amount(0, 0);
    assert_eq!(host.pool_after(1), Ok(amount(3200, 800)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn without_tasks_the_pool_is_the_formula(
        loads in prop::collection::vec((0..5000u64, 0..=1000u64), 1..60),
    ) {
        let mut host = Host::new(SETTINGS);
        for (index, &(millicpus, mem_bytes)) in loads.iter().enumerate() {
            host.load.host = amount(millicpus, mem_bytes);
            let window = &loads[index.saturating_sub(14)..=index];
            let (cpu, memory) =
                window.iter().fold((0, 0), |peak, load| (load.0.max(peak.0), load.1.max(peak.1)));
            let expected = amount(4000u64.saturating_sub(cpu) * 4 / 5, (1000 - memory) * 4 / 5);
            prop_assert_eq!(host.pool_after(1), Ok(expected));
        }
    }
}
