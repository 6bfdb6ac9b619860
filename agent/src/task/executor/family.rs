//! A custom executor and its tasks. Pure: events and the time in, effects out.
//!
//! The executor's process has a lifecycle like any command's. This follows it, and decides what
//! the executor is told, how large its cgroups are, and what becomes of its tasks.

mod sizing;

use std::collections::BTreeSet;
use std::time::Duration;

use gleaner_protocol::ids::{ContainerId, TaskId};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::format_bytes;
use gleaner_protocol::task::{Container, Exit, Reason, Status, TaskState};
use gleaner_protocol::text::OsText;
use gleaner_protocol::time::Timestamp;

pub(super) use self::sizing::Fit;
use super::member::{Backlogged, Member, Report};
use super::sum::whole;
use crate::task::record::{Record, StopCause};

/// How long a running executor may be without a subscription. Some wait 15 s between tries.
pub(crate) const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(60);

/// What an executor is told, free of any wire format.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Notice {
    /// With an encoded `TaskInfo`.
    Launch(OsText),
    LaunchGroup(Vec<OsText>),
    Kill(TaskId, Option<Duration>),
    Acknowledged(String, [u8; 16]),
    /// With no task, of the executor itself.
    Resized(Option<TaskId>, Resources),
    Shutdown,
}

/// To be carried out in the order of the fields.
#[derive(Debug, Default)]
pub(super) struct Effects {
    pub store: Vec<Record>,
    pub tell: Vec<Notice>,
    pub stop_executor: Option<StopCause>,
    pub forget: Vec<ContainerId>,
}

#[derive(Debug, Default)]
pub(super) struct Family {
    /// As last stored. `None` if it had ended, and was forgotten, before a task came.
    executor: Option<Record>,
    /// In the order of their coming.
    members: Vec<Member>,
    is_subscribed: bool,
    /// In this run of the agent or, for all that it knows, in an earlier one.
    has_subscribed: bool,
    subscribe_by: Option<Timestamp>,
    /// It has been sent a task, or has been told to stop for want of one.
    is_employed: bool,
    /// A resize may have been applied while it could not be told.
    has_missed_sizes: bool,
    /// When its cgroups are next cut down to what the live tasks hold.
    trim_at: Option<Timestamp>,
    effects: Effects,
}

impl Family {
    pub fn new(now: Timestamp, executor: Option<Record>) -> Self {
        let has_run = executor.as_ref().is_some_and(|it| it.started_at.is_some());
        Self {
            executor,
            has_subscribed: has_run,
            is_employed: has_run,
            has_missed_sizes: has_run,
            subscribe_by: has_run.then(|| now + SUBSCRIPTION_TIMEOUT),
            trim_at: has_run.then_some(now),
            ..Self::default()
        }
    }

    fn live_executor(&self) -> Option<&Record> {
        self.executor.as_ref().filter(|it| !it.ended)
    }

    /// It may be given tasks.
    fn is_open(&self) -> bool {
        self.live_executor().is_some_and(|it| it.stopping.is_none())
    }

    pub fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    pub fn has_ended(&self) -> bool {
        self.live_executor().is_none()
    }

    pub fn is_over(&self) -> bool {
        self.has_ended() && self.members.is_empty()
    }

    pub fn note_executor(&mut self, now: Timestamp, record: Record) {
        let earlier = self.executor.as_ref();
        if record.started_at.is_some()
            && earlier.is_some_and(|it| it.started_at.is_none())
            && !self.is_subscribed
        {
            self.subscribe_by = Some(now + SUBSCRIPTION_TIMEOUT);
        }
        if record.stopping.is_some() && self.is_open() {
            self.tell(Notice::Shutdown);
        }
        self.executor = Some(record);
    }

    pub fn join(&mut self, now: Timestamp, record: Record, recovered: bool) {
        let mut member = Member::new(now, record);
        let never_ran = self
            .executor
            .as_ref()
            .is_some_and(|it| it.started_at.is_none());
        if !recovered && !self.is_open() && !never_ran {
            let why = "its executor had ended, or was shutting down";
            member.report(
                Status::new(TaskState::Dropped, now).because(Reason::ExecutorTerminated, why),
            );
        }
        self.members.push(member);
    }

    fn member(&mut self, id: &ContainerId) -> Option<&mut Member> {
        self.members
            .iter_mut()
            .find(|it| it.record.desired.id == *id)
    }

