//! Counts each container's packets. Tasks share the host's network, so no interface's counters
//! can tell them apart.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::bpf::{self, Direction, Filter, Instruction, Map, op};
use super::unified_dir;
use crate::error::Result;
use crate::placement::{CONTAINER_PREFIX, Layout, Tier};

const MOST_CONTAINERS: u32 = 16_384;

/// Of IP packets on any interface, loopback included, since the container was first read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NetworkBytes {
    pub received: u64,
    pub sent: u64,
}

/// Dropping it detaches its programs.
#[derive(Debug)]
pub struct NetworkMeter {
    tiers: Vec<PathBuf>,
    filters: Vec<Filter>,
    /// By cgroup id, which is the directory's inode.
    counts: Map<u64, 2>,
    counted: BTreeSet<u64>,
}

impl NetworkMeter {
    pub(crate) fn open(layout: &Layout) -> Result<Self> {
        let tiers = Tier::BOTH.map(|tier| unified_dir(&layout.tier(tier).containers));
        let tiers = tiers.into_iter().collect::<Result<Vec<_>>>()?;
        let counts = Map::table(MOST_CONTAINERS)?;
        let mut filters = Vec::new();
        for dir in &tiers {
            for (direction, offset) in [(Direction::In, 0), (Direction::Out, 8)] {
                let code = counter(&counts, offset);
                filters.push(Filter::attach(dir.clone(), direction, &code)?);
            }
        }
        Ok(Self {
            tiers,
            filters,
            counts,
            counted: BTreeSet::new(),
        })
    }

    /// By the containers' names. Those that are missing are unknown.
    pub fn read(&mut self) -> BTreeMap<String, NetworkBytes> {
        if self.filters.iter_mut().any(|it| it.follow().is_err()) {
            return BTreeMap::new();
        }
        let entries = (self.tiers.iter()).flat_map(|dir| dir.read_dir().into_iter().flatten());
        let live: BTreeMap<u64, String> = (entries.flatten())
            .filter_map(|entry| {
                let name = entry.file_name().into_string().ok()?;
                let name = name.strip_prefix(CONTAINER_PREFIX)?.to_owned();
                Some((entry.metadata().ok()?.ino(), name))
            })
            .collect();
        for gone in self.counted.extract_if(.., |id| !live.contains_key(id)) {
            self.counts.remove(gone);
        }
        let read = |(id, name)| {
            if !self.counted.contains(&id) {
                self.counts.set(id, [0; 2]).ok()?;
                self.counted.insert(id);
            }
            let [received, sent] = self.counts.get(id)?;
            Some((name, NetworkBytes { received, sent }))
        };
        live.into_iter().filter_map(read).collect()
    }
}

/// Adds the packet's length to its cgroup's entry, if there is one, and lets it pass.
fn counter(counts: &Map<u64, 2>, offset: i16) -> [Instruction; 13] {
    const STACK: u8 = 10;
    [
        op::copy(6, 1),
        op::call(bpf::CGROUP_ID_HELPER),
        op::store(STACK, -8, 0),
        op::map(1, counts),
        op::second_half(),
        op::copy(2, STACK),
        op::add_value(2, -8),
        op::call(bpf::MAP_LOOKUP_HELPER),
        op::skip_if_zero(0, 2),
        op::load_32(1, 6, bpf::PACKET_LENGTH),
        op::add_atomically(0, offset, 1),
        op::set(0, 1),
        op::exit(),
    ]
}
