//! Decides which pool the master is told. Every change rescinds offers, so changes are few.

use std::time::Duration;

use gleaner_protocol::size::{MIB, Size};

/// A rise of this many bands is large.
const LARGE_RISE_BANDS: u64 = 4;
const LARGE_RISE_HOLD: Duration = Duration::from_secs(2);
const SMALL_RISE_HOLD: Duration = Duration::from_secs(30);

/// The reported pool stands one band below the estimate, so that noise within the band moves
/// nothing, and never above it.
#[derive(Debug)]
pub struct Reporter {
    cpu: Level,
    memory: Level,
    exact: bool,
    reported: Option<Size>,
}

impl Reporter {
    pub fn exact() -> Self {
        Self {
            exact: true,
            ..Self::damped(Size::default())
        }
    }

    pub fn damped(largest: Size) -> Self {
        Self {
            cpu: Level::new(largest.millicpus / 40, 10),
            memory: Level::new(largest.mem_bytes / 80, MIB),
            exact: false,
            reported: None,
        }
    }

    /// What is reported for an estimate that has always been `estimate`.
    pub fn settled(&self, estimate: Size) -> Size {
        if self.exact {
            return estimate;
        }
        Size {
            millicpus: self.cpu.below(estimate.millicpus),
            mem_bytes: self.memory.below(estimate.mem_bytes),
        }
    }

    /// Returns the pool to report, which is `None` until the first estimate.
    pub fn follow(&mut self, now: Duration, estimate: Option<Size>) -> Option<Size> {
        self.reported = match self.reported {
            Some(reported) if !self.exact => {
                let estimate = estimate.unwrap_or_default();
                Some(Size {
                    millicpus: self.cpu.follow(now, reported.millicpus, estimate.millicpus),
                    mem_bytes: self
                        .memory
                        .follow(now, reported.mem_bytes, estimate.mem_bytes),
                })
            }
            _ => estimate.map(|estimate| self.settled(estimate)),
        };
        self.reported
    }
}

#[derive(Debug)]
struct Level {
    band: u64,
    step: u64,
    large_rise: Rise,
    small_rise: Rise,
}

impl Level {
    fn new(band: u64, step: u64) -> Self {
        Self {
            band: band.max(step),
            step,
            large_rise: Rise(None),
            small_rise: Rise(None),
        }
    }

    fn below(&self, estimate: u64) -> u64 {
        estimate.saturating_sub(self.band) / self.step * self.step
    }

    fn follow(&mut self, now: Duration, reported: u64, estimate: u64) -> u64 {
        let target = self.below(estimate);
        let if_up_by = |bands| (target >= reported + bands * self.band).then_some(target);
        let large = self
            .large_rise
            .held(now, if_up_by(LARGE_RISE_BANDS), LARGE_RISE_HOLD);
        let small = self.small_rise.held(now, if_up_by(1), SMALL_RISE_HOLD);
        let change = if estimate < reported {
            Some(target)
        } else {
            large.or(small)
        };
        if change.is_some() {
            (self.large_rise, self.small_rise) = (Rise(None), Rise(None));
        }
        change.unwrap_or(reported)
    }
}

/// Since when the target has been up, and its lowest value since.
#[derive(Debug)]
struct Rise(Option<(Duration, u64)>);

impl Rise {
    fn held(&mut self, now: Duration, target: Option<u64>, hold: Duration) -> Option<u64> {
        self.0 = target.map(|target| match self.0 {
            Some((since, lowest)) => (since, lowest.min(target)),
            None => (now, target),
        });
        let (since, lowest) = self.0?;
        (now.saturating_sub(since) >= hold).then_some(lowest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Bands of 0.1 CPU and 10 MiB.
    const LARGEST: Size = size(4000, 800);

    const fn size(millicpus: u64, mebibytes: u64) -> Size {
        Size {
            millicpus,
            mem_bytes: mebibytes * MIB,
        }
    }

    fn follow(reporter: &mut Reporter, second: u64, estimate: Size) -> Size {
        reporter
            .follow(Duration::from_secs(second), Some(estimate))
            .unwrap()
    }

    #[test]
    fn a_fall_goes_out_at_once_and_a_rise_once_it_has_held() {
        let reporter = &mut Reporter::damped(LARGEST);
        assert_eq!(follow(reporter, 0, LARGEST), size(3900, 790));
        assert_eq!(follow(reporter, 1, size(1000, 800)), size(900, 790));
        assert_eq!(follow(reporter, 2, LARGEST), size(900, 790));
        assert_eq!(follow(reporter, 3, size(3000, 800)), size(900, 790));
        assert_eq!(follow(reporter, 4, LARGEST), size(2900, 790));
        assert_eq!(follow(reporter, 5, size(3200, 800)), size(2900, 790));
        assert_eq!(follow(reporter, 34, size(3200, 800)), size(2900, 790));
        assert_eq!(follow(reporter, 35, size(3200, 800)), size(3100, 790));
    }

    #[test]
    fn without_an_estimate_nothing_is_lent() {
        let reporter = &mut Reporter::damped(LARGEST);
        assert_eq!(reporter.follow(Duration::ZERO, None), None);
        follow(reporter, 1, LARGEST);
        assert_eq!(
            reporter.follow(Duration::from_secs(2), None),
            Some(Size::default())
        );
    }

    #[test]
    fn a_fixed_pool_is_exact() {
        assert_eq!(
            follow(&mut Reporter::exact(), 0, size(1234, 77)),
            size(1234, 77)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_steady_noisy_host_sends_nothing(
            noise in prop::collection::vec((0..90u64, 0..9 * MIB), 1..200),
        ) {
            let reporter = &mut Reporter::damped(LARGEST);
            let mut first = None;
            for (second, (millicpus, mem_bytes)) in (0..).zip(noise) {
                let pool = follow(reporter, second, size(2000, 500) + Size { millicpus, mem_bytes });
                prop_assert_eq!(pool, *first.get_or_insert(pool));
            }
        }

        #[test]
        fn the_report_is_whole_mebibytes_and_never_above_the_estimate(
            estimates in prop::collection::vec((0..4000u64, 0..800 * MIB), 1..100),
        ) {
            let reporter = &mut Reporter::damped(LARGEST);
            for (second, (millicpus, mem_bytes)) in (0..).zip(estimates) {
                let estimate = Size { millicpus, mem_bytes };
                let pool = follow(reporter, second, estimate);
                prop_assert!(pool.fits_in(estimate) && pool.mem_bytes.is_multiple_of(MIB));
            }
        }
    }
}
