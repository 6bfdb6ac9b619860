//! What the host lacks, found by looking for each feature.

use std::path::Path;

use crate::cgroup::{Controller, Hierarchies};
use crate::kernel;
use crate::placement::{Layout, Placement, Tier, lingers};
use crate::supervisor::confine;
use crate::users::effective_uid;

/// Whether the idle class yields to the host's services, which it does only for siblings.
pub(crate) fn tiers_are_siblings_of_services(layout: &Layout, hierarchies: &Hierarchies) -> bool {
    let around = layout.around_tiers();
    // The top of a cgroup namespace or of a container's mount lacks these files of the real root.
    let is_real_root = |dir: &Path| {
        around.by_version(
            dir.join("release_agent").exists(),
            !dir.join("cgroup.type").exists(),
        )
    };
    matches!(&hierarchies.enclosing(around, Controller::Cpu)[..], [only] if is_real_root(only))
}

pub(crate) fn warnings(layout: &Layout, siblings: bool) -> Vec<String> {
    let tier = &layout.tier(Tier::Revocable).branch.cgroup;
    let has_cpu = tier.has(Controller::Cpu, tier.by_version("cpu.shares", "cpu.weight"));
    let has_memory = tier.has(Controller::Memory, tier.memory_limit_file());
    let counts_swap = tier.has(
        Controller::Memory,
        tier.by_version("memory.memsw.limit_in_bytes", "memory.swap.max"),
    );
    let meminfo = kernel::read("/proc/meminfo".as_ref()).unwrap_or_default();
    let has_swap = kernel::keyed(&meminfo, "SwapTotal").is_some_and(|total| total > 0);
    let in_agents_unit =
        layout.plan.placement == Placement::Direct && Path::new("/run/systemd/system").is_dir();
    let lacks = [
        (
            !has_memory,
            "there is no memory controller: tasks' memory is neither measured nor limited",
        ),
        (
            !has_cpu,
            "there is no cpu controller: CPU sizes and limits have no effect, and revocable tasks only get SCHED_IDLE",
        ),
        (
            has_cpu && !tier.is_idle(),
            "the kernel has no cpu.idle (Linux 5.15): revocable tasks get the lowest weight and SCHED_IDLE, which yield less",
        ),
        (
            has_cpu
                && !tier.has(
                    Controller::Cpu,
                    tier.by_version("cpu.cfs_quota_us", "cpu.max"),
                ),
            "the kernel has no CPU quotas: CPU limits have no effect",
        ),
        (
            !tier.has(
                Controller::CpuAccounting,
                tier.by_version("cpuacct.usage", "cpu.stat"),
            ),
            "there is no cpuacct controller: tasks' CPU use is not measured",
        ),
        (
            !tier.has(Controller::Pids, "pids.max"),
            "there is no pids controller: a task can fork without limit",
        ),
        (
            tier.dir(Controller::Freezer).is_none(),
            "there is no freezer controller: a task that forks quickly may outrun a kill",
        ),
        (
            has_memory && has_swap && !counts_swap,
            "swap is not accounted: a task can swap beyond its memory limit; boot with swapaccount=1",
        ),
        (
            has_cpu && !siblings,
            "the tiers are not siblings of the host's services, so the idle class does not yield to those; \
             on a busy machine revocable tasks are held to the pool by quota",
        ),
        (
            effective_uid() == 0 && !confine::is_possible(),
            "mount namespaces are forbidden here: a task that runs as root can reach the agent's state and its own cgroup files",
        ),
        (
            effective_uid() != 0,
            "the agent is not root: tasks have its rights, so they can change their own limits and read its state, \
             and it cannot shield itself from the OOM killer",
        ),
        (
            layout.plan.placement == Placement::User && !lingers(),
            "lingering is off, so tasks end when you log out; run `loginctl enable-linger`",
        ),
        (
            in_agents_unit,
            "tasks are inside the agent's own systemd unit, and end when it is stopped or restarted",
        ),
    ];
    lacks
        .into_iter()
        .filter(|(lacking, _)| *lacking)
        .map(|(_, warning)| warning.to_owned())
        .collect()
}
