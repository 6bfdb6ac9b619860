//! Kills the fewest revocable containers that restore a margin of free memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use gleaner_protocol::size::{GIB, MIB, format_bytes};

use super::{Borrower, Correction, QosPolicy, Situation};

/// A victim that takes longer than this to die is not waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// Headroom is polled as if it could fall at 8 GB/s.
const FASTEST_FALL_BYTES_PER_MICROSECOND: u64 = 8000;
const SHORTEST_POLL: Duration = Duration::from_millis(4);
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// The headroom below which revocable containers are killed.
pub fn margin_for(capacity_bytes: u64) -> u64 {
    (capacity_bytes / 50)
        .clamp(64 * MIB, 2 * GIB)
        .min(capacity_bytes / 8)
}

#[derive(Debug)]
pub struct HeadroomPolicy {
    capacity_bytes: u64,
    margin: u64,
    /// The margin, or less after a kill that left its memory behind.
    threshold: u64,
    victims: HashMap<u64, Victim>,
}

#[derive(Clone, Copy, Debug)]
struct Victim {
    killed_at: Duration,
    held_shared_memory: bool,
}

impl HeadroomPolicy {
    pub fn new(capacity_bytes: u64) -> Self {
        let margin = margin_for(capacity_bytes);
        Self {
            capacity_bytes,
            margin,
            threshold: margin,
            victims: HashMap::new(),
        }
    }

    /// A dead task's tmpfs stays, and is no reason to kill its neighbours: after such a death,
    /// only a further fall is.
    fn bury_the_dead(&mut self, situation: &Situation) {
        let is_dead =
            |key: &u64, _: &mut Victim| situation.revocable.iter().all(|it| it.key != *key);
        let dead: Vec<_> = self.victims.extract_if(is_dead).collect();
        if dead.iter().any(|(_, victim)| victim.held_shared_memory) {
            self.threshold = self
                .threshold
                .min(self.further_fall(situation.headroom_bytes));
        }
    }

    fn further_fall(&self, headroom: u64) -> u64 {
        (headroom / 2).min(headroom.saturating_sub(self.margin / 4))
    }

    fn on_its_way_back(&self, now: Duration, situation: &Situation) -> u64 {
        let is_dying = |borrower: &&Borrower| {
            let victim = self.victims.get(&borrower.key);
            victim.is_some_and(|victim| now.saturating_sub(victim.killed_at) < PATIENCE)
        };
        situation
            .revocable
            .iter()
            .filter(is_dying)
            .map(|it| it.working_set_bytes)
            .sum()
    }

    fn is_possible(&self, situation: &Situation) -> bool {
        let used: u128 = situation
            .revocable
            .iter()
            .map(|it| u128::from(it.working_set_bytes))
            .sum();
        used <= u128::from(self.capacity_bytes + self.margin)
    }

    fn kill(&mut self, now: Duration, borrower: &Borrower, headroom: u64) -> Correction {
        let held_shared_memory =
            borrower.shared_bytes >= (self.margin / 4).min(borrower.working_set_bytes / 2).max(1);
        self.victims.insert(
            borrower.key,
            Victim {
                killed_at: now,
                held_shared_memory,
            },
        );
        let why = format!(
            "the protected load needed memory: {} of {} was free, below the margin of {}, \
             and this task was using {}",
            format_bytes(headroom),
            format_bytes(self.capacity_bytes),
            format_bytes(self.margin),
            format_bytes(borrower.working_set_bytes),
        );
        Correction::Kill {
            key: borrower.key,
            why,
        }
    }
}

impl QosPolicy for HeadroomPolicy {
    fn is_concerned(&mut self, headroom_bytes: u64) -> bool {
        self.threshold = self
            .further_fall(headroom_bytes)
            .clamp(self.threshold, self.margin);
        headroom_bytes < self.threshold || !self.victims.is_empty()
    }

    fn correct(&mut self, now: Duration, situation: &Situation) -> Vec<Correction> {
        if !self.is_possible(situation) {
            return Vec::new();
        }
        self.bury_the_dead(situation);
        let mut expected = situation
            .headroom_bytes
            .saturating_add(self.on_its_way_back(now, situation));
        let mut candidates: Vec<_> = situation
            .revocable
            .iter()
            .filter(|it| !self.victims.contains_key(&it.key))
            .collect();
        // Largest first makes the fewest victims; among equals the youngest loses least work.
        candidates.sort_by_key(|it| Reverse((it.working_set_bytes / MIB, it.key)));

        let mut kills = Vec::new();
        for borrower in candidates {
            if expected >= self.threshold {
                break;
            }
            expected += borrower.working_set_bytes;
            kills.push(self.kill(now, borrower, situation.headroom_bytes));
        }
        kills
    }

