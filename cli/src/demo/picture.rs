//! One reading of the host's memory, as a bar.

use console::{Style, style};
use gleaner_protocol::client::Host;
use gleaner_protocol::size::MIB;

const CELLS: u64 = 40;

/// In MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub capacity: u64,
    /// What the service has a right to.
    pub allocated: u64,
    pub service: u64,
    pub jobs: u64,
    pub pool: u64,
}

impl Memory {
    /// `None` while the agent has no reading.
    pub fn of(host: &Host) -> Option<Self> {
        Some(Self {
            capacity: host.capacity?.mem_bytes / MIB,
            allocated: host.allocated?.mem_bytes / MIB,
            service: host.guaranteed_use?.mem_bytes / MIB,
            jobs: host.revocable_use?.mem_bytes / MIB,
            pool: host.pool?.mem_bytes / MIB,
        })
    }

    /// The largest change in any figure that the bar shows.
    pub fn distance(self, other: Self) -> u64 {
        let changes = [
            (self.service, other.service),
            (self.jobs, other.jobs),
            (self.pool, other.pool),
        ];
        changes
            .into_iter()
            .map(|(a, b)| a.abs_diff(b))
            .max()
            .unwrap_or(0)
    }

    /// Cells for the service, what is held back, the unused pool and the jobs.
    fn cells(self) -> [u64; 4] {
        let cells = |mib: u64| (mib * CELLS + self.capacity / 2).checked_div(self.capacity);
        let cells = |mib| cells(mib).unwrap_or(0).min(CELLS);
        let service = cells(self.service);
        let jobs = cells(self.jobs).min(CELLS - service);
        let unused_pool = cells(self.pool)
            .saturating_sub(jobs)
            .min(CELLS - service - jobs);
        [
            service,
            CELLS - service - jobs - unused_pool,
            unused_pool,
            jobs,
        ]
    }
}

pub struct Picture {
    /// In the order of [`Memory::cells`].
    inks: [(&'static str, Style); 4],
}

impl Picture {
    pub fn for_this_terminal() -> Self {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok());
        let locale = locale
            .map(|name| name.to_uppercase())
            .find(|name| !name.is_empty());
        let [service, held_back, pool, jobs] = match locale {
            Some(name) if name.contains("UTF") => ["█", "·", "░", "▓"],
            _ => ["#", ".", "-", "="],
        };
        let inks = [
            (service, Style::new().blue()),
            (held_back, Style::new().dim()),
            (pool, Style::new().green()),
            (jobs, Style::new().yellow()),
        ];
        Self { inks }
    }

    pub fn legend(&self) -> String {
        let [service, held_back, pool, jobs] = self
            .inks
            .each_ref()
            .map(|(glyph, style)| style.apply_to(glyph.repeat(2)));
        format!(
            "{service} service   {held_back} held back   {pool} pool, unused   {jobs} revocable jobs"
        )
    }

    pub fn header(&self) -> String {
        style(format!(
            "   time  {:<40}  service  jobs  pool",
            "memory, in MiB"
        ))
        .dim()
        .to_string()
    }

    pub fn row(&self, seconds: u64, memory: Memory) -> String {
        let runs = self
            .inks
            .iter()
            .zip(memory.cells())
            .map(|((glyph, style), cells)| {
                style
                    .apply_to((0..cells).map(|_| *glyph).collect::<String>())
                    .to_string()
            });
        let (
            bar,
            Memory {
                service,
                jobs,
                pool,
                ..
            },
        ) = (runs.collect::<String>(), memory);
        format!(
            "  {:>2}:{:02}  {bar}  {service:>7} {jobs:>5} {pool:>5}",
            seconds / 60,
            seconds % 60
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_keeps_its_width_whatever_the_readings() {
        let memory = |capacity, service, jobs, pool| Memory {
            capacity,
            service,
            jobs,
            pool,
            allocated: 0,
        };
        assert_eq!(memory(400, 40, 200, 300).cells(), [4, 6, 10, 20]);
        assert_eq!(memory(400, 300, 90, 60).cells(), [30, 1, 0, 9]);
        assert_eq!(memory(400, 900, 900, 900).cells(), [40, 0, 0, 0]);
        assert_eq!(memory(0, 1, 1, 1).cells(), [0, 40, 0, 0]);
    }
}