    pub fn desire(&mut self, now: Timestamp, container: Container) {
        if let Some(member) = self.member(&container.id) {
            member.desire(now, container);
        }
    }

    /// Not stored: after a crash the update is merely sent once more.
    pub fn acknowledge(&mut self, id: &ContainerId, sequence: u64) {
        let Some(Member { record, .. }) = self.member(id) else {
            return;
        };
        record.unacknowledged.retain(|it| it.sequence > sequence);
        if record.ended && record.unacknowledged.is_empty() {
            self.members.retain(|it| it.record.desired.id != *id);
            self.effects.forget.push(id.clone());
        }
    }

    /// `tasks` are those that the executor was sent, and has had no update acknowledged for.
    pub fn subscribe(&mut self, now: Timestamp, tasks: &BTreeSet<String>, reports: Vec<Report>) {
        (self.is_subscribed, self.has_subscribed, self.subscribe_by) = (true, true, None);
        for report in reports {
            // It stays unacknowledged, as when it was first refused.
            let _ = self.report(now, report);
        }
        for member in self.members.iter_mut().filter(|it| it.is_delivered()) {
            // Sending it again could start it twice.
            if !member.was_reported() && !tasks.contains(member.task_id()) {
                let why = "it never reached its executor, whose connection had ended";
                member.report(
                    Status::new(TaskState::Dropped, now).because(Reason::AgentRestarted, why),
                );
            }
            member.kill_is_due = member.record.stopping.is_some();
        }
        let delivered = self.members.iter().filter(|it| it.is_delivered());
        let all = self.executor.iter().chain(delivered.map(|it| &it.record));
        let sizes: Vec<_> = all.filter_map(sizing::news_of).collect();
        if std::mem::take(&mut self.has_missed_sizes) {
            self.effects.tell.extend(sizes);
        }
        if !self.is_open() {
            self.tell(Notice::Shutdown);
        }
    }

    pub fn unsubscribe(&mut self, now: Timestamp) {
        (self.is_subscribed, self.subscribe_by) = (false, Some(now + SUBSCRIPTION_TIMEOUT));
    }

    /// An update for a task that has ended, or is not this executor's, is acknowledged and dropped.
    pub fn report(&mut self, now: Timestamp, report: Report) -> Result<(), Backlogged> {
        let acknowledgement = Notice::Acknowledged(report.task_id.clone(), report.uuid);
        let mut members = self.members.iter_mut();
        if let Some(member) = members.find(|it| it.is_delivered() && it.task_id() == report.task_id)
        {
            member.take(now, report)?;
        }
        self.tell(acknowledgement);
        Ok(())
    }

