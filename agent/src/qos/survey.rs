//! Reads the signals that the ladder decides by.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use gleaner_isolator::{Reading, Signs, Tier};
use gleaner_protocol::size::{MIB, format_bytes, format_cpus};
use gleaner_protocol::text::printable;

use super::ladder::{Member, Signal, Survey};
use super::probes::Prober;
use super::rungs::Strain;
use super::{Borrower, Cause, margin_for, per_second, percent};
use crate::journal::Shortage;
use crate::node::Node;
use crate::task::Tenant;

/// Shares of the time. The idle class keeps waiting far below this, so it means something else.
const CPU_PRESSURE: f64 = 0.25;
const MEMORY_PRESSURE: f64 = 0.05;
/// Bytes a second.
const REFAULTS: f64 = 4.0 * MIB as f64;
const SWAPPING: f64 = 1.0 * MIB as f64;
/// A tier that uses less CPU is in nobody's way.
const HARMLESS_MILLICPUS: u64 = 50;

pub(super) struct Surveyor {
    probers: Vec<Prober>,
    previous: Snapshot,
}

struct Snapshot {
    at: Instant,
    signs: Signs,
    containers: HashMap<u64, Seen>,
}

#[derive(Default)]
struct Seen {
    reading: Reading,
    run_delays: HashMap<u32, Duration>,
    written_bytes: Option<u64>,
}

/// Two snapshots, which rates are taken between.
struct Span<'a> {
    node: &'a Node,
    before: &'a Snapshot,
    now: &'a Snapshot,
    elapsed: Duration,
}

impl Surveyor {
    pub fn start(node: &Node) -> Self {
        node.qos.disks.start();
        let probes = &node.config.protection.probes;
        Self {
            probers: probes.iter().map(Prober::start).collect(),
            previous: snapshot(node, &[]),
        }
    }

    pub fn age(&self) -> Duration {
        self.previous.at.elapsed()
    }

    /// The most that the tier may have in swap, and how much of that is left.
    pub fn swap(&self, node: &Node) -> (u64, u64) {
        let (free, ours) = self.previous.signs.swap.unwrap_or_default();
        let limit = (node.config.protection.max_swap_bytes).unwrap_or((free + ours) / 2);
        (limit, limit.saturating_sub(ours).min(free))
    }

    /// `held_back` says that the ladder is what keeps the tier from running.
    pub fn survey(&mut self, node: &Node, tenants: &[Tenant], held_back: bool) -> Survey {
        let dirs = tenants.iter().filter_map(|it| it.workdir.clone());
        (node.qos.disks).watch(if tenants.iter().any(is_revocable) {
            dirs.chain(node.sandboxes.roots()).collect()
        } else {
            Default::default()
        });
        let now = snapshot(node, tenants);
        let span = Span {
            node,
            before: &self.previous,
            now: &now,
            elapsed: (now.at - self.previous.at).max(Duration::from_millis(1)),
        };
        let revocable = || tenants.iter().filter(|it| is_revocable(it));
        let mut tier_millicpus = revocable().filter_map(|it| span.millicpus(it)).sum();
        let mut is_lending = revocable().next().is_some();
        // A dry run decides as if the whole pool were in use.
        if node.config.protection.dry_run {
            (tier_millicpus, is_lending) =
                (node.tiers.lendable().unwrap_or_default().millicpus, true);
        }
        let mut strains = BTreeMap::new();
        if is_lending {
            strains = span.strains(tenants, held_back || tier_millicpus >= HARMLESS_MILLICPUS);
        }
        let probes = self.probers.iter().enumerate();
        strains.extend(probes.filter_map(|(index, it)| Some((Signal::Probe(index), it.strain()?))));
        let is_short = span.is_short_of_cpu(tier_millicpus);
        let members = revocable().map(|it| span.member(it, is_short)).collect();
        self.previous = now;
        Survey {
            strains,
            headroom_bytes: (node.isolator.memory_headroom())
                .map(|it| it.saturating_sub(node.config.protection.keep_free.mem_bytes)),
            swap_room_bytes: self.swap(node).1,
            tier_millicpus,
            members,
            tier_starved: node.journal.starvation(),
            ..Survey::default()
        }
    }
}

fn is_revocable(tenant: &Tenant) -> bool {
    tenant.handle.tier() == Tier::Revocable
}

/// A task with fewer busy threads than CPUs could not use its size on an empty host either.
fn gets_too_little(millicpus: u64, size: u64, runnable_threads: impl FnOnce() -> u64) -> bool {
    millicpus * 10 < size && millicpus * 10 < runnable_threads() * 1000
}

