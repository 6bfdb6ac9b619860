//! Changing the memory limit of a cgroup that is in use, without killing anything in it.

use nix::errno::Errno;

use super::{Cgroup, Controller, Knob, Version};
use crate::error::Result;
use crate::kernel;

const V1_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";

impl Cgroup {
    /// False if the kernel could not reclaim enough, and then nothing has changed. It blocks.
    pub fn move_memory_limit(&self, to: Option<u64>) -> Result<bool> {
        let from = self.memory_limit();
        let lower = to.filter(|to| from.is_none_or(|from| *to < from));
        match (self.version, lower) {
            // v1 keeps the limit at or below the one that includes swap.
            (Version::V1, None) => {
                self.set(Controller::Memory, V1_WITH_SWAP, self.limit_text(to))?;
                self.set_memory_limit(to).map(|()| true)
            }
            (Version::V1, Some(bytes)) => self.lower_on_v1(from, bytes),
            (Version::V2, None) => self.set_memory_limit(to).map(|()| true),
            (Version::V2, Some(bytes)) => self.lower_on_v2(bytes),
        }
    }

    /// v1 reclaims within the write, and refuses it if that is not enough.
    fn lower_on_v1(&self, from: Option<u64>, to: u64) -> Result<bool> {
        let lowered = self
            .set_memory_limit(Some(to))
            .and_then(|()| self.set(Controller::Memory, V1_WITH_SWAP, to));
        match lowered {
            Err(error) if error.is(Errno::EBUSY) => self.set_memory_limit(from).map(|()| false),
            lowered => lowered.map(|_| true),
        }
    }

    /// v2 kills if it cannot reclaim down to `memory.max`. `memory.high` reclaims as well, never
    /// kills, and holds the usage down meanwhile.
    fn lower_on_v2(&self, to: u64) -> Result<bool> {
        let Some(earlier) = Knob::High.read(self) else {
            return Ok(true);
        };
        let set_high = |bytes| self.set(Controller::Memory, "memory.high", self.limit_text(bytes));
        // A task that reads files hovers a little above `memory.high`.
        let held_at = to - to / 64;
        let lowered =
            set_high(Some(earlier.map_or(held_at, |it| it.min(held_at)))).and_then(|_| {
                let current = self.file(Controller::Memory, "memory.current");
                let used = current.and_then(|path| kernel::read_number(&path));
                if used.is_some_and(|used| used <= to) {
                    self.set_memory_limit(Some(to)).map(|()| true)
                } else {
                    Ok(false)
                }
            });
        set_high(earlier).and(lowered)
    }
}
