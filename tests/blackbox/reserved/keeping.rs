//! A volume's data through crashes, lost masters and the collection of sandboxes.

use std::fs;

use super::*;
use crate::masters::fleet::{self, Store, leader};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Host] =>
            sqlite_keeps_volumes_and_a_backup_has_them,
            an_emptied_master_takes_up_the_agents_volumes,
            an_interrupted_destruction_is_finished_and_the_name_starts_empty;
        [Cgroups, Namespaces, Etcd] => etcd_keeps_volumes_and_a_backup_has_them;
    }
}

fn make_volume(master: &Daemon) -> std::path::PathBuf {
    master.client("reserve --role db --disk 10 --id kept").ok();
    master.client("volume create v --role db --size 10").ok();
    let directory = directory(master);
    fs::write(directory.join("file"), "kept").unwrap();
    directory
}

fn sqlite_keeps_volumes_and_a_backup_has_them(world: &World) {
    keeps_volumes_and_a_backup_has_them(world, &Store::sqlite(world));
}

fn etcd_keeps_volumes_and_a_backup_has_them(world: &World) {
    keeps_volumes_and_a_backup_has_them(world, &Store::etcd(world, 1));
}

fn keeps_volumes_and_a_backup_has_them(world: &World, store: &Store) {
    let mut masters = store.masters(1);
    let agent = fleet::agent(&masters).start();
    masters[0].client("reserve --role web --cpus 0.5").ok();
    make_volume(&masters[0]);
    let before = reservations(&masters[0]);
    // With the agent away, only the store can know.
    agent.stop();
    masters[0].crash();
    masters[0].start_again();
    leader(&masters);
    assert_eq!(reservations(&masters[0]), before);

    let export = world.gleaner("state export -");
    let backup = export.args(store.flags(&masters[0].plan)).ok();
    let plan = world.master();
    let import = world.gleaner("state import - --state-dir");
    import.arg(plan.state_dir()).input(backup).ok();
    let restored = plan.start();
    assert_eq!(reservations(&restored), before);
    assert_eq!(restored.client("volume ls --json").json()[0]["name"], "v");
}

fn an_emptied_master_takes_up_the_agents_volumes(world: &World) {
    let store = Store::sqlite(world);
    let masters = store.masters(1);
    fleet::agent(&masters).start();
    let before = make_volume(&masters[0]);
    masters[0].stop();

    for entry in fs::read_dir(masters[0].state_dir()).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("master.db") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    assert_contains(
        &masters[0].plan.command().fails(1),
        "start again with no jobs",
    );
    let emptied = masters[0].plan.clone().start();
    assert_eq!(directory(&emptied), before);
    assert_eq!(fs::read_to_string(before.join("file")).unwrap(), "kept");
    assert_eq!(reservations(&emptied)[0]["made_by"], "unknown");
}

fn an_interrupted_destruction_is_finished_and_the_name_starts_empty(world: &World) {
    let master = master(world);
    let mut agent = master.agent().start();
    let old = make_volume(&master);
    agent.crash();
    master.client("volume rm v").ok();
    master.client("volume create v --role db --size 10").ok();
    // As it would be had the agent died after its first step.
    fs::rename(
        old.with_file_name("volume.json"),
        old.with_file_name("destroyed.json"),
    )
    .unwrap();

    agent.start_again();
    assert_eq!(fs::read_dir(directory(&master)).unwrap().count(), 0);
    wait_until("the old volume is gone", || !old.parent().unwrap().exists());
}
