//! The host's own services. Containers are cgroups that the tests make, named as the engines do.

use super::host;
use crate::harness::prelude::*;
use crate::jobs::{list, up};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] => units_and_containers_are_listed_with_their_use_and_left_alone;
        [Cgroups, Systemd] => systemds_own_units_are_listed_and_the_tiers_are_not;
    }
}

fn service(host: &Value, name: &str) -> Option<Value> {
    let mut all = list(&host["services"]).iter();
    all.find(|service| service["name"] == name).cloned()
}

fn units_and_containers_are_listed_with_their_use_and_left_alone(world: &World) {
    let slice = world.cgroup().make_child("system.slice");
    slice.pass_controllers_down();
    // Other runs of the tests may show theirs too.
    let run = std::process::id();
    let id = |digit: u32| format!("{digit}{run:011}{}", "f".repeat(52));
    let unit = format!("web{run}.service");
    let cases = [
        (unit.clone(), unit.clone(), "systemd", 30),
        (
            format!("docker-{}.scope", id(1)),
            id(1)[..12].to_owned(),
            "docker",
            20,
        ),
        (
            format!("libpod-{}.scope", id(2)),
            id(2)[..12].to_owned(),
            "podman",
            10,
        ),
    ];
    let running = cases.each_ref().map(|(dir, _, kind, mebibytes)| {
        let cgroup = slice.make_child(dir);
        let spin = u8::from(*kind == "systemd");
        let steps = format!("hold {mebibytes} spin {spin} touch {kind} stay");
        let process = world.workload(&steps).in_cgroup(&cgroup).spawn();
        world.wait_for_file(kind);
        (cgroup, process)
    });
    let up = up(world);

    let found = host(&up);
    for (_, name, kind, mebibytes) in &cases {
        let service = service(&found, name).expect("it is not listed");
        let used = service["activity"]["mem_bytes"].as_u64().unwrap() >> 20;
        assert!((*mebibytes..mebibytes + 10).contains(&used), "{service}");
        assert_eq!(service["kind"], *kind);
        assert_eq!(service["program"].is_string(), *kind != "systemd");
    }
    wait_until("the unit's CPU shows", || {
        service(&host(&up), &unit).unwrap()["activity"]["cpus"].as_f64() > Some(0.0)
    });
    assert_contains(&up.client("status").ok(), &unit);
    assert_contains(&up.client("top").ok(), &cases[2].1);

    up.stop();
    for (cgroup, process) in &running {
        assert_eq!(&Cgroup::of(process.pid()), cgroup);
        assert_eq!(cgroup.memory_limit(), None);
    }
}

fn systemds_own_units_are_listed_and_the_tiers_are_not(world: &World) {
    let found = host(&up(world));
    let dbus = service(&found, "dbus.service").expect("it is not listed");
    assert!(dbus["activity"]["mem_bytes"].as_u64() > Some(0), "{dbus}");
    assert!(dbus["activity"]["cpus"].is_number(), "{dbus}");
    assert!(
        !found["services"].to_string().contains("gleaner_"),
        "{found}"
    );
}
