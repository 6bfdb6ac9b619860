//! Decides how fast the revocable tier may send. Pure.
//!
//! While others send, the tier gets what is left of the link once they have room to double. So
//! traffic that wants more always finds more, until the tier is at its floor.

use std::time::Duration;

use gleaner_isolator::Egress;

use super::{Verdict, per_second};

/// Of the link, in hundredths. The rest keeps its queue short.
const USABLE: u64 = 90;
/// Of the link, in hundredths. Less is not told from noise.
const NOTICEABLE: u64 = 1;
const LEAST_FLOOR_BYTES: u64 = 64 * 1024;
/// The tier's packets are counted before they queue and the link's after, so one look can mislead.
const LOOKS_TO_BEGIN: u32 = 2;
/// The others' rate is remembered, and fades to about a third in this time.
const MEMORY: Duration = Duration::from_secs(2);
/// How long a limit counts as a throttle, after it last held a packet back.
const APPETITE_LASTS: Duration = Duration::from_secs(3);

/// Rates are bytes a second.
#[derive(Debug, Default)]
pub(super) struct EgressPolicy {
    interface: String,
    last: Option<(Duration, Egress)>,
    highest_total: u64,
    bandwidth: u64,
    looks_with_others: u32,
    others: u64,
    held_back_at: Option<Duration>,
}

impl EgressPolicy {
    pub fn new(interface: &str) -> Self {
        Self {
            interface: interface.to_owned(),
            ..Self::default()
        }
    }

    /// Without a `bandwidth`, the highest rate seen stands in.
    pub fn observe(&mut self, now: Duration, reading: Egress, bandwidth: Option<u64>) {
        let Some((then, before)) = self.last.replace((now, reading)) else {
            return;
        };
        let span = now.saturating_sub(then);
        // An interface that is made again counts from zero.
        let Some(total) = reading.total.checked_sub(before.total) else {
            return;
        };
        let total = per_second(total, span);
        let revocable = per_second(reading.revocable.saturating_sub(before.revocable), span);
        self.highest_total = self.highest_total.max(total);
        self.bandwidth = bandwidth.unwrap_or(self.highest_total);
        // The link also counts the headers of each segment of the tier's packets.
        let others = total.saturating_sub(revocable.saturating_add(revocable / 12));
        self.looks_with_others = if others > self.share(NOTICEABLE) {
            self.looks_with_others.saturating_add(1)
        } else {
            0
        };
        let faded = u128::from(self.others) * MEMORY.as_nanos() / (MEMORY + span).as_nanos();
        self.others = faded.try_into().unwrap_or(0);
        if self.looks_with_others >= LOOKS_TO_BEGIN {
            self.others = self.others.max(others);
        }
        if reading.held_back > before.held_back {
            self.held_back_at = Some(now);
        }
    }

    pub fn limit(&self) -> Option<u64> {
        let left = (self.share(USABLE)).saturating_sub(self.others.saturating_mul(2));
        (self.others > self.share(NOTICEABLE)).then(|| left.max(self.floor()))
    }

    pub fn verdict(&self, now: Duration) -> Option<Verdict> {
        let limit = self.limit()?;
        (now < self.held_back_at? + APPETITE_LASTS).then(|| Verdict {
            cause: format!(
                "the protected load sent {} on {}, which carries {}; revocable tasks get {}: \
                 {USABLE}% of the link, less twice that load",
                bits(self.others),
                self.interface,
                bits(self.bandwidth),
                bits(limit)
            ),
            starved: limit == self.floor(),
        })
    }

    fn floor(&self) -> u64 {
        self.share(NOTICEABLE).max(LEAST_FLOOR_BYTES)
    }

    fn share(&self, hundredths: u64) -> u64 {
        self.bandwidth / 100 * hundredths
    }
}

fn bits(bytes_per_second: u64) -> String {
    format!("{:.1} Mbit/s", bytes_per_second as f64 / 125_000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MBIT: u64 = 125_000;

    /// A link of 100 Mbit/s, on which the tier takes all that it may and that the others leave.
    struct Link {
        policy: EgressPolicy,
        told: Option<u64>,
        now: Duration,
        counters: Egress,
    }

    impl Link {
        fn new(told: Option<u64>) -> Self {
            Self {
                policy: EgressPolicy::new("eth0"),
                told,
                now: Duration::ZERO,
                counters: Egress::default(),
            }
        }

        /// Takes looks a quarter of a second apart, and returns the limit in Mbit/s.
        fn run(&mut self, looks: u32, others_want: u64) -> Option<u64> {
            for _ in 0..looks {
                let may = self.policy.limit().unwrap_or(u64::MAX);
                // At a full queue, the two sides share alike.
                let tier = may.min((100 - others_want.min(50)) * MBIT);
                let others = (others_want * MBIT).min(100 * MBIT - tier);
                self.counters.total += (tier + others) / 4;
                self.counters.revocable += tier / 4 * 100 / 105;
                self.counters.held_back += u64::from(tier == may);
                self.now += Duration::from_millis(250);
                self.policy.observe(self.now, self.counters, self.told);
            }
            self.policy.limit().map(|limit| limit / MBIT)
        }
    }

    #[test]
    fn the_tier_has_the_link_until_others_want_it_and_gets_it_back() {
        for told in [Some(100 * MBIT), None] {
            let mut link = Link::new(told);
            assert_eq!(link.run(20, 0), None);
            assert_eq!(link.run(3, 100), Some(1));
            link.run(1, 100);
            let verdict = link.policy.verdict(link.now).unwrap();
            assert!(
                verdict.starved
                    && verdict
                        .cause
                        .contains("on eth0, which carries 100.0 Mbit/s")
            );
            assert_eq!(link.run(2, 0), Some(1), "a short pause gives nothing back");
            assert_eq!(link.run(60, 0), None);
            assert_eq!(link.policy.verdict(link.now), None);
        }
    }

    #[test]
    fn light_traffic_leaves_the_tier_most_of_the_link() {
        let mut link = Link::new(Some(100 * MBIT));
        assert!((70..80).contains(&link.run(40, 10).unwrap()));
        assert!(!link.policy.verdict(link.now).unwrap().starved);
    }

    #[test]
    fn one_burst_or_a_counter_that_starts_again_sets_no_limit() {
        let mut link = Link::new(Some(100 * MBIT));
        link.run(20, 0);
        assert_eq!(link.run(1, 100), None);
        link.counters.total = 0;
        assert_eq!(link.run(5, 0), None);
    }
}
