use gleaner_protocol::executor::{self, Group, Part};
use gleaner_protocol::link::Update;
use gleaner_protocol::size::MIB;
use gleaner_protocol::task::{Goal, MemoryLimit};

use super::*;
use crate::task::examples::{container, record};
use crate::task::resize::Setback;

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    family: Family,
    now: Timestamp,
    /// What the kernel answers.
    kernel: Result<(), Setback>,
    limit_mib: u64,
    told: Vec<Notice>,
    stopped: Option<StopCause>,
}

fn executor() -> Record {
    let mut desired = container();
    desired.task.part = Part::Executor(Box::new(executor::Executor {
        built_in: false,
        revocable: false,
        info: OsText::default(),
        framework: OsText::default(),
    }));
    record(desired)
}

/// Of 64 MiB, like the executor.
fn task(name: &str, place_in_pair: Option<u32>) -> Container {
    let mut desired = container();
    (desired.id, desired.task.task_id) = (name.parse().unwrap(), name.parse().unwrap());
    desired.task.part = Part::Member(Box::new(executor::Member {
        parent: container().id,
        executor_id: container().task.task_id,
        built_in: false,
        revocable: false,
        info: name.into(),
        executor_volumes: Resources::default(),
        executor_disk_bytes: 0,
        group: place_in_pair.map(|index| Group {
            first: "a".parse().unwrap(),
            index,
            size: 2,
        }),
    }));
    desired
}

fn stopped(task: Container) -> Container {
    let goal = Goal::Stop {
        grace: task.task.grace,
    };
    Container {
        generation: 2,
        goal,
        ..task
    }
}

impl Bench {
    fn running() -> Self {
        let now = Timestamp::from_millis(1000);
        let mut family = Family::new(now, Some(executor()));
        family.note_executor(
            now,
            Record {
                started_at: Some(now),
                ..executor()
            },
        );
        Self {
            family,
            now,
            kernel: Ok(()),
            limit_mib: 64,
            told: Vec::new(),
            stopped: None,
        }
    }

    fn subscribed() -> Self {
        let mut bench = Self::running();
        bench.subscribe();
        bench
    }

    fn subscribe(&mut self) {
        self.family
            .subscribe(self.now, &BTreeSet::new(), Vec::new());
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.family.advance(self.now);
        while let Some(fit) = self.family.next_fit(self.now) {
            self.limit_mib = match self.kernel {
                Ok(()) => {
                    fit.whole
                        .after_resize(&Ok(()))
                        .holding()
                        .mem_limit_bytes
                        .unwrap()
                        / MIB
                }
                Err(_) => self.limit_mib,
            };
            let _ = self.family.fitted(self.now, fit, self.kernel.clone());
        }
        self.family.advance(self.now);
        let effects = self.family.take_effects();
        self.told.extend(effects.tell);
        self.stopped = self.stopped.take().or(effects.stop_executor);
        assert!(
            self.family
                .next_deadline()
                .is_none_or(|time| time > self.now),
            "it would spin"
        );
    }

    fn join(&mut self, task: Container) {
        self.family.join(self.now, record(task), false);
        self.wait(Duration::ZERO);
    }

    fn report(&mut self, task: &str, state: TaskState, number: u128) -> Result<(), Backlogged> {
        let status = Status::new(state, self.now);
        let report = Report {
            task_id: task.into(),
            uuid: number.to_be_bytes(),
            status,
        };
        let taken = self.family.report(self.now, report);
        self.wait(Duration::ZERO);
        taken
    }

    fn updates(&mut self, task: &str) -> &[Update] {
        &self
            .family
            .member(&task.parse().unwrap())
            .unwrap()
            .record
            .unacknowledged
    }

    fn last(&mut self, task: &str) -> (TaskState, Option<Reason>) {
        let status = &self.updates(task).last().unwrap().status;
        (status.state, status.reason)
    }
}

#[test]
fn an_executor_that_stays_without_a_subscription_is_stopped() {
    for has_subscribed in [false, true] {
        let mut bench = Bench::running();
        if has_subscribed {
            bench.subscribe();
            bench.wait(SUBSCRIPTION_TIMEOUT * 2);
            bench.family.unsubscribe(bench.now);
        }
        bench.wait(SUBSCRIPTION_TIMEOUT - SECOND);
        assert_eq!(bench.stopped, None);
        bench.wait(SECOND);
        assert_eq!(
            bench.stopped,
            Some(StopCause::Unsubscribed { has_subscribed })
        );
    }
}

#[test]
fn a_group_is_sent_in_order_once_all_of_it_has_come_and_has_room() {
    let mut bench = Bench::subscribed();
    bench.join(task("b", Some(1)));
    assert_eq!((bench.told.len(), bench.limit_mib), (0, 64));
    bench.join(task("a", Some(0)));
    assert_eq!(
        bench.told,
        [Notice::LaunchGroup(vec!["a".into(), "b".into()])]
    );
    assert_eq!(bench.limit_mib, 192);
}

