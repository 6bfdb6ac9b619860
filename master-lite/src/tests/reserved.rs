use gleaner_protocol::ids::FrameworkId;
use gleaner_protocol::link::{KeptVolume, VolumeReport, VolumeState};
use gleaner_protocol::resources::{
    Disk, Persistence, Reservation, ReservationKind, Resource, Volume,
};

use super::frameworks::launch_of;
use super::*;
use crate::cluster::Refusal;
use crate::scheduler::{
    Call, Capabilities, Change, Feedback, FrameworkInfo, Operation, OperationRef, OperationState,
    OperationUpdate, Subscribe,
};
use crate::sizes::{Resize, Subject, Wanted};

fn agent() -> AgentId {
    "a".parse().unwrap()
}

fn dynamic(id: Option<&str>) -> Reservation {
    Reservation {
        kind: ReservationKind::Dynamic,
        role: "db".into(),
        principal: Some("ann".into()),
        labels: Vec::new(),
        id: id.map(Into::into),
    }
}

fn reserved(amounts: &str, reservation: Reservation) -> Resources {
    let stack = [reservation];
    plain(amounts).map(|it| it.reserved_as(&stack))
}

fn plain(amounts: &str) -> Resources {
    amounts.parse().unwrap()
}

fn volume(name: &str, shared: bool) -> Resources {
    let disk = Disk {
        source: None,
        persistence: Some(Persistence {
            id: name.into(),
            principal: None,
        }),
        volume: Some(Volume {
            container_path: "data".into(),
            read_only: false,
        }),
    };
    reserved("disk:10", dynamic(None)).map(|it| Resource {
        disk: Some(Box::new(disk.clone())),
        shared,
        ..it.clone()
    })
}

fn change(id: &str, change: Change) -> Operation {
    let feedback = Feedback {
        id: id.into(),
        as_sent: "".into(),
    };
    Operation::Change {
        change: Box::new(change),
        feedback: Some(feedback),
    }
}

impl World {
    fn with_disk() -> Self {
        let mut world = Self::new();
        world.join_with("cpus:2;mem:2048;disk:100", Vec::new());
        world
    }

    fn join_with(&mut self, resources: &str, volumes: Vec<KeptVolume>) {
        let mut hello = self.hello("a", "cpus:0;mem:0");
        hello.info.resources = plain(resources);
        hello.info.features = gleaner_protocol::features::all();
        self.admit(Hello { volumes, ..hello }).unwrap();
    }

    fn subscribe_db(&mut self, id: Option<&FrameworkId>, stream: u128) -> FrameworkId {
        let info = FrameworkInfo {
            roles: ["db".into()].into(),
            capabilities: Capabilities {
                shared_resources: true,
                ..Capabilities::default()
            },
            ..FrameworkInfo::default()
        };
        let request = Subscribe {
            id: id.cloned(),
            info,
            suppressed: [].into(),
            owner: ann().principal,
            stream: StreamId(stream),
        };
        let id = self.state.cluster.subscribe(self.now, request, false);
        self.step();
        id.unwrap()
    }

    fn accept_all(&mut self, framework: &FrameworkId, operations: Vec<Operation>) {
        let offers = self.offers(framework);
        let accept = Call::Accept {
            offers: offers.iter().map(|it| it.id.to_string()).collect(),
            operations,
            refuse: Duration::ZERO,
        };
        self.call(framework, accept);
    }

    fn request(&mut self, change: Change) -> Result<Resources, Refusal> {
        let cluster = &mut self.state.cluster;
        let done = cluster.request_change(self.now, &agent(), &change, &ann());
        self.step();
        done
    }

    fn make_volume(&mut self, name: &str, shared: bool) {
        self.request(Change::Reserve(reserved("disk:10", dynamic(None))))
            .unwrap();
        self.request(Change::Create(volume(name, shared))).unwrap();
    }

    fn converted(&self) -> Resources {
        let host = self.state.cluster.host("a").unwrap();
        host.ledger.total.filter(Resource::is_converted)
    }

    fn kept(&self) -> Vec<KeptVolume> {
        let volumes = &self.state.cluster.reserved_on(&agent()).unwrap().volumes;
        let kept = volumes.kept.clone().into_iter();
        kept.map(|(id, resource)| KeptVolume { id, resource })
            .collect()
    }

    fn doomed(&self) -> usize {
        self.state
            .cluster
            .reserved_on(&agent())
            .unwrap()
            .volumes
            .doomed
            .len()
    }

    fn outcomes(&mut self) -> Vec<OperationUpdate> {
        let outcome = |(_, event)| match event {
            Event::Operation(update) => Some(update),
            _ => None,
        };
        self.events.drain(..).filter_map(outcome).collect()
    }
}