fn full_disk(node: &Node, tenant: &Tenant) -> Option<(String, bool)> {
    let mut dirs = tenant
        .workdir
        .clone()
        .into_iter()
        .chain(node.sandboxes.roots());
    dirs.find_map(|dir| node.qos.disks.shortage(&dir))
}

fn snapshot(node: &Node, tenants: &[Tenant]) -> Snapshot {
    let is_needed = node.config.protection.dry_run || tenants.iter().any(is_revocable);
    let see = |tenant: &Tenant| {
        let mut seen = Seen {
            reading: tenant.handle.read(),
            ..Seen::default()
        };
        if is_revocable(tenant) {
            seen.written_bytes = full_disk(node, tenant).map(|_| tenant.handle.written_bytes());
        } else if seen.reading.cpu_pressure.is_none() {
            seen.run_delays.extend(tenant.handle.run_delays());
        }
        (tenant.key, seen)
    };
    Snapshot {
        containers: tenants.iter().filter(|_| is_needed).map(see).collect(),
        signs: if is_needed {
            node.isolator.signs()
        } else {
            Signs::default()
        },
        at: Instant::now(),
    }
}

impl Span<'_> {
    fn both(&self, tenant: &Tenant) -> Option<(&Seen, &Seen)> {
        let seen =
            (self.before.containers.get(&tenant.key)).zip(self.now.containers.get(&tenant.key));
        seen.filter(|(before, now)| before.reading.identity == now.reading.identity)
    }

    /// The share of the span by which one of a container's clocks has advanced.
    fn share(&self, tenant: &Tenant, clock: fn(&Reading) -> Option<Duration>) -> Option<f64> {
        let (before, now) = self.both(tenant)?;
        let advanced = clock(&now.reading)?.checked_sub(clock(&before.reading)?)?;
        Some(advanced.div_duration_f64(self.elapsed))
    }

    #[expect(clippy::cast_possible_truncation, reason = "it saturates")]
    fn millicpus(&self, tenant: &Tenant) -> Option<u64> {
        Some((self.share(tenant, |it| Some(it.cpu?.used))? * 1000.0) as u64)
    }

    fn throttled(&self, tenant: &Tenant) -> f64 {
        self.share(tenant, |it| it.cpu?.throttled).unwrap_or(0.0)
    }

    fn rate(&self, counter: fn(&Signs) -> Option<u64>) -> Option<f64> {
        let grown = counter(&self.now.signs)?.checked_sub(counter(&self.before.signs)?)?;
        Some(grown as f64 / self.elapsed.as_secs_f64())
    }

    /// Waiting for its own quota is no harm from others.
    fn cpu_pressure(&self, tenant: &Tenant) -> Option<f64> {
        let longest_delay = || {
            let (before, now) = self.both(tenant)?;
            let delays = (now.run_delays.iter())
                .filter_map(|(thread, delay)| delay.checked_sub(*before.run_delays.get(thread)?));
            Some(delays.max()?.div_duration_f64(self.elapsed))
        };
        let waited =
            (self.share(tenant, |it| Some(it.cpu_pressure?.some))).or_else(longest_delay)?;
        Some(waited - self.throttled(tenant))
    }

    /// Who waited how much of the time for CPU, and for memory.
    fn pressures(&self, tenants: &[Tenant]) -> Vec<(String, [f64; 2])> {
        let tasks = tenants.iter().filter(|it| !is_revocable(it)).map(|task| {
            let memory = self.share(task, |it| Some(it.memory_pressure?.some));
            let shares = [self.cpu_pressure(task), memory].map(|it| it.unwrap_or(0.0));
            ("a guaranteed task".to_owned(), shares)
        });
        let neighbours = self.now.signs.neighbours.iter().filter_map(|now| {
            let before = (self.before.signs.neighbours.iter()).find(|it| it.name == now.name)?;
            let throttled = now.throttled.checked_sub(before.throttled)?;
            let cpu = now.cpu.checked_sub(before.cpu)?.saturating_sub(throttled);
            let waits = [cpu, now.memory.checked_sub(before.memory)?];
            let shares = waits.map(|it| it.div_duration_f64(self.elapsed));
            Some((printable(&now.name).into_owned(), shares))
        });
        tasks.chain(neighbours).collect()
    }

    fn strains(&self, tenants: &[Tenant], may_take_cpu: bool) -> BTreeMap<Signal, Strain> {
        let pressures = self.pressures(tenants);
        let pressure = |index: usize, what: &str, threshold: f64| {
            let (who, shares) =
                (pressures.iter()).max_by(|a, b| a.1[index].total_cmp(&b.1[index]))?;
            let share = shares[index].min(1.0);
            let (shown, limit) = (percent(share), percent(threshold));
            Some(Strain {
                level: share / threshold,
                cause: format!(
                    "{who} waited for {what} {shown} of the time, against a threshold of {limit}"
                ),
            })
        };
        let traffic = |counter, what: &str, threshold: f64| {
            let rate = self.rate(counter)?;
            let (shown, limit) = (per_second(rate), per_second(threshold));
            Some(Strain {
                level: rate / threshold,
                cause: format!(
                    "the protected load read {shown} {what}, against a threshold of {limit}"
                ),
            })
        };
        // With memory to spare, whoever stalls does so at a limit of its own.
        let capacity = self.node.capacity.mem_bytes;
        let plenty = (2 * margin_for(capacity)).max(capacity / 10);
        let is_full = self.now.signs.unused_bytes.is_some_and(|it| it < plenty);
        let refaults = traffic(
            |it| it.refaulted_bytes,
            "of its evicted cache again",
            REFAULTS,
        );
        let swapping = traffic(|it| it.swapped_in_bytes, "back from swap", SWAPPING);
        let all = [
            (
                Signal::CpuPressure,
                pressure(0, "CPU", CPU_PRESSURE),
                may_take_cpu,
            ),
            (
                Signal::MemoryPressure,
                pressure(1, "memory", MEMORY_PRESSURE),
                is_full,
            ),
            (Signal::Refaults, refaults, is_full),
            (Signal::Swapping, swapping, is_full),
        ];
        (all.into_iter())
            .filter_map(|(signal, strain, counts)| Some((signal, strain.filter(|_| counts)?)))
            .collect()
    }

    /// Whether the protected load leaves the tier next to no CPU. The operator's own cap, or
    /// many tasks sharing what there is, starves nobody.
    fn is_short_of_cpu(&self, tier_millicpus: u64) -> bool {
        let node = self.node;
        let most =
            (node.config.protection.tier_cap().unwrap_or(u64::MAX)).min(node.capacity.millicpus);
        !node.recent_measurement().absurd && tier_millicpus < most / 10
    }

    fn starvation(&self, tenant: &Tenant, tier_is_short: bool) -> Option<Cause> {
        if let Some(high) = tenant.handle.stalling_limit() {
            return Some(Cause {
                shortage: Shortage::Memory,
                text: format!("it was held at a memory.high of {}", format_bytes(high)),
            });
        }
        let (got, size) = (self.millicpus(tenant)?, tenant.size.millicpus.max(10));
        let is_starved = tier_is_short
            && self.throttled(tenant) == 0.0
            && gets_too_little(got, size, || tenant.handle.runnable_threads());
        is_starved.then(|| Cause {
            shortage: Shortage::Cpu,
            text: format!(
                "it got {} CPUs, less than a tenth of its {}",
                format_cpus(got),
                format_cpus(size)
            ),
        })
    }

    fn member(&self, tenant: &Tenant, tier_is_short: bool) -> Member {
        let reading = (self.now.containers.get(&tenant.key)).map(|it| it.reading);
        let reading = reading.unwrap_or_default();
        let memory = reading.memory.unwrap_or_default();
        let grew = |figure: fn(&Seen) -> Option<u64>, by: u64| {
            let figures =
                (self.both(tenant)).and_then(|(before, now)| figure(before).zip(figure(now)));
            figures.is_some_and(|(before, now)| now >= before.saturating_add(by))
        };
        let (full_disk, is_filling) = full_disk(self.node, tenant).unzip();
        Member {
            borrower: Borrower {
                key: tenant.key,
                priority: tenant.priority,
                size_bytes: tenant.size.mem_bytes,
                working_set_bytes: memory.working_set_bytes,
                shared_bytes: memory.shared_bytes,
                cpu_time: reading.cpu.unwrap_or_default().used,
                stopping: tenant.stopping,
            },
            swap_bytes: reading.swap_bytes.unwrap_or(0),
            is_growing: grew(|it| Some(it.reading.memory?.working_set_bytes), MIB),
            uses_disk: grew(|it| it.reading.io.map(|io| io.reads + io.writes), 1),
            sends: self.node.journal.is_sender(&tenant.id),
            starved: self.starvation(tenant, tier_is_short),
            full_disk,
            is_writing: is_filling == Some(true) && grew(|it| it.written_bytes, 4096),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_thread_with_a_cpu_to_itself_is_not_starved_however_large_its_task() {
        assert!(!gets_too_little(1000, 16_000, || 1));
        assert!(gets_too_little(1000, 16_000, || 16));
        assert!(gets_too_little(50, 16_000, || 1));
        assert!(!gets_too_little(0, 1000, || 0));
        assert!(!gets_too_little(50, 100, || 16));
    }
}
