//! The time that decisions are given, and the deadlines that they keep.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;
use std::time::{Duration, Instant};

use gleaner_protocol::time::Timestamp;

/// The longest that anything waits. It also keeps sums with an `Instant` from overflowing.
pub const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Records carry `wall`; deadlines use `instant`, so a clock that steps expires nothing.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub instant: Instant,
}

impl Now {
    #[expect(
        clippy::disallowed_methods,
        reason = "the one place that reads the clock"
    )]
    pub fn read() -> Self {
        Self {
            wall: Timestamp::now(),
            instant: Instant::now(),
        }
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        let wait = wait.min(LONGEST_WAIT);
        Self {
            wall: self.wall + wait,
            instant: self.instant + wait,
        }
    }
}

/// At most one deadline for each key.
#[derive(Debug)]
pub struct Deadlines<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone> Deadlines<K> {
    pub fn set(&mut self, key: K, at: Instant) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    /// Keeps a deadline that is already earlier.
    pub fn bring_forward(&mut self, key: K, at: Instant) {
        if self.by_key.get(&key).is_none_or(|old| at < *old) {
            self.set(key, at);
        }
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.next()? > now {
            return None;
        }
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
