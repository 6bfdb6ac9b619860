use super::*;
use crate::scheduler::{ExecutorLaunch, ExecutorRef, Team};

fn part(id: &str) -> Launch {
    match launch_of(id, &regular("cpus:0.1;mem:32")) {
        Operation::Launch(launch) => *launch,
        _ => unreachable!(),
    }
}

impl World {
    /// Under the executor `e`. More than one task make a group.
    fn launch_team(&mut self, framework: &FrameworkId, built_in: bool, tasks: &[&str]) {
        let team = Team {
            executor: ExecutorLaunch {
                launch: part("e"),
                built_in,
                framework: None,
                info: "".into(),
            },
            tasks: tasks.iter().map(|id| (part(id), "info".into())).collect(),
            is_group: tasks.len() > 1,
            mounts: std::collections::BTreeMap::new(),
        };
        let offers = self.offers(framework);
        let accept = Call::Accept {
            offers: offers.iter().map(|offer| offer.id.to_string()).collect(),
            operations: vec![Operation::LaunchTeam(Box::new(team))],
            refuse: Duration::ZERO,
        };
        self.call(framework, accept);
        self.wait(SECOND);
    }

    fn ended_executors(&self) -> usize {
        let events = self.events.iter();
        events
            .filter(|(_, event)| matches!(event, Event::ExecutorEnded { .. }))
            .count()
    }
}

fn the_executor() -> ExecutorRef {
    ExecutorRef {
        agent: "a".into(),
        executor: "e".into(),
    }
}

#[test]
fn after_a_restart_an_executor_is_desired_ahead_of_its_tasks_and_charged_once() {
    let (mut world, id) = subscribed();
    for number in 0..12 {
        world.launch_team(&id, false, &[&number.to_string()]);
    }
    world.placed.clear();
    world.restart();
    world.join("a", "");
    assert!(world.placed[0].container.as_executor().is_some());
    world.subscribe(Some(&id), &ann(), 2).unwrap();
    world.launch_team(&id, false, &["last"]);
    assert_eq!(
        (world.placed.len(), world.allocated("a")),
        (14, size("cpus:1.4;mem:448"))
    );
}

#[test]
fn a_master_with_no_record_takes_up_an_executor_and_a_task_of_the_same_id() {
    let (mut world, id) = subscribed();
    world.launch_team(&id, false, &["e"]);
    world.placed.reverse();
    world.disk.clear();
    world.restart();
    world.join("a", "");
    assert!(world.placed.iter().all(|it| it.container.goal == Goal::Run));
    assert!(world.state.cluster.executor(&id, &the_executor()).is_some());
    assert_eq!(world.allocated("a"), size("cpus:0.2;mem:64"));
}

#[test]
fn an_agent_that_is_too_old_is_sent_no_executor() {
    let (mut world, id) = subscribed();
    let mut hello = world.hello("a", "");
    hello.info.features.clear();
    world.admit(hello).unwrap();
    world.launch_team(&id, false, &["t"]);
    assert!(
        world.updates()[0]
            .status
            .message
            .contains("too old for executors")
    );
    assert!(world.placed.is_empty());
}

#[test]
fn an_executor_that_is_shutting_down_gets_no_task_until_it_has_ended() {
    let (mut world, id) = subscribed();
    world.launch_team(&id, false, &["t"]);
    world.call(&id, Call::Shutdown(the_executor()));
    world.launch_team(&id, false, &["u"]);
    assert_eq!(
        world.states(),
        [(TaskState::Dropped, Some(Reason::ExecutorTerminated))]
    );
    world.exit(0, TaskState::Killed, 0);
    assert_eq!(world.ended_executors(), 1);
    world.launch_team(&id, false, &["u"]);
    assert_eq!((world.placed.len(), world.states()), (3, Vec::new()));
}

#[test]
fn a_group_is_stopped_when_its_agent_comes_back_without_one_of_it() {
    let (mut world, id) = subscribed();
    world.launch_team(&id, true, &["lost", "other"]);
    world.start(0);
    world.placed.remove(0);
    world.join("a", "");
    assert_ne!(world.placed[0].container.goal, Goal::Run);
    assert_eq!(world.ended_executors(), 0);
    world.exit(0, TaskState::Killed, 0);
    assert_eq!(
        (world.ended_executors(), world.allocated("a")),
        (1, Size::default())
    );
}

#[test]
fn an_agent_that_is_marked_gone_frees_its_executors_once() {
    for built_in in [false, true] {
        let (mut world, id) = subscribed();
        world.launch_team(&id, built_in, &["t", "u"]);
        world
            .state
            .cluster
            .mark_gone(world.now, &"a".parse().unwrap());
        world.step();
        assert_eq!(
            (world.ended_executors(), world.allocated("a")),
            (1, Size::default())
        );
        assert_eq!(
            world.states(),
            [(TaskState::Gone, Some(Reason::AgentMarkedGone)); 2]
        );
    }
}

#[test]
fn updates_that_nobody_acknowledges_are_bounded_and_the_last_arrives() {
    let (mut world, id) = subscribed();
    world.launch_team(&id, false, &["t"]);
    for state in [TaskState::Running; 9]
        .into_iter()
        .chain([TaskState::Finished])
    {
        let from_executor = Some("x".repeat(600_000).into());
        world.report(
            1,
            Status {
                from_executor,
                ..Status::new(state, world.now.wall)
            },
        );
    }
    let mut heard = Vec::new();
    while let Some(update) = world.updates().pop() {
        heard.push((update.status.state, update.status.payload_bytes()));
        let (task, uuid) = (update.task, update.uuid.unwrap());
        world.call(&id, Call::Acknowledge { task, uuid });
    }
    assert_eq!(heard.len(), 3);
    assert_eq!(heard[2], (TaskState::Finished, 600_000));
}
