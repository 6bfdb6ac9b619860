//! Keeping an executor's cgroups at the size of its tasks. They grow before a task is delivered.

use std::time::Duration;

use gleaner_protocol::task::{Reason, Status, TaskState};
use gleaner_protocol::time::Timestamp;

use super::{Family, Member, Notice};
use crate::task::executor::sum::whole;
use crate::task::record::Record;
use crate::task::resize::Setback;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One change to the cgroups. Its outcome must be given to [`Family::fitted`] before anything else.
#[derive(Debug)]
pub(in crate::task::executor) struct Fit {
    pub whole: Record,
    purpose: Purpose,
}

#[derive(Debug)]
enum Purpose {
    /// With the members' places, as in the others.
    Admit(Vec<usize>),
    Resize(usize),
    ResizeExecutor,
    Trim,
}

/// For an executor that subscribes again, and may have missed it.
pub(super) fn news_of(record: &Record) -> Option<Notice> {
    let applied = record
        .applied
        .as_ref()
        .filter(|it| it.generation > 1 && record.stopping.is_none())?;
    let task = record
        .desired
        .runner()
        .map(|_| record.desired.task.task_id.clone());
    Some(Notice::Resized(task, applied.resources.clone()))
}

impl Family {
    fn running_executor(&self) -> Option<&Record> {
        self.live_executor()
            .filter(|it| it.started_at.is_some() && it.stopping.is_none())
    }

    /// Whether the executor's first task or group has come, so that it can start at their size.
    pub fn is_ready_to_launch(&self) -> bool {
        self.next_batch(|_| true).is_some() || self.members.iter().any(|it| !it.is_live())
    }

    /// The executor as it is to be launched.
    pub fn launch(&mut self, executor: &Record) -> Record {
        for at in self.next_batch(Member::lacks_room).unwrap_or_default() {
            self.admit(at);
        }
        whole(executor, self.records(), |_| false)
    }

    fn admit(&mut self, at: usize) {
        self.members[at].record.settle_launch_size();
        self.members[at].changed = true;
    }

    pub(super) fn next_fit_at(&self) -> Option<Timestamp> {
        self.running_executor()?;
        let resizes = self.members.iter().filter_map(Member::next_resize);
        resizes.chain(self.trim_at).min()
    }

    pub fn next_fit(&self, now: Timestamp) -> Option<Fit> {
        let executor = self.running_executor()?;
        let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        let (moving, purpose) = if let Some(batch) = self.next_batch(Member::lacks_room) {
            (batch.clone(), Purpose::Admit(batch))
        } else if let Some(at) = self.members.iter().position(|it| is_due(it.next_resize())) {
            (vec![at], Purpose::Resize(at))
        } else {
            is_due(self.trim_at).then_some((Vec::new(), Purpose::Trim))?
        };
        let moves = |record: &Record| {
            moving
                .iter()
                .any(|at| self.members[*at].record.desired.id == record.desired.id)
        };
        Some(Fit {
            whole: whole(executor, self.records(), moves),
            purpose,
        })
    }

    /// For an executor whose own desired size has changed.
    pub fn own_fit(&mut self, executor: Record) -> Fit {
        let whole = whole(&executor, self.records(), |it| {
            it.desired.id == executor.desired.id
        });
        self.executor = Some(executor);
        Fit {
            whole,
            purpose: Purpose::ResizeExecutor,
        }
    }

    /// Returns the outcome for whichever part asked for the change.
    pub fn fitted(
        &mut self,
        now: Timestamp,
        fit: Fit,
        tried: Result<(), Setback>,
    ) -> Result<(), Setback> {
        let Fit { whole, purpose } = fit;
        self.trim_at = tried.is_err().then(|| now + RETRY_PAUSE);
        let limit = |it: &Record| it.holding().mem_limit_bytes.unwrap_or(u64::MAX);
        // The limit is still as high as for tasks that have ended, which does not hold up a growth.
        let tried = match tried {
            Err(Setback::Memory(_)) if limit(&whole.after_resize(&Ok(()))) >= limit(&whole) => {
                Ok(())
            }
            other => other,
        };
        match (purpose, &tried) {
            (Purpose::Admit(batch), Err(Setback::Whole(what))) => {
                let why = format!("its executor could not grow for it, for want of {what}");
                for at in batch {
                    self.members[at]
                        .report(Status::new(TaskState::Dropped, now).because(Reason::NoRoom, &why));
                }
            }
            (Purpose::Admit(batch), _) => batch.into_iter().for_each(|at| self.admit(at)),
            (Purpose::Resize(at), _) => {
                let member = &mut self.members[at];
                member.resize_at = Some(now + RETRY_PAUSE);
                member.note_resize(now, &tried);
                if let Some(news) = news_of(&member.record).filter(|_| tried.is_ok()) {
                    self.tell(news);
                }
            }
            (Purpose::ResizeExecutor, _) => {
                self.executor = self.executor.as_ref().map(|it| it.after_resize(&tried));
                if let Some(news) = self
                    .executor
                    .as_ref()
                    .and_then(news_of)
                    .filter(|_| tried.is_ok())
                {
                    self.tell(news);
                }
            }
            (Purpose::Trim, _) => {}
        }
        tried
    }
}