    fn tell(&mut self, notice: Notice) {
        if self.is_subscribed {
            self.effects.tell.push(notice);
        } else if matches!(notice, Notice::Resized(..)) {
            self.has_missed_sizes = true;
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let limits = self.members.iter().filter_map(Member::time_limit);
        let subscription = self.subscribe_by.filter(|_| self.is_open());
        limits.chain(subscription).chain(self.next_fit_at()).min()
    }

    /// Draws the consequences of what has happened. It may make a fit due.
    pub fn advance(&mut self, now: Timestamp) {
        self.members.iter_mut().for_each(|it| it.check_time(now));
        self.cancel_stopped(now);
        if self.has_ended() {
            let end = self.end_for_tasks(now);
            for member in self.members.iter_mut().filter(|it| it.is_live()) {
                member.follow_executor(now, &end);
            }
        } else if self.is_subscribed {
            self.deliver();
            self.send_kills();
        } else if self.subscribe_by.take_if(|time| *time <= now).is_some() {
            let has_subscribed = self.has_subscribed;
            self.effects.stop_executor = Some(StopCause::Unsubscribed { has_subscribed });
        }
        // An executor that never gets a task may never exit by itself.
        let all_ended = !self.members.is_empty() && self.members.iter().all(|it| !it.is_live());
        if all_ended && !self.is_employed && self.is_open() {
            self.is_employed = true;
            self.effects.stop_executor = Some(StopCause::Requested);
        }
        for member in &mut self.members {
            if std::mem::take(&mut member.frees_room) {
                self.trim_at = Some(now);
            }
        }
    }

    pub fn take_effects(&mut self) -> Effects {
        for member in self.members.iter_mut().filter(|it| it.changed) {
            member.changed = false;
            self.effects.store.push(member.record.clone());
        }
        std::mem::take(&mut self.effects)
    }

    /// A task that is stopped before its delivery takes its group with it.
    fn cancel_stopped(&mut self, now: Timestamp) {
        let stopped = self
            .members
            .iter()
            .filter(|it| it.is_undelivered() && it.record.stopping.is_some());
        let doomed: BTreeSet<_> = stopped.map(|it| batch_of(it).clone()).collect();
        for member in self.members.iter_mut().filter(|it| it.is_undelivered()) {
            if doomed.contains(batch_of(member)) {
                member.cancel(now);
            }
        }
    }

    /// The first undelivered task that is `wanted` with the rest of its group, once all have come.
    fn next_batch(&self, wanted: impl Fn(&Member) -> bool) -> Option<Vec<usize>> {
        let waiting = self.members.iter().enumerate();
        let waiting = waiting.filter(|(_, it)| it.is_undelivered() && wanted(it));
        waiting.clone().find_map(|(at, first)| {
            let Some(group) = first.record.desired.group() else {
                return Some(vec![at]);
            };
            // Only one member looks for the others.
            let others = (group.index == 0).then(|| waiting.clone())?;
            let mut batch: Vec<_> = others
                .filter(|(_, it)| *batch_of(it) == group.first)
                .collect();
            batch.sort_by_key(|(_, it)| it.record.desired.group().map(|it| it.index));
            (u32::try_from(batch.len()) == Ok(group.size))
                .then(|| batch.iter().map(|(at, _)| *at).collect())
        })
    }

    fn deliver(&mut self) {
        while self.is_open()
            && let Some(batch) = self.next_batch(|it| !it.lacks_room())
        {
            self.is_employed = true;
            let is_group = batch
                .iter()
                .any(|at| self.members[*at].record.desired.group().is_some());
            let infos = batch.iter().map(|at| self.members[*at].deliver());
            if is_group {
                self.effects.tell.push(Notice::LaunchGroup(infos.collect()));
            } else {
                self.effects.tell.extend(infos.map(Notice::Launch));
            }
        }
    }

    fn send_kills(&mut self) {
        for member in self
            .members
            .iter_mut()
            .filter(|it| it.is_delivered() && it.kill_is_due)
        {
            member.kill_is_due = false;
            let task_id = member.record.desired.task.task_id.clone();
            self.effects
                .tell
                .push(Notice::Kill(task_id, member.other_grace()));
        }
    }

    /// What the executor's end means for a task that was still live.
    fn end_for_tasks(&self, now: Timestamp) -> Status {
        let failed = |why: String| {
            Status::new(TaskState::Failed, now).because(Reason::ExecutorTerminated, why)
        };
        let executor = self.executor.as_ref();
        let Some((executor, end)) =
            executor.and_then(|it| Some((it, &it.unacknowledged.last()?.status)))
        else {
            return failed("its executor has ended".to_owned());
        };
        match (end.reason, end.exit) {
            (Some(Reason::MemoryLimit), _) => {
                let executor = Record {
                    ended: false,
                    ..executor.clone()
                };
                let limit = whole(&executor, self.records(), |_| false)
                    .holding()
                    .mem_limit_bytes;
                let why = format!(
                    "its executor ran out of memory at {}, the limit for itself and all its tasks",
                    format_bytes(limit.unwrap_or_default())
                );
                Status::new(end.state, now).because(Reason::MemoryLimit, why)
            }
            (Some(Reason::KilledDuringLaunch) | None, _) if end.state == TaskState::Killed => {
                failed("its executor was shut down".to_owned())
            }
            (Some(reason), _) => Status::new(end.state, now)
                .because(reason, format!("its executor: {}", end.message)),
            (None, Some(Exit::Code(0))) => {
                failed("its executor exited with code 0, and gave no last update".to_owned())
            }
            (None, _) => failed(format!("its executor ended: {}", end.message)),
        }
    }

    fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.members.iter().map(|it| &it.record)
    }
}

/// Names the tasks that are delivered together.
fn batch_of(member: &Member) -> &ContainerId {
    let desired = &member.record.desired;
    desired.group().map_or(&desired.id, |group| &group.first)
}

#[cfg(test)]
mod tests;