#[test]
fn an_outcome_is_sent_until_it_is_acknowledged_across_a_restart() {
    let mut world = World::with_disk();
    let framework = world.subscribe_db(None, 1);
    let reserve = || change("op", Change::Reserve(reserved("cpus:1", dynamic(None))));
    world.accept_all(&framework, vec![reserve(), reserve()]);
    let [finished, repeated] = &world.outcomes()[..] else {
        panic!("not two outcomes")
    };
    assert_eq!(
        (finished.state, repeated.state),
        (OperationState::Finished, OperationState::Error)
    );
    assert_eq!(world.converted().size(), size("cpus:1"));

    let first = std::slice::from_ref(finished);
    world.wait(11 * SECOND);
    assert_eq!(world.outcomes(), first);
    world.restart();
    world.subscribe_db(Some(&framework), 2);
    assert_eq!(world.outcomes(), first);

    let state_after_acknowledging = |world: &mut World, uuid| {
        let (id, agent) = ("op".to_owned(), None);
        world.call(
            &framework,
            Call::AcknowledgeOperation {
                id: id.clone(),
                uuid,
            },
        );
        let operations = vec![OperationRef { id, agent }];
        world.call(&framework, Call::ReconcileOperations { operations });
        world
            .outcomes()
            .iter()
            .map(|it| (it.state, it.uuid))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        state_after_acknowledging(&mut world, 7),
        [(OperationState::Finished, None)]
    );
    assert_eq!(
        state_after_acknowledging(&mut world, finished.uuid.unwrap()),
        [(OperationState::Unknown, None)]
    );
    assert!(world.disk.keys().all(|(kind, _)| kind != "operation"));
}

#[test]
fn a_framework_that_knows_no_ids_uses_two_reservations_as_one() {
    let mut world = World::with_disk();
    for id in ["one", "two"] {
        let each = reserved("cpus:0.5;mem:64", dynamic(Some(id)));
        world.request(Change::Reserve(each)).unwrap();
    }
    let framework = world.subscribe_db(None, 1);
    let both = reserved("cpus:1;mem:128", dynamic(None));
    let is_merged = |(_, event): &(_, Event)| matches!(event, Event::Offers(offers) if offers[0].0.resources.contains(&both));
    assert!(world.events.iter().any(is_merged));
    world.accept_all(&framework, vec![launch_of("t", &both)]);
    assert_eq!(world.placed[0].container.resources, world.converted());
}

#[test]
fn a_task_is_resized_without_naming_its_reservation() {
    let mut world = World::with_disk();
    let cpus = |amount| reserved(amount, dynamic(None));
    world.request(Change::Reserve(cpus("cpus:1"))).unwrap();
    let framework = world.subscribe_db(None, 1);
    let resize = Resize {
        subject: Subject::Task("t".into()),
        agent: None,
        generation: None,
        wanted: Ok(Wanted {
            resources: cpus("cpus:1"),
            ..Wanted::default()
        }),
        feedback: None,
        caller: None,
    };
    let operations = vec![
        launch_of("t", &cpus("cpus:0.5")),
        Operation::Resize(Box::new(resize)),
    ];
    world.accept_all(&framework, operations);
    assert_eq!(world.placed[0].container.resources, world.converted());
}

#[test]
fn only_the_offer_in_the_way_is_rescinded() {
    let mut world = World::with_disk();
    let framework = world.subscribe_db(None, 1);
    let tasks = ["cpus:1", "mem:512"].map(|it| launch_of(&it[..3], &plain(it)));
    world.accept_all(&framework, tasks.into());
    world.wait(SECOND);
    world.exit(0, TaskState::Finished, 0);
    world.exit(0, TaskState::Finished, 0);
    assert_eq!(world.offers(&framework).len(), 3);

    let rescinds_for = |world: &mut World, amounts| {
        world.events.clear();
        world
            .request(Change::Reserve(reserved(amounts, dynamic(None))))
            .unwrap();
        world
            .events
            .iter()
            .filter(|(_, it)| matches!(it, Event::Rescind(_)))
            .count()
    };
    assert_eq!(rescinds_for(&mut world, "cpus:2"), 2);
    assert_eq!(rescinds_for(&mut world, "disk:1"), 1);
}

#[test]
fn a_marked_reservation_goes_when_its_task_ends_and_its_volume_stays() {
    let mut world = World::with_disk();
    let framework = world.subscribe_db(None, 1);
    let marked = Reservation {
        labels: vec![("gleaner.release_at_teardown".into(), Some("true".into()))],
        ..dynamic(None)
    };
    let data = volume("v", false).map(|it| it.reserved_as(std::slice::from_ref(&marked)));
    let operations = vec![
        change(
            "1",
            Change::Reserve(reserved("cpus:1;disk:30", marked.clone())),
        ),
        change("2", Change::Reserve(reserved("mem:64", dynamic(None)))),
        change("3", Change::Create(data)),
        launch_of("t", &reserved("cpus:0.5", marked)),
    ];
    world.accept_all(&framework, operations);
    world.call(&framework, Call::Teardown);
    assert_eq!(
        world.converted().as_declared(),
        plain("cpus:0.5;mem:64;disk:10")
    );

    world.restart();
    world.join_with("cpus:2;mem:2048;disk:100", world.kept());
    world.exit(0, TaskState::Killed, 1);
    assert_eq!(world.converted().as_declared(), plain("mem:64;disk:10"));
    assert_eq!(world.doomed(), 0);
}

