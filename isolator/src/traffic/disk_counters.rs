//! Block I/O by disk: the machine's, and any cgroup's.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use procfs::DiskStat;

use crate::cgroup::{Cgroup, Controller, Version};
use crate::kernel::{self, KernelRoot};
use crate::readings::Io;

/// These have no queue of their own to wait in.
const NOT_DISKS: [&str; 3] = ["loop", "ram", "zram"];

/// A block device, by its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk(pub u32, pub u32);

impl Disk {
    /// Of a line that starts as in "8:0 ".
    pub(super) fn of_line(line: &str) -> Option<Self> {
        let (major, minor) = line.split(' ').next()?.split_once(':')?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.0, self.1)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Device {
    pub name: String,
    pub completed: u64,
    /// The sum of those requests' times, queueing included.
    pub waited: Duration,
}

/// Knows the disks at the bottom: a partition or a mapped device would count their I/O again.
#[derive(Debug)]
pub(crate) struct DiskCounters {
    root: KernelRoot,
    pub(super) devices: BTreeMap<Disk, Device>,
}

impl DiskCounters {
    pub fn new(root: KernelRoot) -> Self {
        let mut counters = Self {
            root,
            devices: BTreeMap::new(),
        };
        counters.refresh();
        counters
    }

    pub(super) fn refresh(&mut self) {
        let table = kernel::read(&self.root.path("/proc/diskstats")).unwrap_or_default();
        let device = |line| {
            let stat = DiskStat::from_line(line).ok()?;
            let disk = Disk(stat.major.try_into().ok()?, stat.minor.try_into().ok()?);
            let millis = stat.time_reading.saturating_add(stat.time_writing);
            let device = Device {
                completed: stat.reads.saturating_add(stat.writes),
                waited: Duration::from_millis(millis),
                name: stat.name,
            };
            (self.devices.contains_key(&disk) || self.is_at_the_bottom(&device.name))
                .then_some((disk, device))
        };
        self.devices = table.lines().filter_map(device).collect();
    }

    fn is_at_the_bottom(&self, name: &str) -> bool {
        let dir = self.root.path("/sys/block").join(name.replace('/', "!"));
        !NOT_DISKS.iter().any(|kind| name.starts_with(kind))
            && (dir.join("slaves").read_dir()).is_ok_and(|mut beneath| beneath.next().is_none())
    }

    /// Over all disks.
    pub fn total(&self, cgroup: &Cgroup) -> Option<Io> {
        let each = self.of(cgroup.version, cgroup.dir(Controller::Io)?)?;
        let sum = |field: fn(&Io) -> u64| each.values().map(field).fold(0, u64::saturating_add);
        (!self.devices.is_empty()).then(|| Io {
            read_bytes: sum(|io| io.read_bytes),
            written_bytes: sum(|io| io.written_bytes),
            reads: sum(|io| io.reads),
            writes: sum(|io| io.writes),
        })
    }

    /// Of the cgroup in `dir` and those beneath it.
    pub(super) fn of(&self, version: Version, dir: &Path) -> Option<BTreeMap<Disk, Io>> {
        let read = |name| kernel::read(&dir.join(name)).ok();
        let disks = self.devices.keys().copied();
        if version == Version::V2 {
            let stat = read("io.stat")?;
            let io = |disk| {
                let line = stat.lines().find(|it| Disk::of_line(it) == Some(disk));
                let field = |key| kernel::assigned(line.unwrap_or_default(), key).unwrap_or(0);
                Io {
                    read_bytes: field("rbytes"),
                    written_bytes: field("wbytes"),
                    reads: field("rios"),
                    writes: field("wios"),
                }
            };
            return Some(disks.map(|disk| (disk, io(disk))).collect());
        }
        let bytes = read("blkio.throttle.io_service_bytes_recursive")?;
        let requests = read("blkio.throttle.io_serviced_recursive")?;
        let io = |disk| Io {
            read_bytes: row(&bytes, disk, "Read"),
            written_bytes: row(&bytes, disk, "Write"),
            reads: row(&requests, disk, "Read"),
            writes: row(&requests, disk, "Write"),
        };
        Some(disks.map(|disk| (disk, io(disk))).collect())
    }
}

/// From v1's lines, such as "8:0 Read 4096". A disk that a cgroup has never used has none.
pub(super) fn row(text: &str, disk: Disk, kind: &str) -> u64 {
    kernel::keyed(text, &format!("{disk} {kind}")).unwrap_or(0)
}
