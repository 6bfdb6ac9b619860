//! The thread that polls headroom and carries out the policy's corrections. It waits for no
//! disk, no reclaim and no master.

use gleaner_isolator::Tier;

use super::{Borrower, Correction, QosPolicy, Situation};
use crate::bell::Wake;
use crate::node::Node;

pub(crate) fn run(node: &Node, mut policy: impl QosPolicy) {
    loop {
        node.pulse.beat();
        let headroom = node.isolator.memory_headroom();
        if headroom.is_some_and(|bytes| policy.is_concerned(bytes))
            && let Some(situation) = look_closely(node)
        {
            for Correction::Kill { key, why } in policy.correct(node.started.elapsed(), &situation)
            {
                kill(node, key, why);
            }
        }
        // A revocable launch rings the bell.
        let worth_watching = headroom.filter(|_| node.registry.has_revocable());
        if node
            .bells
            .watchdog
            .wait(policy.next_look(worth_watching.unwrap_or(u64::MAX)))
            == Wake::Closed
        {
            return;
        }
    }
}

fn look_closely(node: &Node) -> Option<Situation> {
    if node.recent_measurement().absurd {
        return None;
    }
    let readings = node
        .registry
        .read_containers(|tier| tier == Tier::Revocable);
    let revocable = readings.into_iter().filter_map(|(key, _, reading)| {
        let memory = reading.memory?;
        Some(Borrower {
            key,
            working_set_bytes: memory.working_set_bytes,
            shared_bytes: memory.shared_bytes,
        })
    });
    Some(Situation {
        revocable: revocable.collect(),
        headroom_bytes: node.isolator.memory_headroom()?,
    })
}

fn kill(node: &Node, key: u64, why: String) {
    let Some(container) = node.registry.preempt(key, why) else {
        return;
    };
    // A kill blocks until the memory is free. If it fails, or no thread can be had, the
    // container's own lifecycle kills it too, and reports the error.
    let killer = std::thread::Builder::new().name("gleaner-kill".to_owned());
    drop(killer.spawn(move || container.kill()));
    node.tiers.let_victims_die(node);
}
