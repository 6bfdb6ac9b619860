//! What holds whatever has been learned.

use std::time::Duration;

use gleaner_estimator::{
    Adaptive, AdaptiveSettings, Amount, Available, Estimator, Horizons, Load, Reading, Sample,
    TaskSample, Unknown,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::host::{Host, MINUTE, SETTINGS, assert_within, level, pool};

fn settled(settings: AdaptiveSettings) -> (Host, Horizons) {
    let mut host = Host::new(settings);
    host.start(2000, 500);
    let last = host.run(20 * MINUTE, |_| 500);
    (host, last)
}

#[test]
fn a_missing_reading_holds_the_pools_and_then_lends_nothing() {
    let (mut host, last) = settled(SETTINGS);
    for _ in 0..3 {
        assert_eq!(host.observe(Reading::Missing), Ok(last));
    }
    assert_eq!(
        host.observe(Reading::Missing),
        Err(Unknown::NoRecentReading)
    );
    assert_within(pool(host.sample(500).minute), 6000..7000);
}

#[test]
fn a_task_that_comes_between_readings_is_charged_at_once() {
    let (mut host, last) = settled(SETTINGS);
    host.start(3000, 0);
    let charged = host.observe(Reading::Missing).unwrap();
    assert_eq!(charged.minute.pool, last.minute.pool - level(3000));
    host.tasks.clear();
    assert_eq!(host.observe(Reading::Missing), Ok(charged));
}

#[test]
fn an_impossible_reading_lends_nothing_and_is_not_learned() {
    let (mut host, last) = settled(SETTINGS);
    let impossible = Reading::Known(Load {
        host: level(9000),
        ..Load::default()
    });
    for reading in [Reading::Absurd, impossible] {
        assert_eq!(host.observe(reading), Err(Unknown::AbsurdReading));
        assert_eq!(
            host.observe(Reading::Missing),
            Err(Unknown::NoRecentReading)
        );
    }
    assert_within(pool(host.sample(500).hour), pool(last.hour)..);
}

#[test]
fn a_task_that_cannot_be_read_counts_in_full() {
    let (mut host, _) = settled(SETTINGS);
    host.tasks[0].used = None;
    assert_within(pool(host.sample(500).minute), ..=5500);
}

#[test]
fn reused_cache_and_withheld_memory_come_off_the_memory_alone() {
    let (mut host, last) = settled(SETTINGS);
    host.withheld_bytes = level(1000).mem_bytes;
    host.load.reused_cache_bytes = level(2000).mem_bytes;
    let pool = host.sample(500).minute.pool;
    assert_within(pool.millicpus, last.minute.pool.millicpus..);
    assert_within(pool.mem_bytes, level(3000).mem_bytes..level(4000).mem_bytes);
}

#[test]
fn the_margin_is_kept_beside_the_host_but_not_taken_from_what_was_given() {
    for (lend_unallocated, less) in [(true, level(1000).mem_bytes), (false, 0)] {
        let [without, with] = [0, level(1000).mem_bytes].map(|margin_bytes| {
            let settings = AdaptiveSettings {
                lend_unallocated,
                margin_bytes,
                ..SETTINGS
            };
            settled(settings).1.minute.pool.mem_bytes
        });
        assert_eq!(without - with, less);
    }
}

#[test]
fn the_pool_is_no_more_than_the_machine_has_available() {
    let (mut host, _) = settled(SETTINGS);
    host.load.available = Available {
        millicpus: Some(3000),
        mem_bytes: Some(level(3000).mem_bytes),
    };
    let minute = host.sample(500).minute;
    assert_within(pool(minute), 1500..=3000);
    assert_within(minute.predicted_peak.millicpus, 1000..2000);
}

#[test]
fn unallocated_resources_can_be_kept_out_of_the_pool() {
    let (mut host, last) = settled(AdaptiveSettings {
        lend_unallocated: false,
        ..SETTINGS
    });
    assert_within(pool(last.minute), 1200..=1500);
    host.tasks.clear();
    assert_eq!(pool(host.observe(Reading::Missing).unwrap().minute), 0);
    assert_eq!(pool(host.sample(500).minute), 0);
}

fn any_amount() -> impl Strategy<Value = Amount> {
    prop_oneof![
        8 => (0..4000u64).prop_map(level),
        1 => Just(Amount::default()),
        1 => Just(Amount { millicpus: u64::MAX, mem_bytes: 0 }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn the_pools_are_nested_and_leave_room_for_the_present_load(
        lend_unallocated: bool,
        risk in prop_oneof![Just(0.01), Just(0.0), Just(1.0), Just(f64::NAN)],
        samples in prop::collection::vec(
            (
                prop_oneof![9 => 0..2000u64, 1 => any::<u64>()],
                any_amount(),
                prop::collection::btree_map(0..4u64, (any_amount(), prop::option::of(any_amount())), 0..3),
            ),
            1..80,
        ),
    ) {
        let mut estimator = Adaptive::new(AdaptiveSettings { lend_unallocated, risk, ..SETTINGS });
        let mut seconds = 0u64;
        for (step, host, tasks) in samples {
            seconds = seconds.wrapping_add(step);
            let tasks: Vec<_> = (tasks.into_iter())
                .map(|(key, (allocated, used))| TaskSample { key, allocated, used })
                .collect();
            let guaranteed = tasks.iter().filter_map(|task| task.used).sum();
            let Ok(estimate) = estimator.observe(&Sample {
                time: Duration::from_secs(seconds),
                reading: Reading::Known(Load { host, guaranteed, ..Load::default() }),
                tasks: &tasks,
                withheld_bytes: 0,
            }) else { continue };
            let Horizons { minute, hour, day } = estimate.horizons.unwrap();
            let free = SETTINGS.capacity - host - guaranteed;
            for (less, more) in [
                (day.pool, hour.pool),
                (hour.pool, minute.pool),
                (minute.pool, free),
                (minute.pool, estimator.largest_pool()),
                (host + guaranteed, minute.predicted_peak),
            ] {
                prop_assert_eq!(less - more, Amount::default());
            }
        }
    }
}
