//! Chooses the fewest victims that lose the least work. Pure.

use std::cmp::Reverse;
use std::time::Duration;

/// What any kill costs beyond the CPU time lost: the wait, the start and the warm-up.
const COST_OF_A_KILL: Duration = Duration::from_secs(10);

/// A revocable container whose memory is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Borrower {
    /// Rises with the time of launch.
    pub key: u64,
    /// Higher is kept longer.
    pub priority: i32,
    /// The memory that it is charged for.
    pub size_bytes: u64,
    pub working_set_bytes: u64,
    /// The part of the working set that may outlive the container.
    pub shared_bytes: u64,
    /// The work that a kill destroys.
    pub cpu_time: Duration,
    /// It has been told to stop, so its work is lost anyway.
    pub stopping: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    /// What must be freed.
    pub bytes: u64,
    /// What is worth freeing, since the shortage is likely to grow. More counts for nothing.
    pub useful_bytes: u64,
    /// Using this much more than its size puts a container ahead of its equals.
    pub excess_bytes: u64,
}

/// All of them, if nothing less is enough.
pub(super) fn choose(mut candidates: Vec<Borrower>, need: Need) -> Vec<Borrower> {
    candidates.sort_by_cached_key(|it| {
        let useful = it.working_set_bytes.min(need.useful_bytes.max(need.bytes));
        // In whole seconds, so that near equals are told apart by size.
        let worth = useful / (it.cpu_time + COST_OF_A_KILL).as_secs();
        let is_within_size = it.working_set_bytes < it.size_bytes.saturating_add(need.excess_bytes);
        (
            (!it.stopping, it.priority, is_within_size),
            Reverse((worth, it.working_set_bytes >> 20, it.key)),
        )
    });
    let (mut chosen, mut freed) = (Vec::new(), 0u64);
    for candidate in candidates {
        if freed >= need.bytes {
            break;
        }
        freed = freed.saturating_add(candidate.working_set_bytes);
        chosen.push(candidate);
    }
    // A large one that came late may have made earlier ones needless. The dearest is spared first.
    for index in (0..chosen.len()).rev() {
        let without = freed.saturating_sub(chosen[index].working_set_bytes);
        if without >= need.bytes {
            freed = without;
            chosen.remove(index);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::size::MIB;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn task(key: u64, mebibytes: u64, cpu_seconds: u64) -> Borrower {
        Borrower {
            key,
            size_bytes: mebibytes * MIB,
            working_set_bytes: mebibytes * MIB,
            cpu_time: Duration::from_secs(cpu_seconds),
            ..Borrower::default()
        }
    }

    fn victims(candidates: &[Borrower], mebibytes: u64) -> Vec<u64> {
        let need = Need {
            bytes: mebibytes * MIB,
            useful_bytes: 64 * MIB,
            excess_bytes: 16 * MIB,
        };
        let chosen = choose(candidates.to_vec(), need);
        chosen.iter().map(|it| it.key).collect()
    }

    #[test]
    fn hours_of_work_outweigh_size_and_seconds_do_not() {
        assert_eq!(victims(&[task(1, 900, 7200), task(2, 70, 5)], 10), [2]);
        assert_eq!(victims(&[task(1, 900, 9), task(2, 12, 5)], 10), [1]);
    }

    #[test]
    fn priority_comes_first_and_then_being_over_ones_size() {
        let dear = Borrower {
            priority: 1,
            size_bytes: 0,
            ..task(1, 500, 0)
        };
        let greedy = Borrower {
            size_bytes: MIB,
            ..task(2, 80, 600)
        };
        let all = [dear, greedy, task(3, 200, 0)];
        assert_eq!(victims(&all, 10), [2]);
        assert_eq!(victims(&all, 250), [2, 3]);
        assert_eq!(victims(&all, 400), [1], "the others would die for nothing");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_victims_suffice_and_none_is_needless(
            tasks in prop::collection::vec((1..300u64, 0..5000u64, -1..2i32), 1..12),
            wanted in 1..900u64,
        ) {
            let all: Vec<_> = (0..).zip(&tasks)
                .map(|(key, &(size, cpu, priority))| Borrower { priority, ..task(key, size, cpu) })
                .collect();
            let chosen = victims(&all, wanted);
            let sizes: Vec<_> = (all.iter().filter(|it| chosen.contains(&it.key)))
                .map(|it| it.working_set_bytes / MIB)
                .collect();
            let freed: u64 = sizes.iter().sum();
            prop_assert!(freed >= wanted || chosen.len() == all.len());
            prop_assert!(sizes.iter().all(|size| freed - size < wanted));
        }
    }
}
