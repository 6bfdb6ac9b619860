//! The last check before a launch: does the host really have the memory?

use gleaner_isolator::Tier;
use gleaner_protocol::size::format_bytes;

use super::outcome::Refusal;
use super::record::Holding;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub capacity: u64,
    pub regular_total: u64,
    /// The regular memory of the containers already admitted.
    pub regular_held: u64,
    pub host_load: Option<u64>,
    pub headroom: Option<u64>,
    /// The headroom at which QoS starts to kill.
    pub margin: u64,
}

impl Room {
    pub fn admit(&self, holding: Holding) -> Result<(), Refusal> {
        if holding.regular.mem_bytes > 0 {
            self.admit_regular(holding.regular.mem_bytes)?;
        }
        match holding.tier {
            Tier::Guaranteed => Ok(()),
            Tier::Revocable => self.admit_revocable(holding.size.mem_bytes),
        }
    }

    /// Regular memory is promised, so an unknown host load refuses nothing.
    pub(super) fn admit_regular(&self, wanted: u64) -> Result<(), Refusal> {
        let Some(host_load) = self.host_load else {
            return Ok(());
        };
        // No scope is ever quite empty, and a task may be as large as the whole of it.
        let tolerance = self.margin / 2;
        let ceiling = self
            .capacity
            .max(self.regular_total)
            .saturating_add(tolerance);
        if wanted
            .saturating_add(self.regular_held)
            .saturating_add(host_load)
            <= ceiling
        {
            return Ok(());
        }
        Err(Refusal::no_room(format!(
            "its {} does not fit beside {} of host load and {} given to other tasks, out of {}",
            format_bytes(wanted),
            format_bytes(host_load),
            format_bytes(self.regular_held),
            format_bytes(self.capacity),
        )))
    }

    fn admit_revocable(&self, size: u64) -> Result<(), Refusal> {
        let Some(headroom) = self.headroom else {
            return Err(Refusal::no_room(
                "the host's free memory is not known just now",
            ));
        };
        let needed = size
            .min(self.capacity.saturating_sub(self.margin))
            .max(2 * self.margin);
        if headroom >= needed {
            return Ok(());
        }
        Err(Refusal::no_room(format!(
            "it needs {} of free memory to start, and the host has {}",
            format_bytes(needed),
            format_bytes(headroom),
        )))
    }
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::size::Size;

    use super::*;

    const EMPTY: Room = Room {
        capacity: 1000,
        regular_total: 1000,
        regular_held: 0,
        host_load: Some(2),
        headroom: Some(998),
        margin: 60,
    };

    fn admits(room: Room, tier: Tier, mem_bytes: u64) -> bool {
        let size = Size {
            millicpus: 100,
            mem_bytes,
        };
        let regular = if tier == Tier::Guaranteed {
            size
        } else {
            Size::default()
        };
        room.admit(Holding {
            disk_bytes: 0,
            mem_limit_bytes: None,
            tier,
            size,
            regular,
        })
        .is_ok()
    }

    #[test]
    fn an_empty_host_takes_a_task_of_its_whole_size() {
        assert!(admits(EMPTY, Tier::Guaranteed, 1000));
        assert!(admits(EMPTY, Tier::Revocable, 1000));
    }

    #[test]
    fn a_guaranteed_task_must_fit_beside_host_load_but_not_beside_revocable_tasks() {
        let room = Room {
            host_load: Some(400),
            regular_held: 300,
            headroom: Some(0),
            ..EMPTY
        };
        assert!(admits(room, Tier::Guaranteed, 300));
        assert!(!admits(room, Tier::Guaranteed, 400));
        assert!(admits(
            Room {
                host_load: None,
                ..room
            },
            Tier::Guaranteed,
            400
        ));
    }

    #[test]
    fn a_revocable_task_needs_known_headroom() {
        assert!(admits(
            Room {
                headroom: Some(200),
                ..EMPTY
            },
            Tier::Revocable,
            200
        ));
        assert!(!admits(
            Room {
                headroom: Some(199),
                ..EMPTY
            },
            Tier::Revocable,
            200
        ));
        assert!(!admits(
            Room {
                headroom: Some(70),
                ..EMPTY
            },
            Tier::Revocable,
            10
        ));
        assert!(!admits(
            Room {
                headroom: None,
                ..EMPTY
            },
            Tier::Revocable,
            10
        ));
    }
}
