//! The queue outlives the master.

use super::{list, steady};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            a_master_crash_loses_no_job_and_starts_none_twice,
            run_rides_out_a_master_restart,
            a_batch_goes_on_after_a_master_crash,
            stopping_up_ends_tasks_and_keeps_the_queue;
    }
}

fn a_master_crash_loses_no_job_and_starts_none_twice(world: &World) {
    let mut master = world.master().start();
    steady(master.agent()).start();
    let submit = |flags: &str, steps: &str| {
        master
            .client("run --detach")
            .words(flags)
            .workload(steps)
            .ok()
    };
    submit("--name ended", "say kept exit 5");
    master.client("wait ended").fails(5);
    submit(
        "--name running --cpus 1.5",
        "append starts running pid running await go",
    );
    submit(
        "--name exiting --revocable",
        "append starts exiting pid exiting await crashed exit 9",
    );
    let (running, exiting) = (world.wait_for_pid("running"), world.wait_for_pid("exiting"));
    submit("--name queued --cpus 1", "append starts queued");

    master.crash();
    world.touch("crashed");
    wait_until("the task exits while the master is down", || {
        !is_alive(exiting)
    });
    master.start_again();

    master.client("wait exiting").fails(9);
    master.client("wait ended").fails(5);
    assert_eq!(master.client("logs ended").ok(), "kept");
    assert!(is_alive(running));
    assert_eq!(
        master.job("queued")["state"],
        "waiting",
        "a running job's CPUs were given out again"
    );

    world.touch("go");
    master.client("wait running queued").ok();
    let starts = world.read("starts");
    let mut starts: Vec<_> = starts.lines().collect();
    starts.sort_unstable();
    assert_eq!(starts, ["exiting", "queued", "running"]);
}

fn run_rides_out_a_master_restart(world: &World) {
    let mut master = world.master().start();
    steady(master.agent()).start();
    let run = master
        .client("run")
        .workload("say before await down say during touch said await go say after exit 4")
        .spawn();
    run.wait_for_stdout("before");

    master.stop();
    world.touch("down");
    world.wait_for_file("said");
    master.start_again();
    world.touch("go");
    assert_eq!(run.wait().assert_code(4).stdout, "before\nduring\nafter\n");
}

fn a_batch_goes_on_after_a_master_crash(world: &World) {
    let mut master = world.master().start();
    steady(master.agent()).start();
    let run = master
        .client("run --revocable --jobs 1 --each -")
        .input("a\nb\nc\n");
    let run = run
        .workload("append starts {} touch {}.started await {}.go say {}")
        .spawn();
    world.touch("a.go");
    world.wait_for_file("b.started");

    master.crash();
    world.touch("b.go");
    world.touch("c.go");
    master.start_again();
    assert_eq!(run.wait().assert_code(0).stdout, "a\nb\nc\n");
    assert_eq!(world.read("starts"), "a\nb\nc\n");
}

fn stopping_up_ends_tasks_and_keeps_the_queue(world: &World) {
    let mut up = steady(world.up()).start();
    up.client("run --detach --name service --cpus 2")
        .workload("pid service stay")
        .ok();
    up.client("run --detach --name crunch --revocable")
        .workload("pid crunch%a await go")
        .ok();
    let tasks = ["service", "crunch1"].map(|file| world.wait_for_pid(file));
    up.client("run --detach --name queued --cpus 1 -- true")
        .ok();

    up.stop();
    assert!(!tasks.into_iter().any(is_alive));
    world.touch("go");
    up.start_again();

    up.client("wait crunch queued").ok();
    // Only a revocable job has promised that it is safe to run twice.
    let service = up.job("service");
    assert_eq!(service["state"], "failed");
    assert_eq!(list(&service["attempts"]).len(), 1);
}
