//! Twelve minutes of a two-CPU machine that compiles and tests Rust, from `gleaner record`.

use std::time::Duration;

use gleaner_estimator::{Adaptive, AdaptiveSettings, Amount, Estimator, Load, Reading, Sample};

use crate::host::{SETTINGS, assert_within};

#[expect(clippy::cast_possible_truncation, reason = "the figures are small")]
fn amount(cpus: f64, mebibytes: f64) -> Amount {
    Amount {
        millicpus: (cpus * 1000.0) as u64,
        mem_bytes: (mebibytes * 1024.0 * 1024.0) as u64,
    }
}

/// Time, capacity and use.
fn recording() -> Vec<(Duration, Amount, Amount)> {
    let rows = include_str!("../fixtures/build-machine.csv").lines();
    (rows.skip(1))
        .map(|row| {
            let cells: Vec<&str> = row.split(',').collect();
            let number = |column: usize| cells[column].parse::<f64>().unwrap();
            (
                Duration::from_secs_f64(number(0)),
                amount(number(2), number(4)),
                amount(number(3), number(5)),
            )
        })
        .collect()
}

/// The share of the minute's pools that did not last, and the share of the true slack that was lent.
fn score(part: fn(Amount) -> u64) -> (f64, f64) {
    let recording = recording();
    let capacity = recording[0].1;
    let mut estimator = Adaptive::new(AdaptiveSettings {
        capacity,
        ..SETTINGS
    });
    let (mut count, mut misses, mut lent, mut slack) = (0u32, 0u32, 0, 0);
    for window in recording.windows(61) {
        let (time, _, host) = window[0];
        let sample = Sample {
            time,
            reading: Reading::Known(Load {
                host,
                ..Load::default()
            }),
            tasks: &[],
            withheld_bytes: 0,
        };
        let pool = part(estimator.observe(&sample).unwrap().pool);
        let spare = window[1..].iter().map(|(.., used)| part(capacity - *used));
        let spare = spare.min().unwrap();
        count += 1;
        slack += spare;
        if pool > spare {
            misses += 1;
        } else {
            lent += pool;
        }
    }
    let lent = lent as f64 / slack.max(1) as f64;
    (f64::from(misses) / f64::from(count), lent)
}

#[test]
fn most_of_the_spare_memory_is_lent_within_the_risk() {
    let (misses, lent) = score(|amount| amount.mem_bytes);
    assert_within(misses, ..=0.01);
    assert_within(lent, 0.85..);
}

#[test]
fn cpus_that_are_busy_nearly_every_minute_are_not_promised() {
    let (misses, _) = score(|amount| amount.millicpus);
    assert_within(misses, ..=0.01);
}
