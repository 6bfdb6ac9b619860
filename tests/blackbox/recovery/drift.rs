//! Limits that are overwritten by hand are put back, and counted.

use super::{expect_one_exit, let_exit, running, warnings};
use crate::harness::prelude::*;
use crate::isolation::is_idle;
use crate::jobs::steady;
use crate::placement::Service;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] =>
            a_containers_limits_are_put_back_while_the_agent_runs,
            a_containers_limits_are_put_back_at_a_restart,
            the_tiers_settings_are_put_back,
            a_repair_kills_no_task_that_grew_meanwhile;
        [Cgroups, Systemd, Guest] => tasks_outlive_the_agents_unit_and_a_reload_of_systemd;
    }
}

/// A round of repairs takes ten samples.
fn watchful(master: &Daemon) -> Daemon {
    steady(master.agent())
        .flag("--sample-interval", "100ms")
        .start()
}

fn by_version(v1: &'static str, v2: &'static str) -> &'static str {
    if Cgroup::is_v2() { v2 } else { v1 }
}

fn memory_file() -> &'static str {
    by_version("memory.limit_in_bytes", "memory.max")
}

fn quota_file() -> &'static str {
    by_version("cpu.cfs_quota_us", "cpu.max")
}

fn weight_file() -> &'static str {
    by_version("cpu.shares", "cpu.weight")
}

/// Gives back a check that the settings are as they were.
fn overwrite(settings: &[(&Cgroup, &str, &str)]) -> impl Fn() -> bool + use<> {
    let mut before = Vec::new();
    for &(cgroup, file, value) in settings {
        before.push((cgroup.clone(), file.to_owned(), cgroup.read(file)));
        cgroup.write(file, value);
    }
    move || {
        before
            .iter()
            .all(|(cgroup, file, value)| cgroup.read(file) == *value)
    }
}

/// Raises the memory limit, and on v1 the one that includes swap. Gives how many it wrote.
fn raise_memory_limit(cgroup: &Cgroup) -> usize {
    let files = ["memory.memsw.limit_in_bytes", memory_file()];
    let present = files.iter().filter(|file| cgroup.file(file).exists());
    present.map(|file| cgroup.write(file, "268435456")).count()
}

fn spoil_container(pid: u32) -> (impl Fn() -> bool, usize) {
    let cgroup = Cgroup::of(pid);
    let raised = raise_memory_limit(&cgroup);
    let restored = overwrite(&[
        (&cgroup, weight_file(), "7"),
        (&cgroup, quota_file(), "5000"),
        (&cgroup, "pids.max", "max"),
    ]);
    let all = move || restored() && cgroup.memory_limit() == Some(64 << 20);
    (all, 3 + raised)
}

#[track_caller]
fn wait_for_repairs(master: &Daemon, count: usize) {
    let expected = format!("repaired since the agent started: {count};");
    wait_until(&expected, || warnings(master).contains(&expected));
}

/// Stopped, so that it sees all of the changes or none.
fn behind_the_back_of<T>(agent: &Daemon, change: impl FnOnce() -> T) -> T {
    agent.signal(Signal::SIGSTOP);
    let result = change();
    agent.signal(Signal::SIGCONT);
    result
}

fn a_containers_limits_are_put_back_while_the_agent_runs(world: &World) {
    let master = world.master().start();
    let agent = watchful(&master);
    let pid = running(world, &master, "job", "--cpus 0.5");
    assert!(!warnings(&master).contains("drifted"));
    let (restored, count) = behind_the_back_of(&agent, || spoil_container(pid));
    wait_until("the limits are back", restored);
    wait_for_repairs(&master, count);

    Cgroup::of(pid).set_memory_limit(32 << 20);
    wait_for_repairs(&master, count + 1);
    assert_eq!(Cgroup::of(pid).memory_limit(), Some(64 << 20));
    assert_contains(&agent.log(), "pids.max, which had drifted");
}

fn a_containers_limits_are_put_back_at_a_restart(world: &World) {
    let master = world.master().start();
    // No second round comes in time to pass the test.
    let mut agent = steady(master.agent())
        .flag("--sample-interval", "60s")
        .start();
    let pid = running(world, &master, "job", "");
    running(world, &master, "untouched", "--revocable --cpus 0.333");
    agent.crash();
    let (restored, count) = spoil_container(pid);
    agent.start_again();
    wait_until("the limits are back", restored);
    wait_for_repairs(&master, count);
}

/// The nearest cgroup around a task whose name has `part` in it and is no scope.
fn around(pid: u32, part: &str) -> Cgroup {
    let mut cgroup = Cgroup::of(pid).parent();
    while {
        let name = cgroup.dir("cpu").file_name().unwrap().to_str().unwrap();
        !name.contains(part) || name.ends_with(".scope")
    } {
        cgroup = cgroup.parent();
    }
    cgroup
}

fn the_tiers_settings_are_put_back(world: &World) {
    let master = world.master().start();
    let agent = watchful(&master);
    let guaranteed = around(running(world, &master, "one", "--cpus 1.5"), "guaranteed");
    let revocable = around(running(world, &master, "two", "--revocable"), "revocable");
    wait_until("the weight follows the allocation", || {
        guaranteed.read(weight_file()) == by_version("1536", "150")
    });
    let parent = guaranteed.parent();
    let restored = behind_the_back_of(&agent, || {
        overwrite(&[
            (&guaranteed, weight_file(), "7"),
            (&revocable, "cpu.idle", "0"),
            (&revocable, memory_file(), "943718400"),
            (&parent, quota_file(), by_version("-1", "max")),
            (&parent, memory_file(), "2147483648"),
        ])
    });
    wait_until("the settings are back", restored);
    if agent.log().contains("systemd slices") {
        // Asked for one setting, systemd writes the others again too.
        agent.wait_for_log("which had drifted");
    } else {
        wait_for_repairs(&master, 5);
    }
}

fn a_repair_kills_no_task_that_grew_meanwhile(world: &World) {
    let master = world.master().start();
    let mut agent = watchful(&master);
    let steps = "pid task await grow hold 100 touch grown await shrink free stay";
    master.client("run --detach --mem 64M").workload(steps).ok();
    let pid = world.wait_for_pid("task");
    agent.stop();
    raise_memory_limit(&Cgroup::of(pid));
    world.touch("grow");
    world.wait_for_file("grown");
    agent.start_again();
    agent.wait_for_log("has outgrown the old one");
    world.touch("shrink");
    wait_until("the limit is back", || {
        Cgroup::of(pid).memory_limit() == Some(64 << 20)
    });
    assert!(is_alive(pid));
}

fn tasks_outlive_the_agents_unit_and_a_reload_of_systemd(world: &World) {
    let master = world.master().start();
    let start = || Service::start(world, &master, None, "blackbox-recovery");
    let service = start();
    let stays = running(world, &master, "stays", "--revocable");
    running(world, &master, "ends", "");
    drop(service);
    let_exit(world, "ends");
    let _service = start();
    expect_one_exit(world, &master, "ends");

    let cgroup = Cgroup::of(stays);
    world.command("systemctl").arg("daemon-reload").ok();
    assert!(Cgroup::of(stays) == cgroup && is_idle(stays));
    assert!(!warnings(&master).contains("drifted"));
    let restored = overwrite(&[
        (&cgroup, memory_file(), "max"),
        (&around(stays, "revocable"), "cpu.idle", "0"),
    ]);
    wait_until("the settings are back", restored);
    wait_for_repairs(&master, 2);
    let_exit(world, "stays");
    expect_one_exit(world, &master, "stays");
}
