//! A client that was written for Mesos itself.

use super::client::{items, workload};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Pymesos] => a_scheduler_runs_both_kinds_of_task_and_sees_one_preempted;
    }
}

fn a_scheduler_runs_both_kinds_of_task_and_sees_one_preempted(world: &World) {
    world.isolate_network();
    let up = world
        .up()
        .flag("--capacity", "cpus:2;mem:512")
        .flag("--resources", "cpus:2;mem:448")
        .fixed_pool("cpus:1;mem:256")
        .start();
    let report = world
        .command(pymesos_python().unwrap())
        .arg(world.write("preemption.py", include_str!("../../pymesos/preemption.py")))
        .arg(up.address().to_string())
        .arg(up.operator_credential())
        .arg(workload(world, "await borrowed grow 340 5"))
        .arg(workload(world, "hold 200 touch borrowed stay"))
        .json();

    let offers = items(&report["offers"]);
    assert!(
        offers.iter().all(|kinds| items(kinds).len() == 1),
        "{report}"
    );
    let states = |task: &str| {
        Vec::from_iter(
            items(&report["updates"][task])
                .iter()
                .map(|it| &it["state"]),
        )
    };
    assert_eq!(
        states("regular"),
        ["TASK_RUNNING", "TASK_FINISHED"],
        "{report}"
    );
    assert_eq!(
        states("revocable"),
        ["TASK_RUNNING", "TASK_GONE"],
        "{report}"
    );
    let preempted = &report["updates"]["revocable"][1];
    assert_eq!(preempted["reason"], "REASON_CONTAINER_PREEMPTED");
    assert_eq!(preempted["source"], "SOURCE_AGENT");
}
