//! A job that cannot start says why: at once if it never could.

use super::{steady, text, up};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            a_waiting_job_says_what_it_waits_for,
            a_job_that_can_never_fit_is_refused_with_the_sizes,
            a_job_waits_for_the_first_agent,
            a_killed_waiting_job_never_runs,
            lend_only_refuses_guaranteed_jobs_and_names_the_fix;
    }
}

fn a_waiting_job_says_what_it_waits_for(world: &World) {
    let up = up(world);
    let cases = [
        ("--mem 400M", "--mem 300M", ["regular memory", "300 MiB"]),
        (
            "--revocable --cpus 1.5",
            "--revocable --cpus 0.75",
            ["revocable CPUs", "0.75"],
        ),
    ];
    for (holder, waiter, words) in cases {
        let holder = up
            .client("run --detach")
            .words(holder)
            .words("-- sleep 900")
            .ok();
        up.wait_for_state(&holder, "running");

        let run = up
            .client("run --name waiter")
            .words(waiter)
            .words("-- echo ran")
            .spawn();
        run.wait_for_stderr("is waiting for");
        let (job, table) = (up.job("waiter"), up.client("ps").ok());
        assert_eq!(job["state"], "waiting");
        for said in [&run.stderr(), text(&job["waiting_for"]), &table] {
            words.iter().for_each(|word| assert_contains(said, word));
        }

        up.client("kill").arg(holder).ok();
        assert_eq!(run.wait().assert_code(0).stdout, "ran\n");
    }
}

fn a_job_that_can_never_fit_is_refused_with_the_sizes(world: &World) {
    let up = up(world);
    for (flags, asked, available) in [
        ("--mem 3G", "3 GiB", "512 MiB"),
        ("--detach --cpus 64", "64 CPUs", "2 CPUs"),
        ("--revocable --mem 300M", "300 MiB", "256 MiB"),
    ] {
        let refusal = up.client("run").words(flags).words("-- true").fails(125);
        assert_contains(&refusal, asked);
        assert_contains(&refusal, available);
    }
    assert_eq!(up.client("ps --all --json").json(), json!([]));
    up.client("run --cpus 2 --mem 512M -- true").ok();
}

fn a_job_waits_for_the_first_agent(world: &World) {
    let master = world.master().start();
    let run = master.client("run -- echo ran").spawn();
    run.wait_for_stderr("waiting for an agent");
    steady(master.agent()).start();
    assert_eq!(run.wait().assert_code(0).stdout, "ran\n");
}

fn a_killed_waiting_job_never_runs(world: &World) {
    let up = up(world);
    up.client("run --detach --name holder --cpus 2 -- sleep 900")
        .ok();
    up.wait_for_state("holder", "running");
    up.client("run --detach --name victim --cpus 2 -- touch ran")
        .ok();
    up.client("kill victim holder").ok();

    // The queue is in order, so this one would come after it.
    up.client("run --cpus 2 -- true").ok();
    up.client("wait victim").fails(143);
    assert!(!world.path("ran").exists());
}

fn lend_only_refuses_guaranteed_jobs_and_names_the_fix(world: &World) {
    let up = world
        .up()
        .switch("--lend-only")
        .fixed_pool("cpus:1;mem:256")
        .start();
    let refusal = up.client("run -- true").fails(125);
    assert_contains(&refusal, "--revocable");
    assert_contains(&refusal, "lend_only");
    up.client("run --revocable -- true").ok();
}
