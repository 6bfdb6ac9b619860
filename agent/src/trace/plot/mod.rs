//! The picture of a replay. However long the trace, it keeps about one slice for each pixel.

mod axes;
mod svg;

use std::time::Duration;

use super::samples::Totals;
use super::{Both, Horizon, Resource};

const MOST_SLICES: u128 = 1024;

#[derive(Debug, Default)]
pub(super) struct Chart {
    /// The first sample's time as the trace has it. All other times are since then.
    pub origin: Duration,
    /// A slice is 2 to this power of microseconds wide.
    scale: u32,
    slices: Both<Vec<Slice>>,
}

/// The samples within one stretch of time. The arrays go by [`Horizon`].
#[derive(Clone, Copy, Debug, Default)]
struct Slice {
    count: f64,
    seconds_sum: f64,
    allocated_sum: f64,
    predicted_sums: [f64; 3],
    /// The least and the most.
    used: Option<(u64, u64)>,
    missed: [bool; 3],
}

impl Chart {
    pub fn add(&mut self, resource: Resource, time: Duration, totals: Totals, predicted: [u64; 3]) {
        while time.as_micros() >> self.scale >= MOST_SLICES {
            self.scale += 1;
            for slices in &mut self.slices {
                let pairs = slices.chunks(2);
                *slices = (pairs.filter_map(|it| it.iter().copied().reduce(Slice::join))).collect();
            }
        }
        let slice = self.slice(resource, time);
        *slice = slice.join(Slice {
            count: 1.0,
            seconds_sum: time.as_secs_f64(),
            allocated_sum: totals.allocated as f64,
            predicted_sums: predicted.map(|peak| peak as f64),
            used: totals.used.map(|used| (used, used)),
            missed: [false; 3],
        });
    }

    /// `time` is that of an earlier [`Self::add`].
    pub fn miss(&mut self, resource: Resource, horizon: Horizon, time: Duration) {
        self.slice(resource, time).missed[horizon as usize] = true;
    }

    fn slice(&mut self, resource: Resource, time: Duration) -> &mut Slice {
        let index = (time.as_micros() >> self.scale).min(MOST_SLICES) as usize;
        let slices = &mut self.slices[resource as usize];
        if slices.len() <= index {
            slices.resize(index + 1, Slice::default());
        }
        &mut slices[index]
    }
}

impl Slice {
    fn join(self, other: Self) -> Self {
        let used = match (self.used, other.used) {
            (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
            (one, other) => one.or(other),
        };
        Self {
            count: self.count + other.count,
            seconds_sum: self.seconds_sum + other.seconds_sum,
            allocated_sum: self.allocated_sum + other.allocated_sum,
            predicted_sums: [0, 1, 2].map(|it| self.predicted_sums[it] + other.predicted_sums[it]),
            used,
            missed: [0, 1, 2].map(|it| self.missed[it] || other.missed[it]),
        }
    }

    fn seconds(&self) -> f64 {
        self.seconds_sum / self.count
    }

    fn allocated(&self) -> f64 {
        self.allocated_sum / self.count
    }

    fn predicted(&self, horizon: Horizon) -> f64 {
        self.predicted_sums[horizon as usize] / self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_keeps_few_slices_and_loses_no_spike_or_miss() {
        let mut chart = Chart::default();
        for second in 0..100_000 {
            let time = Duration::from_secs(second);
            let totals = Totals {
                allocated: 10,
                used: Some(if second == 7 { 9 } else { 1 }),
            };
            chart.add(Resource::Cpu, time, totals, [2; 3]);
            if second == 6 {
                chart.miss(Resource::Cpu, Horizon::Hour, time);
            }
        }
        let [slices, _] = &chart.slices;
        assert!((512..=1024).contains(&slices.len()), "{}", slices.len());
        assert_eq!(slices[0].used, Some((1, 9)));
        assert_eq!(slices[0].missed, [false, true, false]);
        assert_eq!(slices[1].used, Some((1, 1)));
    }
}
