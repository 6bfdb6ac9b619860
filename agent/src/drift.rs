//! The thread that puts back limits which something else has changed. The writes can block.

use std::collections::BTreeSet;

use crate::bell::Wake;
use crate::node::Node;

const SAMPLES_PER_ROUND: u32 = 10;

pub(crate) fn run(node: &Node) {
    let round = node.config.sample_interval * SAMPLES_PER_ROUND;
    let mut known = BTreeSet::new();
    loop {
        let tiers = node.isolator.mend_tiers();
        let handles = node.registry.handles();
        let containers = handles.into_iter().map(|it| node.isolator.mend(&it));
        let complaints: BTreeSet<String> = containers
            .chain([tiers])
            .filter_map(|result| Some(result.err()?.to_string()))
            .collect();
        for complaint in complaints.difference(&known) {
            tracing::warn!("{complaint}");
        }
        known = complaints;
        if node.bells.drift.wait(round) == Wake::Closed {
            return;
        }
    }
}

/// For `gleaner status`.
pub(crate) fn warning(node: &Node) -> Option<String> {
    let count = node.isolator.repairs();
    (count > 0).then(|| {
        format!(
            "drifted cgroup settings repaired since the agent started: {count}; its log names them"
        )
    })
}
