//! The thread that measures each sandbox, and ends a task that has outgrown its disk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::size::format_bytes;

use super::measure::{MOST_DEPTH, TooDeep, used_bytes};
use crate::bell::{Wake, lock};
use crate::node::Node;

/// A round is followed by a rest this many times as long, so that huge trees cost little.
const REST_FACTOR: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(crate) fn run(node: &Node) {
    loop {
        let began = Instant::now();
        let mut uses = BTreeMap::new();
        for (id, holding) in node.registry.holdings_by_id() {
            let used = measure(node, &id);
            if let Some(why) = excess(&used, holding.disk_bytes) {
                node.registry.stop_over_disk(&id, why);
            }
            uses.extend(used.ok().map(|bytes| (id, bytes)));
        }
        *lock(&node.sandbox_bytes) = uses;
        let rest = (began.elapsed() * REST_FACTOR).min(LONGEST_REST);
        if node.bells.quota.wait(rest.max(node.config.sample_interval)) == Wake::Closed {
            return;
        }
    }
}

fn measure(node: &Node, id: &ContainerId) -> Result<u64, TooDeep> {
    let Some(sandbox) = node.sandboxes.find(id) else {
        return Ok(0);
    };
    let going_on = || !node.bells.quota.is_closed();
    Ok(used_bytes(&sandbox.dir, going_on)?.saturating_add(used_bytes(&sandbox.tmp, going_on)?))
}

/// Refuses a lower limit that would end the task. The error completes "waits for".
pub(crate) fn check_fits(node: &Node, id: &ContainerId, limit_bytes: u64) -> Result<(), String> {
    // It is asked again and again, so the tree is walked only when it may fit.
    let known = lock(&node.sandbox_bytes).get(id).copied();
    let too_much = known.filter(|bytes| *bytes > limit_bytes);
    match too_much.or_else(|| measure(node, id).ok()) {
        Some(bytes) if bytes <= limit_bytes => Ok(()),
        used => Err(format!(
            "its sandbox and TMPDIR to fit in {}: they hold {}",
            format_bytes(limit_bytes),
            used.map_or("too many levels to measure".to_owned(), format_bytes)
        )),
    }
}

/// A task that holds no disk has no limit.
fn excess(used: &Result<u64, TooDeep>, limit_bytes: u64) -> Option<String> {
    match used {
        _ if limit_bytes == 0 => None,
        Ok(bytes) if *bytes <= limit_bytes => None,
        Ok(bytes) => Some(format!(
            "its sandbox and TMPDIR grew to {}, beyond its disk of {}",
            format_bytes(*bytes),
            format_bytes(limit_bytes)
        )),
        Err(TooDeep) => Some(format!(
            "its sandbox is over {MOST_DEPTH} directories deep, so its use of disk cannot be measured"
        )),
    }
}
