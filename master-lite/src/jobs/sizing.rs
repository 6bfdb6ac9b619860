//! How large an item should be: as its owner asked, or else ahead of what it has used.

use gleaner_protocol::features;
use gleaner_protocol::size::{MIB, PartialSize, Size};
use gleaner_protocol::task::{Growth, Limits, MemoryLimit, Reason};

use super::{Item, Job, Spec, placement};
use crate::cluster::{Cluster, Host, Task};

const FIRST_MEM: u64 = 64 * MIB;
const STEP: u64 = 16 * MIB;

/// Few, so that one large item does not set the size of a whole batch.
const ITEMS_LEARNT_FROM: usize = 16;

pub fn asked(job: &Job, item: &Item) -> PartialSize {
    PartialSize {
        millicpus: item.asked.millicpus.or(job.spec.millicpus),
        mem_bytes: item.asked.mem_bytes.or(job.spec.mem_bytes),
    }
}

/// Half as much again, which leaves room before [`Growth::is_due`].
fn ahead_of(used_bytes: u64) -> u64 {
    let ahead = used_bytes.saturating_add(used_bytes / 2);
    ahead.div_ceil(STEP).saturating_mul(STEP)
}

/// The least that an attempt which will be grown starts with, and its limits. `None` if the host's
/// agent cannot grow it. The limit is all that it could ever be given, so that it never meets a
/// limit that is about to be raised.
pub fn growing(host: Host, room_bytes: u64, peak_bytes: u64) -> Option<(u64, Limits)> {
    let room = room_bytes / MIB * MIB;
    let first = (room / 8 / STEP * STEP).clamp(STEP, FIRST_MEM);
    let charge = first.max(peak_bytes.min(room).div_ceil(MIB) * MIB);
    let limits = Limits {
        millicpus: None,
        memory: MemoryLimit::Bytes(room.max(charge)),
        growth: Growth::Free,
    };
    (host.agent.info.features.contains(features::RESIZE)).then_some((charge, limits))
}

/// The most that a batch's running and latest items have used. One that ran away teaches nothing.
pub fn peak_of_recent(job: &Job) -> u64 {
    let ran_away = |item: &Item| {
        let end = item.attempts.last().and_then(|it| it.end.as_ref());
        end.is_some_and(|end| end.reason == Some(Reason::MemoryLimit))
    };
    let ended = job.ended_after(0).rev().take(ITEMS_LEARNT_FROM);
    let recent = ended.chain(job.running().take(ITEMS_LEARNT_FROM));
    let peaks = recent.filter(|(_, item)| !ran_away(item));
    peaks.map(|(_, it)| it.peak_mem_bytes).max().unwrap_or(0)
}

/// What an item starts with on a host. It takes room to grow into if `spare` has that.
pub fn start(job: &Job, item: &Item, host: Host, spare: Size) -> (Size, Limits) {
    let asked = asked(job, item);
    let peak = match asked.mem_bytes {
        Some(_) => 0,
        None => item.peak_mem_bytes.max(peak_of_recent(job)),
    };
    let (mut size, mut limits) = placement::size_on(&job.spec, peak, host);
    size.millicpus = asked.millicpus.unwrap_or(size.millicpus);
    if let Some(bytes) = asked.mem_bytes {
        (size.mem_bytes, limits) = (bytes, Limits::default());
    } else if let (Growth::Free, MemoryLimit::Bytes(most)) = (limits.growth, limits.memory) {
        let roomy = ahead_of(peak).min(most).min(spare.mem_bytes / MIB * MIB);
        size.mem_bytes = size.mem_bytes.max(roomy);
    }
    (size, limits)
}

/// What a running item should have now.
pub fn target(job: &Job, item: &Item, task: &Task) -> Size {
    let (asked, has) = (asked(job, item), task.desired.resources.size());
    let Limits { memory, growth, .. } = task.desired.limits;
    let grown = match memory {
        MemoryLimit::Bytes(most)
            if growth != Growth::Off && Growth::is_due(item.peak_mem_bytes, has.mem_bytes) =>
        {
            ahead_of(item.peak_mem_bytes).min(most).max(has.mem_bytes)
        }
        _ => has.mem_bytes,
    };
    Size {
        millicpus: asked.millicpus.unwrap_or(has.millicpus),
        mem_bytes: asked.mem_bytes.unwrap_or(grown),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    Room,
    Quota,
}

/// What keeps a running item from `more` of one `part` of its size, other than a live offer.
pub fn lack(
    spec: &Spec,
    host: Host,
    cluster: &Cluster,
    more: u64,
    part: fn(Size) -> u64,
) -> Option<Lack> {
    let free = part(placement::free(spec, host).0);
    if !spec.revocable && part(placement::within_quota(spec.role(), host, cluster)) < more.min(free)
    {
        return Some(Lack::Quota);
    }
    (free < more).then_some(Lack::Room)
}
