//! Bounds the CPU that the watchdog takes, since it runs ahead of the services. Pure.

use std::time::Duration;

/// In the long run the watchdog gets one part in this many of a CPU.
const SHARE: u32 = 4;
/// What it may spend at once beyond that, so that a fall is met at full speed.
const BURST: Duration = Duration::from_millis(250);
/// Without news, reading the containers gets one part in this many.
const ROUTINE_SHARE: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Thrift {
    /// When all that has been spent will have been earned.
    even_at: Duration,
    /// When the containers may next be read without news.
    routine_at: Duration,
    /// The most headroom since they were last read, if it was short then.
    short_at_bytes: Option<u64>,
}

impl Thrift {
    /// Returns how long the thread must rest, whatever rings.
    pub fn spend(&mut self, now: Duration, cpu: Duration) -> Duration {
        self.even_at = self.even_at.max(now.saturating_sub(cpu)) + cpu * SHARE;
        self.even_at.saturating_sub(now + BURST * SHARE)
    }

    /// How long until the containers should be read. `short` is the headroom, if that is a
    /// concern. A new shortage is news, and so is a further fall by `step_bytes`.
    pub fn wait_to_read(&mut self, now: Duration, short: Option<u64>, step_bytes: u64) -> Duration {
        self.short_at_bytes = (self.short_at_bytes.zip(short)).map(|(most, it)| most.max(it));
        let is_news = short.is_some_and(|headroom| {
            (self.short_at_bytes).is_none_or(|most| most - headroom >= step_bytes)
        });
        if is_news {
            Duration::ZERO
        } else {
            self.routine_at.saturating_sub(now)
        }
    }

    pub fn note_reading(&mut self, began: Duration, short: Option<u64>, cpu: Duration) {
        (self.routine_at, self.short_at_bytes) = (began + cpu * ROUTINE_SHARE, short);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    #[test]
    fn slow_looks_get_a_burst_and_then_a_quarter_of_a_cpu() {
        let (mut thrift, mut now) = (Thrift::default(), Duration::from_secs(3600));
        let (start, look) = (now, 80 * MILLI);
        for round in 0..1000 {
            now += look;
            let rest = thrift.spend(now, look);
            assert_eq!(rest.is_zero(), round < 4, "{round}");
            now += rest;
        }
        assert!(look * 1000 <= (now - start) / SHARE + BURST);
    }

    #[test]
    fn many_containers_are_read_seldom_unless_there_is_news() {
        let mut thrift = Thrift::default();
        let (now, due) = (100 * MILLI, 700 * MILLI);
        thrift.note_reading(Duration::ZERO, None, 80 * MILLI);
        assert_eq!(thrift.wait_to_read(now, None, 8), due);
        assert_eq!(thrift.wait_to_read(now, Some(60), 8), Duration::ZERO);
        thrift.note_reading(Duration::ZERO, Some(60), 80 * MILLI);
        assert_eq!(thrift.wait_to_read(now, Some(55), 8), due);
        assert_eq!(thrift.wait_to_read(now, Some(63), 8), due);
        assert_eq!(thrift.wait_to_read(now, Some(55), 8), Duration::ZERO);
    }
}
