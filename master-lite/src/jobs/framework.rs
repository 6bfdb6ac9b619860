//! The job queue as a scheduler: what it does with offers and updates.

use std::ops::Bound;
use std::time::Duration;

use gleaner_protocol::ids::{FrameworkId, TaskId};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::Size;
use gleaner_protocol::task::{Reason, TaskState};
use gleaner_protocol::text::OsText;

use super::endings::{fail_if_no_host_is_left, finish_attempt};
use super::{Attempt, Item, Job, Outcome, Phase, Queue, Turn, lasting, placement, sizing};
use crate::allocator::Offer;
use crate::auth::Principal;
use crate::clock::{LONGEST_WAIT, Now};
use crate::cluster::{Cluster, Host};
use crate::scheduler::{
    Call, Capabilities, Event, FrameworkInfo, Launch, Operation, StreamId, Subscribe, TaskRef,
    Update,
};

/// The stream that stands for the queue. Real ones are random.
pub const STREAM: StreamId = StreamId(0);

/// The queue revives whenever its needs change, so this only bounds the cost of a missed one.
const REFUSAL: Duration = Duration::from_secs(60);

/// For each item. Older attempts' output is discarded.
const ATTEMPTS_KEPT: usize = 5;

/// For a job that `run` follows, which may be that far behind.
const ATTEMPTS_KEPT_FOLLOWED: usize = 100;

/// Pauses for which a program or directory that a host has had may be missing, as in a rebuild.
const DOUBTS: u32 = 10;

pub fn subscribe(now: Now, cluster: &mut Cluster) -> FrameworkId {
    let id = FrameworkId::from_number(1);
    let info = FrameworkInfo {
        name: "gleaner".to_owned(),
        roles: ["*".to_owned()].into(),
        capabilities: Capabilities {
            revocable: true,
            partition_aware: true,
            ..Capabilities::default()
        },
        failover_timeout: LONGEST_WAIT,
        ..FrameworkInfo::default()
    };
    let request = Subscribe {
        id: Some(id.clone()),
        info,
        suppressed: [].into(),
        owner: Principal::Master,
        stream: STREAM,
    };
    cluster.subscribe(now, request, true);
    id
}

/// A task's id is `JOB.ITEM.LAUNCH`.
pub fn item_of(task: &str) -> Option<(&str, usize)> {
    let mut parts = task.split('.');
    Some((
        parts.next()?,
        parts.next()?.parse::<usize>().ok()?.checked_sub(1)?,
    ))
}

/// The job's next task for this host, if `offered` holds it. `lent` is what the same offer has
/// given to revocable tasks so far.
fn next_launch(job: &Job, host: Host, offered: &Resources, lent: Size) -> Option<(usize, Launch)> {
    let (index, item) = placement::next_item(job, host)?;
    let (size, limits) = sizing::start(job, item, host, offered.size());
    let resources = if job.spec.revocable {
        Resources::revocable_of(size)
    } else {
        Resources::regular_of(size)
    };
    if !offered.contains(&resources) || lasting::shortfall(&job.spec, size, host, lent).is_some() {
        return None;
    }
    let launch = Launch {
        task_id: TaskId::new(&format!(
            "{}.{}.{}",
            job.id,
            index + 1,
            item.launches.wrapping_add(1)
        ))
        .ok()?,
        agent: host.id.to_string(),
        name: job.spec.name.clone(),
        resources,
        limits,
        command: job.spec.command(&job.id, index, item.next_attempt_number()),
        user: job.spec.user.clone(),
        owner: job.spec.owner.clone(),
        timeout: job.spec.timeout,
        grace: job.spec.grace,
        priority: job.spec.priority,
        keep_output: true,
        follower_expected: job.attached && job.spec.batch.is_none(),
        as_sent: OsText::default(),
    };
    Some((index, launch))
}

impl Queue {
    pub fn handle(&mut self, now: Now, cluster: &mut Cluster, event: Event) {
        match event {
            Event::Offers(offers) => {
                for (offer, ..) in offers {
                    self.answer(now, cluster, offer);
                }
            }
            Event::Update(update) => {
                self.apply(now, cluster, &update);
                self.note_size(cluster, &update);
                if let Some(uuid) = update.uuid {
                    self.call(
                        now,
                        cluster,
                        Call::Acknowledge {
                            task: update.task,
                            uuid,
                        },
                    );
                }
            }
            Event::AgentLost(_) => {
                let hopeful = self
                    .ready
                    .iter()
                    .map(|(_, _, id)| id.clone())
                    .collect::<Vec<_>>();
                for id in hopeful {
                    self.change(&id, |job| fail_if_no_host_is_left(now, job, cluster));
                }
            }
            Event::Message { .. } | Event::ExecutorEnded { .. } => {}
            // Offers are answered at once, so none is ever held to be rescinded.
            Event::Subscribed(_) | Event::Rescind(_) | Event::Operation(_) | Event::Error(_) => {}
        }
    }