    fn next_look(&self, headroom_bytes: u64) -> Duration {
        let slack = headroom_bytes.saturating_sub(self.threshold);
        Duration::from_micros(slack / FASTEST_FALL_BYTES_PER_MICROSECOND)
            .clamp(SHORTEST_POLL, LONGEST_POLL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPARED: [u64; 0] = [];

    /// Each container is (key, working set, shared), in MiB. The margin is 64.
    fn kills(
        policy: &mut HeadroomPolicy,
        millis: u64,
        headroom: u64,
        containers: &[(u64, u64, u64)],
    ) -> Vec<u64> {
        let revocable = containers
            .iter()
            .map(|&(key, working_set, shared)| Borrower {
                key,
                working_set_bytes: working_set * MIB,
                shared_bytes: shared * MIB,
            });
        let situation = Situation {
            headroom_bytes: headroom * MIB,
            revocable: revocable.collect(),
        };
        if !policy.is_concerned(situation.headroom_bytes) {
            return Vec::new();
        }
        let corrections = policy.correct(Duration::from_millis(millis), &situation);
        corrections
            .into_iter()
            .map(|Correction::Kill { key, .. }| key)
            .collect()
    }

    #[test]
    fn kills_the_fewest_and_only_below_the_margin() {
        let containers = [(1, 20, 0), (2, 30, 0), (3, 20, 0), (4, 5, 0)];
        let fresh = || HeadroomPolicy::new(GIB);
        assert_eq!(kills(&mut fresh(), 0, 64, &containers), SPARED);
        assert_eq!(kills(&mut fresh(), 0, 63, &containers), [2]);
        assert_eq!(kills(&mut fresh(), 0, 20, &containers), [2, 3]);
    }

    #[test]
    fn counts_memory_on_its_way_back_but_not_for_ever() {
        let policy = &mut HeadroomPolicy::new(GIB);
        assert_eq!(kills(policy, 0, 60, &[(1, 90, 0), (2, 100, 0)]), [2]);
        assert_eq!(kills(policy, 10, 30, &[(1, 90, 0), (2, 50, 0)]), SPARED);
        assert_eq!(kills(policy, 2000, 30, &[(1, 90, 0), (2, 50, 0)]), [1]);
    }

    #[test]
    fn a_protected_load_that_keeps_growing_gets_the_next_victim() {
        let policy = &mut HeadroomPolicy::new(GIB);
        assert_eq!(kills(policy, 0, 60, &[(1, 90, 0), (2, 100, 0)]), [2]);
        assert_eq!(kills(policy, 50, 60, &[(1, 90, 0)]), [1]);
    }

    #[test]
    fn a_tmpfs_that_stays_starts_no_chain_of_kills() {
        let policy = &mut HeadroomPolicy::new(GIB);
        let neighbours = [(1, 5, 0), (2, 6, 0)];
        assert_eq!(
            kills(policy, 0, 50, &[(1, 5, 0), (2, 6, 0), (3, 900, 899)]),
            [3]
        );
        for (millis, headroom) in [(10, 48), (5000, 66), (60_000, 44)] {
            assert_eq!(kills(policy, millis, headroom, &neighbours), SPARED);
        }
        assert_eq!(
            kills(policy, 61_000, 30, &neighbours),
            [2],
            "the protected load has grown"
        );

        assert_eq!(kills(policy, 62_000, 900, &[(1, 5, 0)]), SPARED);
        assert_eq!(
            kills(policy, 63_000, 63, &[(1, 5, 0)]),
            [1],
            "the whole margin is back"
        );
    }

    #[test]
    fn usage_above_capacity_kills_nothing() {
        assert_eq!(
            kills(
                &mut HeadroomPolicy::new(GIB),
                0,
                0,
                &[(1, 5000, 0), (2, 9, 0)]
            ),
            SPARED
        );
    }

    #[test]
    fn looks_more_often_as_headroom_shrinks() {
        let policy = HeadroomPolicy::new(4 * GIB);
        let looks = [4 * GIB, GIB, 256 * MIB, 0].map(|headroom| policy.next_look(headroom));
        assert!(
            looks.is_sorted_by(|earlier, later| earlier > later),
            "{looks:?}"
        );
    }
}
