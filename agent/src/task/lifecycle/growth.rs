//! Watching a container's memory, so that the master can grow it ahead of its use. Pure.

use std::time::Duration;

use gleaner_protocol::size::{MIB, format_bytes};
use gleaner_protocol::task::{Growth, Reason, Status, TaskState};
use gleaner_protocol::time::Timestamp;

use super::{Effect, Lifecycle};

/// It is looked at this often while it allocates, and less the longer it has been quiet.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE_WITHOUT_ROOM: Duration = Duration::from_millis(40);

/// A container of a fixed size is watched only for the peak of a life too short to be sampled.
const YOUTH: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Watch {
    looked: Option<Timestamp>,
    /// When its use last rose, and to what.
    rise: Option<(Timestamp, u64)>,
    reported_bytes: u64,
    /// What it used when it was paused.
    paused_at_bytes: Option<u64>,
}

impl Lifecycle {
    /// When to send [`super::Event::Measured`].
    pub fn next_look(&self) -> Option<Timestamp> {
        let looks = [self.next_resize(), self.next_measurement()];
        looks.into_iter().flatten().min()
    }

    fn next_measurement(&self) -> Option<Timestamp> {
        let started = self.record.started_at?;
        if !self.is_running_freely() || self.watch.paused_at_bytes.is_some() {
            return None;
        }
        let looked = self.watch.looked.unwrap_or(started);
        let longest = match self.record.limits().growth {
            Growth::Off if looked.since(started) > YOUTH => return None,
            Growth::Off | Growth::Free => LONGEST_PAUSE,
            Growth::NoRoom => LONGEST_PAUSE_WITHOUT_ROOM,
        };
        let quiet = looked.since(self.watch.rise.map_or(started, |(time, _)| time));
        Some(looked + (quiet / 4).clamp(SHORTEST_PAUSE, longest))
    }

    pub(super) fn note_use(&mut self, now: Timestamp, used: Option<u64>) {
        self.watch.looked = Some(now);
        let Some(used) = used.filter(|_| self.is_running_freely()) else {
            return;
        };
        match &mut self.watch.rise {
            Some((_, level)) if used < level.saturating_add(MIB) => *level = used.min(*level),
            rise => *rise = Some((now, used)),
        }
        self.record.peak_mem_bytes = self.record.peak_mem_bytes.max(Some(used));
        if self.record.limits().growth == Growth::Off || self.watch.paused_at_bytes.is_some() {
            return;
        }
        let reported = self.watch.reported_bytes;
        if self.must_wait(used) {
            self.watch.paused_at_bytes = Some(used);
            self.effects.push(Effect::Pause);
            self.report_use(now, Reason::PausedForMemory, used);
        } else if Growth::is_due(used, self.charge()) && used > reported + reported / 16 {
            self.report_use(now, Reason::Growing, used);
        }
    }

    /// After a resize.
    pub(super) fn reconsider_pause(&mut self, now: Timestamp) {
        match self.watch.paused_at_bytes {
            Some(used) if self.must_wait(used) => {
                self.report_use(now, Reason::PausedForMemory, used);
            }
            Some(_) => {
                self.watch.paused_at_bytes = None;
                self.effects.push(Effect::Resume);
            }
            None => {}
        }
    }

    fn charge(&self) -> u64 {
        self.record.resources().size().mem_bytes
    }

    fn must_wait(&self, used: u64) -> bool {
        let is_held_up = (self.record.applied.as_ref()).is_some_and(|it| it.obstacle.is_some());
        let growth = self.record.limits().growth;
        used >= self.charge() && (growth == Growth::NoRoom || growth == Growth::Free && is_held_up)
    }

    fn report_use(&mut self, now: Timestamp, reason: Reason, used: u64) {
        self.watch.reported_bytes = self.watch.reported_bytes.max(used);
        let [used, charge] = [used, self.charge()].map(format_bytes);
        let message = format!("it uses {used}, and is charged {charge}");
        self.report(Status {
            peak_mem_bytes: self.record.peak_mem_bytes,
            ..Status::new(TaskState::Running, now).because(reason, message)
        });
    }
}