#[test]
fn a_kill_before_delivery_ends_the_group_and_its_unused_executor() {
    let mut bench = Bench::running();
    bench.join(task("a", Some(0)));
    bench.join(task("b", Some(1)));
    bench.family.desire(bench.now, stopped(task("b", Some(1))));
    bench.subscribe();
    for name in ["a", "b"] {
        assert_eq!(
            bench.last(name),
            (TaskState::Killed, Some(Reason::KilledDuringLaunch))
        );
    }
    assert_eq!(
        (bench.told, bench.stopped),
        (Vec::new(), Some(StopCause::Requested))
    );
}

#[test]
fn a_kill_that_finds_the_executor_away_is_sent_when_it_returns() {
    let mut bench = Bench::subscribed();
    bench.join(task("a", None));
    bench.report("a", TaskState::Running, 1).unwrap();
    bench.family.unsubscribe(bench.now);
    bench.family.desire(bench.now, stopped(task("a", None)));
    bench.told.clear();
    bench.wait(SECOND);
    bench.subscribe();
    assert_eq!(bench.told, [Notice::Kill("a".parse().unwrap(), None)]);
}

#[test]
fn a_task_with_no_room_is_dropped_and_never_sent() {
    let mut bench = Bench::subscribed();
    bench.kernel = Err(Setback::Whole("room".into()));
    bench.join(task("a", None));
    assert_eq!(bench.last("a"), (TaskState::Dropped, Some(Reason::NoRoom)));
    assert_eq!(bench.told, []);
}

#[test]
fn memory_that_an_ended_task_leaves_in_use_delays_only_the_shrink() {
    let mut bench = Bench::subscribed();
    bench.join(task("a", None));
    bench.kernel = Err(Setback::Memory("less use".into()));
    bench.report("a", TaskState::Finished, 1).unwrap();
    assert_eq!(
        (bench.last("a").0, bench.limit_mib),
        (TaskState::Finished, 128)
    );
    bench.kernel = Ok(());
    bench.wait(SECOND);
    assert_eq!(bench.limit_mib, 64);
}

#[test]
fn updates_that_wait_for_the_master_are_bounded_but_the_last_is_taken() {
    let mut bench = Bench::subscribed();
    bench.join(task("a", None));
    for number in 0..1000 {
        bench.report("a", TaskState::Running, number).unwrap();
    }
    assert_eq!(
        bench.report("a", TaskState::Running, 999),
        Ok(()),
        "a repeat"
    );
    assert_eq!(bench.report("a", TaskState::Running, 1000), Err(Backlogged));
    bench.report("a", TaskState::Failed, 1001).unwrap();
    assert_eq!(bench.updates("a").len(), 1001);
}

#[test]
fn a_task_that_outlasts_its_time_is_killed_and_fails() {
    let (mut bench, mut timed) = (Bench::subscribed(), task("a", None));
    timed.task.timeout = Some(SECOND);
    bench.join(timed);
    bench.report("a", TaskState::Running, 1).unwrap();
    bench.wait(SECOND);
    assert!(matches!(bench.told.last(), Some(Notice::Kill(..))));
    bench.report("a", TaskState::Killed, 2).unwrap();
    assert_eq!(bench.last("a"), (TaskState::Failed, Some(Reason::TimedOut)));
}

#[test]
fn a_task_whose_executor_is_forgotten_ends_at_once() {
    for (recovered, state) in [(false, TaskState::Dropped), (true, TaskState::Failed)] {
        let mut bench = Bench {
            family: Family::new(Timestamp::default(), None),
            ..Bench::running()
        };
        bench
            .family
            .join(bench.now, record(task("a", None)), recovered);
        bench.wait(SECOND);
        assert_eq!(bench.last("a"), (state, Some(Reason::ExecutorTerminated)));
        bench.family.acknowledge(&"a".parse().unwrap(), 1);
        assert!(bench.family.is_over());
    }
}

#[test]
fn limits_add_up_and_an_idle_executor_with_no_memory_still_has_some() {
    let (mut executor, mut limited) = (executor(), record(task("a", None)));
    limited.desired.limits.millicpus = Some(2000);
    limited.desired.limits.memory = MemoryLimit::Bytes(100 * MIB);
    limited.settle_launch_size();
    let limits = whole(&executor, [&limited].into_iter(), |_| false).limits();
    assert_eq!(
        (limits.millicpus, limits.memory),
        (Some(2500), MemoryLimit::Bytes(164 * MIB))
    );

    executor.desired.resources = Resources::default();
    let idle = whole(&executor, [].into_iter(), |_| false).holding();
    assert_eq!(idle.mem_limit_bytes, Some(256 * MIB));
}