    /// Starts what fits, a job at a time in turn, and declines the rest.
    fn answer(&mut self, now: Now, cluster: &mut Cluster, offer: Offer) {
        let Some(host) = cluster.host(offer.agent.as_str()) else {
            return;
        };
        let (mut left, mut refuse) = (offer.resources.clone(), REFUSAL);
        let (mut operations, mut started) = (self.grow(cluster, &offer, &mut left), Vec::new());
        let mut lent = Size::default();
        let mut after: Bound<Turn> = Bound::Unbounded;
        while left.size().millicpus > 0
            && let Some(turn) = self.ready.range((after, Bound::Unbounded)).next().cloned()
        {
            let id = turn.2.clone();
            after = Bound::Excluded(turn);
            let Some(job) = self.jobs.get(&id) else {
                continue;
            };
            if let Some(pause) = job
                .paused
                .get(host.id)
                .filter(|pause| pause.until > now.instant)
            {
                refuse = refuse.min(pause.until - now.instant);
                continue;
            }
            let Some((index, launch)) = next_launch(job, host, &left, lent) else {
                continue;
            };
            left -= &launch.resources;
            lent += launch.resources.revocable().size();
            let start = |item: &mut Item| {
                item.attempts.push(Attempt {
                    number: item.next_attempt_number(),
                    task: launch.task_id.clone(),
                    container: None,
                    agent: host.id.clone(),
                    host: host.agent.info.hostname.clone(),
                    size: launch.resources.size(),
                    started: None,
                    end: None,
                });
                (item.phase, item.launches) = (Phase::Running, item.launches.wrapping_add(1));
            };
            self.change(&id, |job| job.change(index, start));
            started.push((id, index, launch.task_id.clone()));
            operations.push(Operation::Launch(Box::new(launch)));
        }
        self.call(
            now,
            cluster,
            Call::Accept {
                offers: vec![offer.id.to_string()],
                operations,
                refuse,
            },
        );

        for (id, index, task) in started {
            let container = cluster.container_of(&self.framework, task.as_str());
            let followed = self
                .jobs
                .get(&id)
                .is_some_and(|job| job.attached && job.spec.batch.is_none());
            let kept = if followed {
                ATTEMPTS_KEPT_FOLLOWED
            } else {
                ATTEMPTS_KEPT
            };
            let note = |item: &mut Item| {
                item.attempts.last_mut()?.container = container;
                (item.attempts.len() > kept).then(|| item.attempts.remove(0))
            };
            let oldest = self
                .change(&id, |job| job.change(index, note))
                .flatten()
                .flatten();
            self.discard(now, cluster, &oldest);
        }
    }

    /// After an import, an item that the backup has waiting may be running already.
    fn recognise(
        &mut self,
        cluster: &Cluster,
        id: &str,
        index: usize,
        update: &Update,
    ) -> Option<()> {
        let launch: u32 = update.task.rsplit('.').next()?.parse().ok()?;
        let item = self.jobs.get(id)?.items().get(index)?;
        if item.phase != Phase::Waiting
            || launch <= item.launches
            || update.status.reason != Some(Reason::AgentReregistered)
        {
            return None;
        }
        let host = cluster.host(update.agent.as_deref()?)?;
        let task = cluster
            .tasks_on(host.agent)
            .find(|task| Some(&task.desired.id) == update.container.as_ref())?;
        let attempt = Attempt {
            number: item.next_attempt_number(),
            task: task.desired.task.task_id.clone(),
            container: update.container.clone(),
            agent: host.id.clone(),
            host: host.agent.info.hostname.clone(),
            size: task.allocated.size(),
            started: Some(update.status.time),
            end: None,
        };
        let resume = |item: &mut Item| {
            item.attempts.push(attempt);
            (item.phase, item.launches) = (Phase::Running, launch);
        };
        self.change(id, |job| job.change(index, resume))?
    }

    fn apply(&mut self, now: Now, cluster: &mut Cluster, update: &Update) {
        let Some((id, index)) = item_of(&update.task) else {
            return;
        };
        self.recognise(cluster, id, index, update);
        let item = self.jobs.get(id).and_then(|job| job.items().get(index));
        let Some(item) = item.filter(|item| {
            item.running()
                .is_some_and(|attempt| attempt.task.as_str() == update.task)
        }) else {
            return;
        };
        let status = &update.status;
        // An answer to our own question lacks the details, which the agent's update will bring.
        if status.state.is_terminal()
            && !(status.reason == Some(Reason::Reconciliation) && update.container.is_some())
        {
            self.wants_offers = true;
            let never_ran = self
                .change(id, |job| finish_attempt(now, job, index, status, cluster))
                .flatten();
            self.discard(now, cluster, &never_ran);
        } else if status.state == TaskState::Unreachable && item.phase == Phase::Stopping {
            let outcome = Outcome::killed(
                now.wall,
                "killed while its host was unreachable; it is stopped if the host returns",
            );
            self.change(id, |job| job.end(index, outcome));
        } else if status.state == TaskState::Unreachable
            && self
                .jobs
                .get(id)
                .is_some_and(|job| job.spec.requeue_unreachable)
        {
            self.wants_offers = true;
            self.change(id, |job| finish_attempt(now, job, index, status, cluster));
            // It is stopped if its agent returns.
            let task = TaskRef {
                task: update.task.clone(),
                agent: update.agent.clone(),
            };
            self.call(
                now,
                cluster,
                Call::Kill {
                    task,
                    grace: Some(Duration::ZERO),
                },
            );
        } else if status.state == TaskState::Running && update.uuid.is_some() {
            let start = |item: &mut Item| {
                item.attempts
                    .last_mut()
                    .map(|attempt| *attempt.started.get_or_insert(status.time))
            };
            self.change(id, |job| {
                job.change(index, start);
                let agent = job.items().get(index)?.running()?.agent.clone();
                job.doubts_left.insert(agent, DOUBTS)
            });
        }
    }
}
