//! Round places for the marks on an axis, and their labels.

use std::time::Duration;

use gleaner_protocol::size::{GIB, MIB};

use crate::trace::Resource;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const DAY: u64 = 86400;

/// A trace that starts later than this, in 2001, counts from 1970.
const EARLIEST_DATE: Duration = Duration::from_secs(1_000_000_000);

pub(super) struct Mark {
    pub at: f64,
    pub label: String,
}

/// From zero to `most` or just above, in the amounts' own unit. There are always two or more.
pub(super) fn amounts(resource: Resource, most: f64) -> Vec<Mark> {
    let (unit, suffix) = match resource {
        Resource::Cpu => (1000.0, ""),
        Resource::Memory if most >= (4 * GIB) as f64 => (GIB as f64, " GiB"),
        Resource::Memory => (MIB as f64, " MiB"),
    };
    let top = (most / unit).max(0.01);
    let step = round_step(top / 6.0);
    let values = (0..=7).map(|count| f64::from(count) * step);
    (values.take_while(|value| value - step < top * 0.9999))
        .map(|value| Mark {
            at: value * unit,
            label: format!("{}{suffix}", (value * 1000.0).round() / 1000.0),
        })
        .collect()
}

/// The least of 1, 2, 5, 10, 20 and so on that is `least` or more.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
    steps.find(|step| *step >= least).unwrap_or(10.0 * power)
}

/// In seconds since `origin`, and what to call the axis.
pub(super) fn times(origin: Duration, span: Duration) -> (Vec<Mark>, String) {
    let least = span.as_secs() / 10 + 1;
    let usual = [1, 2, 5, 10, 15, 30].into_iter();
    let mut steps = (usual.clone().chain(usual.map(|count| count * MINUTE)))
        .chain([1, 2, 3, 6, 12].map(|count| count * HOUR))
        .chain([1, 2, 4, 7, 14, 28].map(|count| count * DAY));
    let step = (steps.find(|step| *step >= least)).unwrap_or(least.next_multiple_of(28 * DAY));

    let is_dated = origin >= EARLIEST_DATE;
    let start = if is_dated { origin } else { Duration::ZERO };
    let marks = (start.as_secs().next_multiple_of(step)..=(start + span).as_secs())
        .step_by(usize::try_from(step).unwrap_or(usize::MAX))
        .map(|seconds| Mark {
            at: seconds as f64 - start.as_secs_f64(),
            label: match step {
                _ if !is_dated => elapsed(seconds, step),
                ..MINUTE => date(seconds, "%H:%M:%S"),
                ..DAY if seconds % DAY != 0 => date(seconds, "%H:%M"),
                _ if step > 28 * DAY => date(seconds, "%Y-%m-%d"),
                _ => date(seconds, "%b %-d"),
            },
        })
        .filter(|mark| mark.at >= 0.0);
    let title = if is_dated {
        date(origin.as_secs(), "UTC, from %Y-%m-%d %H:%M")
    } else {
        "time since the first sample".into()
    };
    (marks.collect(), title)
}

fn elapsed(seconds: u64, step: u64) -> String {
    match step {
        ..MINUTE => format!("{seconds} s"),
        MINUTE..HOUR => format!("{} min", seconds / MINUTE),
        HOUR..DAY => format!("{} h", seconds / HOUR),
        DAY.. => format!("{} d", seconds / DAY),
    }
}

fn date(seconds: u64, format: &str) -> String {
    let time = jiff::Timestamp::from_second(seconds.try_into().unwrap_or(i64::MAX));
    time.map_or(String::new(), |time| time.strftime(format).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(marks: &[Mark]) -> String {
        let labels: Vec<_> = marks.iter().map(|mark| mark.label.as_str()).collect();
        labels.join("|")
    }

    #[test]
    fn amounts_end_at_a_round_figure() {
        assert_eq!(labels(&amounts(Resource::Cpu, 2000.0)), "0|0.5|1|1.5|2");
        let memory = amounts(Resource::Memory, (23 * GIB) as f64);
        assert_eq!(labels(&memory), "0 GiB|5 GiB|10 GiB|15 GiB|20 GiB|25 GiB");
        assert!(amounts(Resource::Memory, 0.0).len() >= 2);
    }

    #[test]
    fn dates_fall_on_round_times_of_the_clock() {
        let origin = Duration::from_secs(1_772_400_000);
        let (marks, title) = times(origin, Duration::from_secs(5 * HOUR));
        assert_eq!(title, "UTC, from 2026-03-01 21:20");
        assert_eq!(labels(&marks), "22:00|23:00|Mar 2|01:00|02:00");
        assert_eq!(marks[0].at, 2400.0);
    }
}
