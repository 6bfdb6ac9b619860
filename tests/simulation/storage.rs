//! Reservations and volumes: who asks for them, what agents keep, and what must hold of both.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gleaner_master::cores::{
    Change, Cluster, Feedback, Operation, OperationState, OperationUpdate,
};
use gleaner_protocol::ids::{AgentId, VolumeId};
use gleaner_protocol::link::{KeptVolume, ToAgent, VolumeReport, VolumeState};
use gleaner_protocol::resources::{
    Disk, Persistence, Reservation, ReservationKind, Resource, Resources, Volume,
};
use gleaner_protocol::task::{Container, Goal};

use crate::kernel::Kernel;
use crate::master::{self, Master};
use crate::stage::Stage;

pub const ROLE: &str = "web";

/// What has been asked and answered, by the volumes' names. No name is used twice.
#[derive(Default)]
pub struct Promises {
    named: u64,
    created: BTreeSet<String>,
    condemned: BTreeSet<String>,
    destroyed: BTreeSet<String>,
}

/// The volumes on a host's disk.
#[derive(Default)]
pub struct Shelf {
    kept: BTreeMap<VolumeId, Resource>,
    has_failed: bool,
}

pub fn disk() -> Resources {
    "disk:100".parse().unwrap()
}

fn name_of(volume: &Resource) -> String {
    volume.volume_name().unwrap().1.to_owned()
}

/// The changes that reserve some disk and make a volume of it, and that volume.
fn new_volume(stage: &Stage, released_at_teardown: bool) -> ([Change; 2], Resource) {
    let number = {
        let promises = &mut stage.judge().storage;
        promises.named += 1;
        promises.named
    };
    let label = ("gleaner.release_at_teardown".into(), Some("true".into()));
    let reservation = Reservation {
        kind: ReservationKind::Dynamic,
        role: ROLE.into(),
        principal: None,
        labels: released_at_teardown.then_some(label).into_iter().collect(),
        id: stage.one_in(2).then(|| format!("reservation{number}")),
    };
    let plain: Resources = "disk:10".parse().unwrap();
    let reserved = plain.iter().next().unwrap().reserved_as(&[reservation]);
    let volume = Resource {
        shared: stage.one_in(2),
        disk: Some(Box::new(Disk {
            source: None,
            persistence: Some(Persistence {
                id: format!("volume{number}"),
                principal: None,
            }),
            volume: Some(Volume {
                container_path: "data".into(),
                read_only: false,
            }),
        })),
        ..reserved.clone()
    };
    let create = Change::Create(volume.clone().into());
    ([Change::Reserve(reserved.into()), create], volume)
}

fn some_volume(stage: &Stage, among: &Resources) -> Option<Resource> {
    let volumes: Vec<_> = among
        .iter()
        .filter(|it| it.volume_name().is_some())
        .collect();
    (!volumes.is_empty()).then(|| volumes[stage.index(volumes.len())].clone())
}

/// What a framework does with a regular offer before it launches, and what its task then mounts.
pub fn prepare(stage: &Stage, offered: &Resources) -> (Vec<Operation>, Resources) {
    let (changes, volume) = match some_volume(stage, offered) {
        Some(volume) if stage.one_in(2) => (Vec::new(), volume),
        // The launch that follows fails, unless the volume is in use and so survives.
        Some(volume) => {
            stage.judge().storage.condemned.insert(name_of(&volume));
            (vec![Change::Destroy(volume.clone().into())], volume)
        }
        None => {
            let (changes, volume) = new_volume(stage, stage.one_in(2));
            (changes.into(), volume)
        }
    };
    let operation = |change: Change| Operation::Change {
        feedback: Some(Feedback {
            id: format!("{} {}", change.name(), name_of(&volume)),
            as_sent: "".into(),
        }),
        change: Box::new(change),
    };
    (changes.into_iter().map(operation).collect(), volume.into())
}

fn note_done(stage: &Stage, what: &str, name: &str) {
    let promises = &mut stage.judge().storage;
    match what {
        "CREATE" => promises.created.insert(name.to_owned()),
        "DESTROY" => promises.destroyed.insert(name.to_owned()),
        _ => false,
    };
}

pub fn hear(stage: &Stage, update: &OperationUpdate) {
    if let (OperationState::Finished, Some((what, name))) =
        (update.state, update.id.split_once(' '))
    {
        stage.count("operations finished");
        note_done(stage, what, name);
    }
}

/// An operator makes a volume, destroys one, or releases what is left over.
pub fn meddle(stage: &Rc<Stage>, master: &mut Master, agent: &AgentId) {
    master.request(|state, now| {
        let cluster = &mut state.cluster;
        let total = cluster
            .hosts()
            .find(|it| it.id == agent)?
            .ledger
            .total
            .clone();
        let spare = total.filter(|it| it.is_converted() && it.volume_name().is_none());
        let (changes, name) = match some_volume(stage, &total) {
            _ if !spare.is_empty() && stage.one_in(2) => {
                (vec![Change::Unreserve(spare)], String::new())
            }
            Some(volume) if stage.one_in(2) => {
                let name = name_of(&volume);
                stage.judge().storage.condemned.insert(name.clone());
                (vec![Change::Destroy(volume.into())], name)
            }
            _ => {
                let (changes, volume) = new_volume(stage, false);
                (changes.into(), name_of(&volume))
            }
        };
        for change in &changes {
            let done = cluster.request_change(now, agent, change, &crate::users::caller());
            stage.note("operator", format_args!("{change:?}: {done:?}"));
            done.ok()?;
        }
        let (stage, what) = (Rc::clone(stage), changes.last()?.name());
        Some(Box::new(move |_| note_done(&stage, what, &name)))
    });
}

