//! Other tests trust the harness to notice what is left behind, and workloads to do as they say.

use super::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] => leftovers_are_noticed;
        [DirectCgroups] => a_workload_holds_the_memory_that_it_says;
    }
}

fn leftovers_are_noticed(world: &World) {
    assert_eq!(world.leftovers(), [""; 0]);
    world.workload("daemonize pid orphan stay").ok();
    let orphan = world.wait_for_pid("orphan");
    world.cgroup().make_child("gleaner-stray");

    let found = world.leftovers().join("\n");
    assert_contains(&found, &format!("process {orphan}"));
    assert_contains(&found, "gleaner-stray");
    world.expect_leftovers();
}

fn a_workload_holds_the_memory_that_it_says(world: &World) {
    let cgroup = world.cgroup().make_child("holder");
    cgroup.set_memory_limit(64 << 20);
    world
        .workload("hold 32 touch held await go free stay")
        .in_cgroup(&cgroup)
        .spawn();
    world.wait_for_file("held");
    assert!(cgroup.memory_usage() >= 32 << 20);
    world.touch("go");
    wait_until("the memory is freed", || cgroup.memory_usage() < 16 << 20);
}
