//! Where volumes are kept, and who can get there.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Host] =>
            a_root_task_reaches_no_volume_but_its_own,
            a_missing_disk_does_not_pass_for_an_empty_volume,
            a_disk_that_anyone_can_write_to_gets_no_volume;
    }
}

/// The role `db` has the directory `disk`, and `web` has room in the state directory.
fn with_disks(world: &World, plan: DaemonPlan) -> DaemonPlan {
    fs::create_dir(world.path("disk")).unwrap();
    let [mut own, mut plain] = [(); 2].map(|()| Kind::Regular.scalar("disk", 50.0));
    (own["role"], plain["role"]) = ("db".into(), "web".into());
    own["disk"] = json!({"source": {"type": "PATH", "path": {"root": world.path("disk")}}});
    let [cpus, mem] = [("cpus", 2.0), ("mem", 256.0)].map(|(it, n)| Kind::Regular.scalar(it, n));
    plan.flag("--resources", json!([cpus, mem, own, plain]).to_string())
}

fn listed(master: &Daemon, name: &str, key: &str) -> String {
    wait_for(&format!("the {key} of {name}"), || {
        let volumes = master.client("volume ls --json").json();
        let volume = items(&volumes).iter().find(|it| it["name"] == name)?;
        volume[key].as_str().map(Into::into)
    })
}

fn a_root_task_reaches_no_volume_but_its_own(world: &World) {
    let up = with_disks(world, world.up()).start();
    // It starts before there is any volume.
    let script = "touch started; until test -e paths; do sleep 0.05; done; \
                  for it in $(cat paths); do ! test -e $it || exit 1; done";
    let early = up.client("run -d --mem 32").sh(script).ok();
    wait_until("it has started", || world.path("started").exists());

    let paths = ["db", "web"].map(|role| {
        up.client(&format!("volume create {role} --role {role} --size 10"))
            .ok();
        listed(&up, role, "directory")
    });
    fs::write(world.path("draft"), paths.join("\n")).unwrap();
    fs::rename(world.path("draft"), world.path("paths")).unwrap();
    up.client("wait").arg(&early).ok();
    up.client("run --mem 32 --volume db:data")
        .sh(&format!("touch data/file; {script}"))
        .ok();
    assert!(fs::exists(format!("{}/file", paths[0])).unwrap());

    up.client("volume rm db").ok();
    wait_until("the data is deleted", || !fs::exists(&paths[0]).unwrap());
}

fn a_missing_disk_does_not_pass_for_an_empty_volume(world: &World) {
    let master = master(world);
    let mut agent = with_disks(world, master.agent()).start();
    master.client("volume create v --role db --size 10").ok();
    fs::write(directory(&master).join("file"), "kept").unwrap();

    agent.stop();
    fs::rename(world.path("disk"), world.path("unmounted")).unwrap();
    fs::create_dir(world.path("disk")).unwrap();
    agent.start_again();
    assert_contains(&listed(&master, "v", "problem"), "mount its disk");
    let read = || master.client("run --mem 32 --volume v:data -- cat data/file");
    read().fails(125);

    fs::remove_dir_all(world.path("disk")).unwrap();
    fs::rename(world.path("unmounted"), world.path("disk")).unwrap();
    assert_eq!(read().ok(), "kept");
}

fn a_disk_that_anyone_can_write_to_gets_no_volume(world: &World) {
    let plan = with_disks(world, world.up());
    fs::set_permissions(world.path("disk"), fs::Permissions::from_mode(0o777)).unwrap();
    let up = plan.start();
    up.client("volume create v --role db --size 10").ok();
    assert_contains(&listed(&up, "v", "problem"), "another user could replace");
    assert_eq!(fs::read_dir(world.path("disk")).unwrap().count(), 0);
}
