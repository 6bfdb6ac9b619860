mod executors;

use gleaner_protocol::ids::FrameworkId;
use gleaner_protocol::task::{Command, Limits};

use super::*;
use crate::allocator::Offer;
use crate::scheduler::{
    self, Call, Capabilities, FrameworkInfo, Launch, Operation, Subscribe, TaskRef,
};

const FAILOVER: Duration = Duration::from_secs(3600);

impl World {
    pub(super) fn subscribe(
        &mut self,
        id: Option<&FrameworkId>,
        caller: &Caller,
        stream: u128,
    ) -> Option<FrameworkId> {
        let info = FrameworkInfo {
            name: "test".into(),
            roles: ["*".into()].into(),
            capabilities: Capabilities {
                revocable: true,
                ..Capabilities::default()
            },
            failover_timeout: FAILOVER,
            ..FrameworkInfo::default()
        };
        let request = Subscribe {
            id: id.cloned(),
            info,
            suppressed: [].into(),
            owner: caller.principal.clone(),
            stream: StreamId(stream),
        };
        let id = self
            .state
            .cluster
            .subscribe(self.now, request, caller.operator);
        self.step();
        id
    }

    pub(super) fn call(&mut self, framework: &FrameworkId, call: Call) {
        self.state.cluster.call(self.now, framework, call).unwrap();
        self.step();
    }

    pub(super) fn offers(&self, framework: &FrameworkId) -> Vec<Offer> {
        self.state
            .cluster
            .allocator()
            .offers_to(framework)
            .into_iter()
            .cloned()
            .collect()
    }

    /// Accepts all of the framework's offers, for tasks on agent `a`.
    fn launch(&mut self, framework: &FrameworkId, tasks: &[(&str, Resources)]) {
        let offers = self
            .offers(framework)
            .iter()
            .map(|offer| offer.id.to_string())
            .collect();
        let operations = tasks
            .iter()
            .map(|(id, resources)| launch_of(id, resources))
            .collect();
        self.call(
            framework,
            Call::Accept {
                offers,
                operations,
                refuse: Duration::ZERO,
            },
        );
        self.wait(SECOND);
    }

    fn updates(&mut self) -> Vec<scheduler::Update> {
        let events = std::mem::take(&mut self.events).into_iter();
        events
            .filter_map(|(_, event)| {
                if let Event::Update(update) = event {
                    Some(update)
                } else {
                    None
                }
            })
            .collect()
    }

    fn states(&mut self) -> Vec<(TaskState, Option<Reason>)> {
        self.updates()
            .iter()
            .map(|update| (update.status.state, update.status.reason))
            .collect()
    }
}

pub(super) fn launch_of(id: &str, resources: &Resources) -> Operation {
    Operation::Launch(Box::new(Launch {
        task_id: id.parse().unwrap(),
        agent: "a".into(),
        name: id.into(),
        resources: resources.clone(),
        limits: Limits::default(),
        command: Command::default(),
        user: ann().run_as("").unwrap(),
        owner: ann().principal,
        timeout: None,
        grace: SECOND,
        priority: 0,
        keep_output: false,
        follower_expected: false,
        as_sent: "".into(),
    }))
}

fn regular(text: &str) -> Resources {
    text.parse().unwrap()
}

fn revocable(text: &str) -> Resources {
    Resources::revocable_of(size(text))
}

fn subscribed() -> (World, FrameworkId) {
    let mut world = World::new();
    world.join("a", "cpus:1;mem:256");
    let id = world.subscribe(None, &ann(), 1).unwrap();
    (world, id)
}

fn with_task() -> (World, FrameworkId) {
    let (mut world, id) = subscribed();
    world.launch(&id, &[("t", regular("cpus:1"))]);
    (world, id)
}

#[test]
fn updates_come_in_order_one_at_a_time_until_acknowledged() {
    let (mut world, id) = with_task();
    let repeat = world.start(0);
    world
        .state
        .cluster
        .agent_update(world.now, &"a".parse().unwrap(), repeat);
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(
        world.allocated("a"),
        Size::default(),
        "freed before the framework has heard"
    );
    let [running] = world.updates().try_into().unwrap();
    assert_eq!(running.status.state, TaskState::Running);

    for (wait, repeats) in [(9, 0), (1, 1), (19, 0), (1, 1)] {
        world.wait(wait * SECOND);
        assert_eq!(world.updates(), vec![running.clone(); repeats]);
    }
    world.call(
        &id,
        Call::Acknowledge {
            task: "t".into(),
            uuid: 42,
        },
    );
    assert_eq!(world.updates(), []);

    world.restart();
    world.subscribe(Some(&id), &ann(), 2).unwrap();
    assert_eq!(world.updates(), std::slice::from_ref(&running));
    world.call(
        &id,
        Call::Acknowledge {
            task: "t".into(),
            uuid: running.uuid.unwrap(),
        },
    );
    let [finished] = world.updates().try_into().unwrap();
    assert_eq!(finished.status.state, TaskState::Finished);
    world.call(
        &id,
        Call::Acknowledge {
            task: "t".into(),
            uuid: finished.uuid.unwrap(),
        },
    );
    world.wait(FAILOVER);
    assert_eq!(
        (world.updates(), world.state.cluster.container_of(&id, "t")),
        (vec![], None)
    );
}

#[test]
fn a_bad_task_fails_alone() {
    let (mut world, id) = subscribed();
    let tasks = [
        ("both offers", revocable("cpus:0.5") + &regular("mem:64")),
        ("both offers", regular("cpus:0.1")),
        ("mixed", revocable("cpus:0.1") + &regular("cpus:0.1")),
        ("greedy", revocable("cpus:0.6")),
        ("empty", Resources::default()),
        ("fine", regular("cpus:2")),
    ];
    world.launch(&id, &tasks);
    assert_eq!(
        world.states(),
        [(TaskState::Error, Some(Reason::TaskInvalid)); 4]
    );
    assert_eq!(world.allocated("a"), size("cpus:2.5;mem:64"));
}

