//! The size of an executor's cgroups: its own, and that of the tasks that it runs. Pure.

use std::collections::BTreeMap;

use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::link::Applied;
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::MIB;
use gleaner_protocol::task::{Limits, MemoryLimit};

use crate::task::record::Record;

/// Mesos lets an executor ask for no memory, and it must still live between its tasks.
const IDLE_MEMORY_LIMIT: u64 = 256 * MIB;

type Share<'a> = (&'a Resources, Limits);

fn held(record: &Record) -> Option<Share<'_>> {
    let counts = record.applied.is_some() || record.desired.as_executor().is_some();
    (counts && !record.ended).then(|| (record.resources(), record.limits()))
}

/// A part with no limit of its own counts at its size, if any other has one.
fn sum<'a>(shares: impl Iterator<Item = Share<'a>>) -> (Resources, Limits) {
    let (mut resources, mut millicpus, mut mem_bytes) = (Resources::default(), 0u64, Some(0u64));
    let mut has_quota = false;
    for (share, limits) in shares {
        let size = share.size();
        resources += share;
        has_quota |= limits.millicpus.is_some();
        millicpus = millicpus.saturating_add(limits.millicpus.unwrap_or(size.millicpus));
        mem_bytes = mem_bytes.and_then(|total| match limits.memory {
            MemoryLimit::AtSize => Some(total.saturating_add(size.mem_bytes)),
            MemoryLimit::Bytes(bytes) => Some(total.saturating_add(bytes)),
            MemoryLimit::Unlimited => None,
        });
    }
    let memory = match mem_bytes {
        None => MemoryLimit::Unlimited,
        Some(0) => MemoryLimit::Bytes(IDLE_MEMORY_LIMIT),
        Some(bytes) => MemoryLimit::Bytes(bytes),
    };
    let limits = Limits {
        millicpus: has_quota.then_some(millicpus),
        memory,
        ..Limits::default()
    };
    (resources, limits)
}

/// The executor as one container, on its way from what all hold to where `moves` have what they
/// desire. It is launched, resized and recovered as that.
pub(super) fn whole<'a>(
    executor: &'a Record,
    members: impl Iterator<Item = &'a Record> + Clone,
    moves: impl Fn(&Record) -> bool,
) -> Record {
    let all = std::iter::once(executor).chain(members);
    let (resources, limits) = sum(all.clone().filter_map(held));
    let mut whole = Record {
        applied: Some(Applied {
            generation: executor.desired.generation,
            resources,
            obstacle: None,
        }),
        limits_in_force: Some(limits),
        ..executor.clone()
    };
    (whole.desired.resources, whole.desired.limits) = sum(all.filter_map(|record| {
        if moves(record) {
            Some((&record.desired.resources, record.desired.limits))
        } else {
            held(record)
        }
    }));
    whole
}

/// Each live executor among an earlier run's records, as the kernel may have it.
pub(crate) fn wholes(records: &[Record]) -> BTreeMap<ContainerId, Record> {
    let is_live_executor = |it: &&Record| it.desired.as_executor().is_some() && !it.ended;
    let with_members = |executor: &Record| {
        let id = &executor.desired.id;
        let members = records.iter().filter(|it| it.desired.runner() == Some(id));
        (
            id.clone(),
            whole(executor, members, |it| it.is_resizing() && !it.ended),
        )
    };
    records
        .iter()
        .filter(is_live_executor)
        .map(with_members)
        .collect()
}
