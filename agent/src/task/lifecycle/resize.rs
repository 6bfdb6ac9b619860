//! Bringing a running container to its desired size. Pure.

use std::time::Duration;

use gleaner_protocol::link::Applied;
use gleaner_protocol::task::{Container, Goal, Limits, Reason, Status, TaskState};
use gleaner_protocol::time::Timestamp;

use super::{Effect, Lifecycle, Phase, Signalled};
use crate::task::record::Record;

/// Between tries at a resize that had to wait.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What a try at a resize left the container with.
#[derive(Clone, Debug)]
pub(crate) struct Tried {
    applied: Applied,
    limits: Limits,
}

impl Tried {
    pub fn of(after: &Record) -> Option<Box<Self>> {
        Some(Box::new(Self {
            applied: after.applied.clone()?,
            limits: after.limits(),
        }))
    }
}

impl Lifecycle {
    /// Call it before `container` becomes the desired one.
    pub(super) fn begin_resize(&mut self, container: &Container) {
        let desired = &self.record.desired;
        let is_same =
            (&container.resources, container.limits) == (&desired.resources, desired.limits);
        if container.goal != Goal::Run && is_same {
            return;
        }
        // It may have been launched at that size already.
        self.record.settle_launch_size();
        self.record.limits_in_force = Some(self.record.limits());
        self.resize_at = None;
    }

    pub(super) fn is_running_freely(&self) -> bool {
        matches!(self.phase, Phase::Live(Signalled::Not))
            && self.record.started_at.is_some()
            && self.record.stopping.is_none()
    }

    pub(super) fn next_resize(&self) -> Option<Timestamp> {
        (self.record.is_resizing() && self.is_running_freely())
            .then(|| self.resize_at.unwrap_or(Timestamp::from_nanos(0)))
    }

    pub(super) fn resize_if_due(&mut self, now: Timestamp) {
        if self.next_resize().is_some_and(|time| time <= now) {
            self.resize_at = Some(now + RETRY_PAUSE);
            self.effects.push(Effect::Resize);
        }
    }

    pub(super) fn note_tried(&mut self, now: Timestamp, tried: Tried) {
        let Tried { applied, limits } = tried;
        let stage = |it: &Applied| (it.generation, it.obstacle.as_ref().map(|it| it.generation));
        // The readings in an obstacle differ at each try, and are no news.
        let is_news = self.record.applied.as_ref().is_none_or(|earlier| {
            stage(earlier) != stage(&applied) || earlier.resources != applied.resources
        });
        let is_done = applied.generation == self.record.desired.generation;
        if !self.is_live() || !self.record.is_resizing() || !(is_news || is_done) {
            return;
        }
        let size = applied.resources.size();
        let (reason, message) = match &applied.obstacle {
            Some(obstacle) => (
                Reason::ResizeDeferred,
                format!(
                    "it keeps {size} for now; the resize waits for {}",
                    obstacle.waits_for
                ),
            ),
            None => (Reason::Resized, format!("resized to {size}")),
        };
        self.record.applied = Some(applied);
        self.record.limits_in_force = (!is_done).then_some(limits);
        self.store();
        if self.is_running_freely() {
            self.report(Status {
                healthy: self.record.healthy,
                ..Status::new(TaskState::Running, now).because(reason, message)
            });
            self.reconsider_pause(now);
        }
    }
}