#[test]
fn an_agent_that_shrinks_promises_nothing_twice_and_forgets_nothing() {
    let mut world = World::with_disk();
    let all = world
        .request(Change::Reserve(reserved("mem:2000", dynamic(None))))
        .unwrap();
    world.join_with("cpus:2;mem:1000", Vec::new());
    let total = &world.state.cluster.host("a").unwrap().ledger.total;
    assert_eq!(total.size(), size("cpus:2;mem:1000"));
    assert_eq!(world.converted().size(), size("mem:1000"));
    world.join_with("cpus:2;mem:2048", Vec::new());
    assert_eq!(world.converted(), all);

    world.join_with("cpus:2;mem:1000", Vec::new());
    world.request(Change::Unreserve(all)).unwrap();
    assert_eq!(
        world.state.cluster.host("a").unwrap().ledger.total,
        plain("cpus:2;mem:1000")
    );
    assert!(world.disk.keys().all(|(kind, _)| kind != "reserved"));
}

#[test]
fn an_emptied_master_takes_up_volumes_and_the_reservations_that_tasks_use() {
    let mut world = World::with_disk();
    world.make_volume("v", true);
    let cpus = reserved("cpus:1", dynamic(None));
    world.request(Change::Reserve(cpus.clone())).unwrap();
    let framework = world.subscribe_db(None, 1);
    world.accept_all(
        &framework,
        vec![launch_of("t", &(cpus + &volume("v", true)))],
    );
    let (before, kept) = (world.converted(), world.kept());

    world.disk.clear();
    world.restart();
    world.join_with("cpus:2;mem:2048;disk:100", kept.clone());
    assert_eq!(
        (world.converted(), world.kept(), world.doomed()),
        (before, kept, 0)
    );
    let destroyed = world.request(Change::Destroy(volume("v", true)));
    // The master no longer knows whose it is, so only an operator would be told its name.
    assert!(
        matches!(destroyed, Err(Refusal::Conflict(why)) if why.contains("a task that you may not see"))
    );
}

#[test]
fn a_backup_yields_to_the_later_volume_of_the_same_name() {
    let mut world = World::with_disk();
    world.make_volume("v", false);
    let backup = world.disk.clone();
    world.request(Change::Destroy(volume("v", false))).unwrap();
    world.request(Change::Create(volume("v", false))).unwrap();
    let (before, later) = (world.converted(), world.kept());

    world.disk = backup;
    world.restart();
    assert_ne!(world.kept(), later);
    world.join_with("cpus:2;mem:2048;disk:100", later.clone());
    assert_eq!(
        (world.converted(), world.kept(), world.doomed()),
        (before, later, 0)
    );
}

#[test]
fn a_late_greeting_does_not_bring_a_destroyed_volume_back() {
    let mut world = World::with_disk();
    world.make_volume("v", false);
    let earlier = world.kept();
    world.request(Change::Destroy(volume("v", false))).unwrap();
    let report = VolumeReport {
        id: earlier[0].id.clone(),
        state: VolumeState::Destroyed,
    };
    world
        .state
        .cluster
        .volume_report(world.now, &agent(), report);
    world.step();
    world.restart();
    world.join_with("cpus:2;mem:2048;disk:100", earlier);
    assert_eq!((world.kept(), world.doomed()), (Vec::new(), 0));
}

#[test]
fn a_task_that_its_agent_has_yet_to_start_keeps_a_shared_volume() {
    let mut world = World::with_disk();
    world.make_volume("v", true);
    let (one, other) = (world.subscribe_db(None, 1), world.subscribe_db(None, 2));
    let task = |id| launch_of(id, &(plain("cpus:0.1") + &volume("v", true)));
    let destroy = |id| change(id, Change::Destroy(volume("v", true)));
    world.accept_all(&one, vec![task("first"), task("second"), destroy("own")]);
    world.wait(SECOND);
    let allocated = &world.state.cluster.host("a").unwrap().ledger.allocated;
    assert_eq!(allocated.iter().filter(|it| it.shared).count(), 2);

    world.exit(0, TaskState::Finished, 0);
    world.accept_all(&other, vec![destroy("theirs")]);
    let refusals: Vec<_> = world.outcomes().into_iter().map(|it| it.message).collect();
    assert!(refusals[0].contains("task \"first\""), "{refusals:?}");
    assert!(
        refusals[1].contains("a task of another framework"),
        "{refusals:?}"
    );
    assert_eq!(world.doomed(), 0);
}

#[test]
fn an_agent_of_an_earlier_release_gets_no_reservation() {
    let mut world = World::new();
    let mut hello = world.hello("a", "cpus:0;mem:0");
    hello.info.features.clear();
    world.admit(hello).unwrap();
    let refused = world.request(Change::Reserve(reserved("cpus:1", dynamic(None))));
    assert!(matches!(refused, Err(Refusal::Conflict(why)) if why.contains("upgrade")));
}
