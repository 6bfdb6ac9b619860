//! Keeps the tiers' weight and limits in step with the allocations and the pool. The writes can
//! block for long, so they have a thread of their own.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gleaner_isolator::Tier;
use gleaner_protocol::size::{MIB, Size};

use super::meter::{Loads, MachineCpu};
use crate::EstimatorKind;
use crate::bell::{Wake, lock};
use crate::node::Node;
use crate::qos::margin_for;

/// How long the tier's quota stays lifted after a revocation.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

const SLACK_BYTES: u64 = 4 * MIB;

#[derive(Default)]
pub(crate) struct Tiers {
    /// The revocable tier's limit, once known. Held while the next one is chosen and written.
    memory_limit: Mutex<Option<u64>>,
    last_revocation: Mutex<Option<Instant>>,
}

/// What the containers of each tier hold together.
#[derive(Clone, Copy, Debug, Default)]
struct Held {
    guaranteed: Size,
    revocable: Size,
    regular_in_revocable: Size,
    /// What revocable containers may use by their own limits, as far as the host can spare it.
    allowed_bytes: u64,
    /// The same, whatever the host can spare.
    own_limits_bytes: u64,
}

impl Held {
    fn now(node: &Node) -> Self {
        let mut held = Self::default();
        for (_, holding) in node.registry.holdings() {
            if holding.tier == Tier::Guaranteed {
                held.guaranteed += holding.size;
            } else {
                held.revocable += holding.size;
                held.regular_in_revocable += holding.regular;
                held.own_limits_bytes = held
                    .own_limits_bytes
                    .saturating_add(holding.mem_limit_bytes.unwrap_or(u64::MAX));
            }
        }
        // A fixed pool is all that the operator lends. Otherwise QoS acts first, at a whole margin.
        let loads = node
            .recent_measurement()
            .loads
            .filter(|_| node.config.estimator.kind != EstimatorKind::Fixed);
        let capacity = node.capacity.mem_bytes;
        let spare = loads.map_or(0, |loads| {
            capacity.saturating_sub(
                (loads.host + loads.guaranteed).mem_bytes + margin_for(capacity) / 2,
            )
        });
        held.allowed_bytes = held.own_limits_bytes.min(spare / (4 * MIB) * (4 * MIB));
        held
    }

    /// Never less than the tier's containers were given: the kernel would kill one that grew
    /// within its size, and a lower pool alone kills nothing.
    fn memory_limit(self, pool: Size, stranded_bytes: u64) -> u64 {
        let living = (pool + self.regular_in_revocable)
            .most(self.revocable)
            .mem_bytes
            .max(self.allowed_bytes);
        // A container must reach its own limit before the tier's, or its overrun would pass for a
        // revocation and be run again for ever.
        let slack = if self.own_limits_bytes.saturating_add(SLACK_BYTES) > living {
            SLACK_BYTES
        } else {
            0
        };
        living.saturating_add(slack + stranded_bytes / MIB * MIB)
    }
}

impl Tiers {
    /// Lifts the tier's quota for a moment. A process frees its memory on its own CPU time, and
    /// once it has begun to exit it can be neither moved nor reaped.
    pub fn let_victims_die(&self, node: &Node) {
        *lock(&self.last_revocation) = Some(Instant::now());
        node.bells.tiers.ring();
    }

    /// Blocks. Call it once a revocable container is admitted, before it is launched.
    pub fn make_room(&self, node: &Node) -> gleaner_isolator::Result<()> {
        let mut limit = lock(&self.memory_limit);
        let stranded = node
            .recent_measurement()
            .loads
            .map_or(0, |loads| loads.stranded_bytes);
        let pool = node.pool.borrow().unwrap_or_default();
        let wanted = Held::now(node).memory_limit(pool, stranded);
        if limit.is_none_or(|bytes| bytes < wanted) {
            *limit = node.isolator.set_revocable_memory_limit(Some(wanted))?;
        }
        Ok(())
    }

    fn follow_pool(&self, node: &Node, pool: Size, loads: Loads) -> gleaner_isolator::Result<()> {
        let mut limit = lock(&self.memory_limit);
        let wanted = Held::now(node).memory_limit(pool, loads.stranded_bytes);
        *limit = node.isolator.set_revocable_memory_limit(Some(wanted))?;
        Ok(())
    }
}

pub(crate) fn run(node: &Node) {
    let (mut busy, mut last_complaint) = (false, None);
    while node.bells.tiers.wait(Duration::from_secs(60)) != Wake::Closed {
        let complaint = adjust(node, &mut busy).err().map(|error| error.to_string());
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            tracing::warn!("{complaint}");
        }
        last_complaint = complaint;
    }
}

fn adjust(node: &Node, busy: &mut bool) -> gleaner_isolator::Result<()> {
    let held = Held::now(node);
    let weight = node
        .isolator
        .set_guaranteed_weight(held.guaranteed.millicpus);
    let pool = *node.pool.borrow();
    // Without a reading the limits stay as they are.
    let Some((pool, loads)) = pool.zip(node.recent_measurement().loads) else {
        return weight;
    };

    *busy = !node.isolator.tiers_are_siblings_of_services()
        && loads
            .machine
            .map_or(*busy, |machine| is_busy(machine, *busy));
    let share = (pool + held.regular_in_revocable).millicpus;
    let dying = lock(&node.tiers.last_revocation).is_some_and(|at| at.elapsed() < TIME_TO_DIE);
    let quota = node
        .isolator
        .set_revocable_quota((*busy && !dying).then_some(share));
    let memory = node.tiers.follow_pool(node, pool, loads);
    weight.and(quota).and(memory)
}

/// The quota itself makes the machine idle, so only a lull outside the tiers lifts it.
fn is_busy(machine: MachineCpu, was_busy: bool) -> bool {
    let cpu = machine.capacity.min(1000);
    if was_busy {
        machine.outside >= cpu / 20
    } else {
        machine.outside >= cpu / 10 && machine.idle <= machine.capacity / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(mebibytes: u64) -> Size {
        Size {
            millicpus: 0,
            mem_bytes: mebibytes * MIB,
        }
    }

    #[test]
    fn the_memory_limit_follows_the_pool_down_to_what_was_given() {
        let held = Held {
            revocable: memory(300),
            regular_in_revocable: memory(50),
            ..Held::default()
        };
        assert_eq!(held.memory_limit(memory(800), 0), 850 * MIB);
        assert_eq!(held.memory_limit(memory(100), 0), 300 * MIB);
        assert_eq!(held.memory_limit(memory(100), 70 * MIB), 370 * MIB);
        let overcommitted = Held {
            allowed_bytes: 500 * MIB,
            ..held
        };
        assert_eq!(overcommitted.memory_limit(memory(100), 0), 500 * MIB);
    }

    #[test]
    fn the_quota_comes_with_contention_and_goes_with_a_lull() {
        let machine = |idle, outside| MachineCpu {
            capacity: 4000,
            idle,
            outside,
        };
        assert!(
            !is_busy(machine(0, 20), false),
            "revocable tasks alone may fill the machine"
        );
        assert!(!is_busy(machine(3000, 500), false));
        assert!(is_busy(machine(100, 500), false));
        assert!(is_busy(machine(3000, 500), true));
        assert!(!is_busy(machine(3000, 20), true));
    }
}