#[test]
fn a_stale_or_foreign_offer_drops_the_task_and_loses_nothing() {
    let (mut world, id) = subscribed();
    let offers: Vec<String> = world
        .offers(&id)
        .iter()
        .map(|offer| offer.id.to_string())
        .collect();
    let accept = || Call::Accept {
        offers: offers.clone(),
        operations: vec![launch_of("t", &regular("cpus:1"))],
        refuse: SECOND,
    };
    let thief = world.subscribe(None, &ann(), 2).unwrap();
    world.call(&thief, accept());
    assert_eq!(world.offers(&id).len(), 2);
    world.call(&thief, Call::Teardown);
    world.set_pool("a", "cpus:0.5");
    world.call(&id, accept());
    assert_eq!(
        world.states(),
        [(TaskState::Dropped, Some(Reason::InvalidOffers)); 2]
    );
    assert_eq!((world.placed.len(), world.offers(&id).len()), (0, 2));
}

#[test]
fn tasks_are_stopped_only_once_the_failover_timeout_has_passed() {
    let (mut world, id) = with_task();
    world
        .state
        .cluster
        .stream_closed(world.now, &id, StreamId(1));
    world.wait(FAILOVER - SECOND);
    assert_eq!(
        (world.placed[0].container.goal, world.offers(&id).len()),
        (Goal::Run, 0)
    );
    assert_eq!(world.subscribe(Some(&id), &user("bob", 1001), 2), None);
    world.wait(SECOND);
    assert_eq!(
        (world.placed[0].container.goal, world.allocated("a")),
        (Goal::Stop { grace: SECOND }, size("cpus:1"))
    );
    world.exit(0, TaskState::Killed, 1);
    assert!(!world.disk.keys().any(|(kind, _)| kind == "task"));
    world.restart();
    assert_eq!(world.subscribe(Some(&id), &ann(), 3), None);
}

#[test]
fn a_newer_subscription_ends_the_older() {
    let (mut world, id) = with_task();
    world.events.clear();
    world.subscribe(Some(&id), &ann(), 2).unwrap();
    assert!(matches!(world.events[0], (StreamId(1), Event::Error(_))));
    world
        .state
        .cluster
        .stream_closed(world.now, &id, StreamId(1));
    world.wait(FAILOVER * 2);
    assert_eq!(
        (world.placed[0].container.goal, world.offers(&id).len()),
        (Goal::Run, 2)
    );
}

#[test]
fn reconciliation_answers_by_what_is_known_of_the_agent() {
    let (mut world, id) = with_task();
    let ask = |world: &mut World, task: &str, agent: Option<&str>| {
        world.events.clear();
        world.call(
            &id,
            Call::Reconcile {
                tasks: vec![TaskRef {
                    task: task.into(),
                    agent: agent.map(Into::into),
                }],
            },
        );
        world.states().first().map(|(state, _)| *state)
    };
    assert_eq!(ask(&mut world, "t", None), Some(TaskState::Staging));
    assert_eq!(ask(&mut world, "other", Some("a")), Some(TaskState::Gone));
    assert_eq!(
        ask(&mut world, "other", Some("z")),
        Some(TaskState::Unknown)
    );
    world.restart();
    world.subscribe(Some(&id), &ann(), 2).unwrap();
    assert_eq!(ask(&mut world, "other", Some("a")), None);
    assert_eq!(ask(&mut world, "other", None), None);
    world.wait(AGENT_TIMEOUT);
    assert_eq!(ask(&mut world, "t", None), Some(TaskState::Unreachable));
    assert_eq!(ask(&mut world, "other", None), Some(TaskState::Unknown));
    world.join("a", "");
    assert_eq!(
        world.states(),
        [(TaskState::Staging, Some(Reason::AgentReregistered))]
    );
}

#[test]
fn a_task_of_an_unseen_framework_is_counted_and_kept() {
    let (mut world, id) = with_task();
    world.disk.clear();
    world.restart();
    world.join("a", "");
    let newcomer = world.subscribe(None, &ann(), 2).unwrap();
    assert_eq!(
        world.offers(&newcomer)[0].resources,
        regular("cpus:1;mem:2048")
    );
    world.wait(FAILOVER * 2);
    assert_eq!(world.placed[0].container.goal, Goal::Run);
    assert_eq!(world.subscribe(Some(&id), &ann(), 3), None);
    assert_eq!(world.subscribe(Some(&id), &user("root", 0), 4), Some(id));
}

#[test]
fn an_agent_speaks_only_for_itself() {
    let (mut world, _) = with_task();
    assert!(
        world
            .admit(Hello {
                key: "guessed".into(),
                ..world.hello("a", "")
            })
            .is_err()
    );
    world.join("b", "");
    world.placed[0].agent = "b".parse().unwrap();
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(
        (world.states(), world.allocated("a")),
        (vec![], size("cpus:1"))
    );
}

#[test]
fn a_running_task_that_its_agent_has_lost_is_gone() {
    let (mut world, id) = with_task();
    world.start(0);
    let [running] = world.updates().try_into().unwrap();
    world.call(
        &id,
        Call::Acknowledge {
            task: "t".into(),
            uuid: running.uuid.unwrap(),
        },
    );
    world.placed.clear();
    world.join("a", "");
    assert_eq!(
        world.states(),
        [(TaskState::Gone, Some(Reason::AgentRestarted))]
    );
    assert_eq!(
        (world.placed.len(), world.allocated("a")),
        (0, Size::default())
    );
}
