//! What a host offers, found without making a cgroup: the facts behind `gleaner doctor`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, all_processes};

use crate::cgroup::{Controller, Hierarchies, Version};
use crate::error::Result;
use crate::kernel::{self, KernelRoot};
use crate::placement::{Placement, Plan, has_systemd, lingers, obstacle};

const CONTROLLERS: [(&str, Controller); 6] = [
    ("memory", Controller::Memory),
    ("cpu", Controller::Cpu),
    ("cpuacct", Controller::CpuAccounting),
    ("pids", Controller::Pids),
    ("io", Controller::Io),
    ("freezer", Controller::Freezer),
];

#[derive(Clone, Debug)]
pub struct Survey {
    pub is_v2: bool,
    pub has_systemd: bool,
    /// Where an agent would put its tiers, or why it could not, and any command that helps.
    pub placement: std::result::Result<Placement, (String, Option<String>)>,
    pub lingers: bool,
    /// Controllers that the kernel does not offer.
    pub absent: Vec<&'static str>,
    /// Those that it offers, and that would not reach the tiers.
    pub withheld: Vec<&'static str>,
    /// Unknown if no cgroup in sight has the controller.
    pub has_idle_class: Option<bool>,
    pub counts_swap: Option<bool>,
    pub has_pressure: bool,
    pub swap_bytes: u64,
}

impl Survey {
    /// With `as_root`, for an agent that root would start. It fails only if there are no cgroups.
    pub fn take(wanted: Placement, as_root: bool) -> Result<Self> {
        let hierarchies = Hierarchies::discover(&KernelRoot::real())?;
        let (own, is_v2) = (hierarchies.own(), hierarchies.version == Version::V2);
        // Only the names of the cgroups depend on the state directory.
        let plan = (!as_root || crate::effective_uid() == 0)
            .then(|| Plan::choose(Path::new("/"), wanted, false, &hierarchies));
        let placement = match &plan {
            None if has_systemd() => Ok(Placement::Systemd),
            None => Ok(Placement::Direct),
            Some(Err(error)) => Err((error.to_string(), None)),
            Some(Ok(plan)) => obstacle(plan).map_or(Ok(plan.placement), |(problem, fix)| {
                Err((problem, Some(fix)))
            }),
        };

        let top = hierarchies.enclosing(&own, Controller::Cpu).pop();
        let source = plan.and_then(Result::ok).and_then(|plan| {
            // A user's scope is in a slice of the manager that was delegated to.
            let levels = if plan.placement == Placement::User {
                2
            } else {
                0
            };
            Some(
                plan.base
                    .paths()
                    .next()?
                    .ancestors()
                    .nth(levels)?
                    .to_owned(),
            )
        });
        let lacks = |dir: Option<&PathBuf>, (name, controller): (&str, Controller)| match dir {
            _ if !is_v2 => own.dir(controller).is_none(),
            // v2 has these built in.
            _ if matches!(controller, Controller::CpuAccounting | Controller::Freezer) => false,
            Some(dir) => kernel::read(&dir.join("cgroup.controllers"))
                .is_ok_and(|list| !list.split_whitespace().any(|it| it == name)),
            None => false,
        };
        let (absent, offered): (Vec<_>, Vec<_>) = CONTROLLERS
            .into_iter()
            .partition(|it| lacks(top.as_ref(), *it));
        let withheld = offered.into_iter().filter(|it| lacks(source.as_ref(), *it));

        let probe = |controller, usual: &str, wanted: &str| {
            let mut dirs = hierarchies.enclosing(&own, controller);
            // v2's root has none of the controllers' settings.
            let children = dirs.last().and_then(|top| fs::read_dir(top).ok());
            dirs.extend(children.into_iter().flatten().flatten().map(|it| it.path()));
            let dir = dirs.into_iter().find(|dir| dir.join(usual).exists())?;
            Some(dir.join(wanted).exists())
        };
        let meminfo = kernel::read("/proc/meminfo".as_ref()).unwrap_or_default();
        Ok(Self {
            is_v2,
            has_systemd: has_systemd(),
            placement,
            lingers: lingers(),
            absent: absent.into_iter().map(|(name, _)| name).collect(),
            withheld: withheld.map(|(name, _)| name).collect(),
            has_idle_class: probe(
                Controller::Cpu,
                own.by_version("cpu.shares", "cpu.weight"),
                "cpu.idle",
            ),
            counts_swap: probe(
                Controller::Memory,
                own.memory_limit_file(),
                own.by_version("memory.memsw.limit_in_bytes", "memory.swap.max"),
            ),
            has_pressure: kernel::read("/proc/pressure/cpu".as_ref()).is_ok(),
            swap_bytes: kernel::keyed(&meminfo, "SwapTotal")
                .unwrap_or(0)
                .saturating_mul(1024),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub pid: i32,
    pub program: String,
}

/// The process that listens on a TCP port, if this user may know.
pub fn listener_on(port: u16) -> Option<Listener> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()];
    let inodes: Vec<u64> = (sockets.into_iter().flatten().flatten())
        .filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
        .map(|socket| socket.inode)
        .collect();
    let holds_one = |process: &Process| {
        let mut descriptors = process.fd().into_iter().flatten().flatten();
        descriptors
            .any(|fd| matches!(fd.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    let process = all_processes().ok()?.flatten().find(holds_one)?;
    Some(Listener {
        pid: process.pid,
        program: process.stat().ok()?.comm,
    })
}

/// The kernel's short names of the processes in sight.
pub fn running_programs() -> BTreeSet<String> {
    let processes = all_processes().into_iter().flatten().flatten();
    processes
        .filter_map(|process| Some(process.stat().ok()?.comm))
        .collect()
}
