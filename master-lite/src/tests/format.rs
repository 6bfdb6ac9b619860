//! Records as released masters stored them. A fixture is never edited: a new format adds one.

use gleaner_protocol::client::State as Shown;

use super::*;

#[test]
fn format_1_opens_whole() {
    let records = include_str!("format-1.tsv").lines().map(|line| {
        let [kind, key, json] = line
            .split('\t')
            .map(String::from)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        Record { kind, key, json }
    });
    let mut world = World::from_records(records.collect());
    world.step();

    let counts = client::Counts {
        waiting: 1,
        running: 1,
        succeeded: 1,
        failed: 1,
        killed: 0,
    };
    assert_eq!(
        (world.job("batch").counts, world.job("batch").revocations),
        (Some(counts), 1)
    );
    let failed = world.job("batch.2").item.unwrap();
    assert_eq!(
        (failed.input.as_slice(), failed.exit_code),
        (&b"tw\xff"[..], Some(3))
    );
    assert_eq!(
        (world.job("t").state(), world.allocated("a")),
        (Shown::Running, size("cpus:1.1;mem:128"))
    );

    let (id, _) = world
        .state
        .cluster
        .frameworks()
        .find(|(_, framework)| framework.info.name == "test")
        .unwrap();
    world.subscribe(Some(&id.clone()), &ann(), 1).unwrap();
    assert!(
        world
            .events
            .iter()
            .any(|(_, event)| matches!(event, Event::Update(update) if update.uuid.is_some()))
    );
    world.join("a", "");
}