/// An order leaves only once what it follows from is stored.
pub fn check_stored(order: &ToAgent, disk: &master::Disk) {
    let (list, id) = match order {
        ToAgent::KeepVolume(volume) => ("kept", &volume.id),
        ToAgent::DestroyVolume(id) => ("doomed", id),
        _ => return,
    };
    let is_stored = disk
        .values()
        .filter(|it| it.kind == "reserved")
        .any(|record| {
            let record: serde_json::Value = serde_json::from_str(&record.json).unwrap();
            // It may have been destroyed within the same step.
            let mut lists = [list, "doomed", "destroyed"].into_iter();
            lists.any(|list| record["volumes"][list].to_string().contains(id.as_str()))
        });
    assert!(is_stored, "{order:?} was sent before it was stored");
}

impl Shelf {
    pub fn all(&self) -> Vec<KeptVolume> {
        let kept = self.kept.clone().into_iter();
        kept.map(|(id, resource)| KeptVolume { id, resource })
            .collect()
    }

    /// For a container that the agent hears of for the first time.
    pub fn check_has_volumes_of(&self, stage: &Stage, container: &Container) {
        for volume in container
            .resources
            .iter()
            .filter(|it| it.volume_name().is_some())
        {
            stage.count("tasks with a volume");
            let is_there = self
                .kept
                .values()
                .any(|it| it.volume_name() == volume.volume_name());
            let is_excused = self.has_failed || stage.harsh || container.goal != Goal::Run;
            assert!(
                is_there || is_excused,
                "{} came before its {volume}",
                container.id
            );
        }
    }
}

pub fn obey(stage: &Stage, kernel: &mut Kernel, order: ToAgent) -> Option<VolumeReport> {
    let (id, state) = match order {
        ToAgent::KeepVolume(volume) if kernel.disk_full_until > stage.now() => {
            kernel.shelf.has_failed = true;
            (volume.id, VolumeState::Failed("the disk is full".into()))
        }
        ToAgent::KeepVolume(volume) => {
            kernel.shelf.kept.insert(volume.id.clone(), volume.resource);
            (volume.id, VolumeState::Kept(String::new()))
        }
        ToAgent::DestroyVolume(id) => {
            if let Some(volume) = kernel.shelf.kept.remove(&id) {
                stage.count("volumes destroyed");
                check_may_go(stage, kernel, &volume);
            }
            (id, VolumeState::Destroyed)
        }
        _ => return None,
    };
    Some(VolumeReport { id, state })
}

fn check_may_go(stage: &Stage, kernel: &Kernel, volume: &Resource) {
    let judge = stage.judge();
    let was_asked = judge.storage.condemned.contains(&name_of(volume));
    assert!(was_asked, "nobody asked to destroy the {volume}");
    for (id, record) in &kernel.records {
        let mut resources = record.desired.resources.iter();
        let uses_it = resources.any(|it| it.volume_name() == volume.volume_name());
        let runs = kernel.runs.get(id).is_some_and(|run| run.is_running());
        assert!(
            !(uses_it && runs) || judge.given_up.contains(id),
            "the {volume} was destroyed beneath {id}"
        );
    }
}

/// Nothing is made or lost by converting it.
pub fn audit(cluster: &Cluster) {
    for host in cluster.hosts() {
        let total = host.ledger.total.regular();
        let recorded = cluster.reserved_on(host.id).map(|it| it.resources.clone());
        assert_eq!(total.as_declared(), host.agent.info.resources);
        assert_eq!(
            total.filter(Resource::is_converted),
            recorded.unwrap_or_default()
        );
    }
}

pub fn is_in_step(cluster: &Cluster, agent: &AgentId, shelf: &Shelf) -> bool {
    match cluster.reserved_on(agent).map(|it| &it.volumes) {
        Some(volumes) => volumes.doomed.is_empty() && volumes.kept == shelf.kept,
        None => shelf.kept.is_empty(),
    }
}

/// For a master that has read its disk at the end.
pub fn check_results(cluster: &Cluster, agents: &[&AgentId], promises: &Promises) {
    let records = || agents.iter().filter_map(|agent| cluster.reserved_on(agent));
    let volumes = records().flat_map(|it| it.volumes.kept.values());
    let names: BTreeSet<String> = volumes.map(name_of).collect();
    for name in promises.created.difference(&promises.condemned) {
        assert!(names.contains(name), "{name} was created, and is lost");
    }
    assert!(
        names.is_disjoint(&promises.destroyed),
        "a destroyed volume is back"
    );
    for reserved in records() {
        for (id, made) in &reserved.reservations {
            let is_due = made.is_released_at_teardown() && cluster.is_orphaned(made);
            let only_volumes = reserved
                .part_of(id)
                .iter()
                .all(|it| it.volume_name().is_some());
            assert!(!is_due || only_volumes, "{id} has outlived its framework");
        }
    }
}
