//! Timeouts, retries and revocations: when a job runs again, and what counts as success.

use super::{list, text, up};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] =>
            a_timeout_ends_the_attempt_with_124,
            retries_run_a_failed_job_again_that_many_times,
            each_attempt_has_its_number_and_a_fresh_tmpdir,
            an_attempt_that_was_told_to_stop_is_no_success,
            a_revoked_job_is_queued_again_at_no_cost_in_retries,
            no_requeue_makes_a_revocation_final;
    }
}

fn a_timeout_ends_the_attempt_with_124(world: &World) {
    let up = up(world);
    up.client("run --timeout 1h -- true").ok();
    up.client("run --timeout 200ms -- sleep 900").fails(124);
    // Whether or not the trap is set in time, this is no success.
    up.client("run --timeout 1s")
        .workload("exit-on-term 0 stay")
        .fails(124);
}

fn retries_run_a_failed_job_again_that_many_times(world: &World) {
    let up = up(world);
    up.client("run").sh("echo >> once; exit 3").fails(3);
    assert_eq!(world.read("once"), "\n");

    up.client("run --retries 2")
        .sh("echo $GLEANER_ATTEMPT >> failing; exit 3")
        .fails(3);
    assert_eq!(world.read("failing"), "1\n2\n3\n");

    let mending = up
        .client("run --retries 5")
        .sh("echo try $GLEANER_ATTEMPT; [ $GLEANER_ATTEMPT = 2 ]");
    assert_eq!(mending.ok(), "try 1\ntry 2");
}

fn each_attempt_has_its_number_and_a_fresh_tmpdir(world: &World) {
    let up = up(world);
    let script = r#"ls -A "$TMPDIR" >> found; touch "$TMPDIR/litter" && echo "$TMPDIR" >> dirs
                    echo $GLEANER_JOB $GLEANER_ATTEMPT >> names; exit 1"#;
    up.client("run --retries 1 --name job")
        .uid(4321)
        .env("TMPDIR", world.dir())
        .sh(script)
        .fails(1);

    let id = text(&up.job("job")["id"]).to_owned();
    assert_eq!(world.read("names"), format!("{id} 1\n{id} 2\n"));
    assert_eq!(world.read("found"), "");
    let dirs = world.read("dirs");
    let dirs: Vec<_> = dirs.lines().collect();
    assert!(dirs.len() == 2 && dirs[0] != dirs[1], "{dirs:?}");
    wait_until("both are removed", || {
        !dirs.iter().any(|dir| std::path::Path::new(dir).exists())
    });
}

fn an_attempt_that_was_told_to_stop_is_no_success(world: &World) {
    let up = up(world);
    let run = up
        .client("run --name job --retries 3 --grace 1h")
        .workload("exit-on-term 0 touch ready stay")
        .spawn();
    world.wait_for_file("ready");
    up.client("kill job").ok();

    assert_eq!(run.wait().assert_code(143).stdout, "terminated\n");
    let job = up.job("job");
    assert_eq!(job["state"], "killed");
    assert_eq!(list(&job["attempts"]).len(), 1);
}

/// Runs a job whose first attempt is revoked, and whose later ones succeed.
fn revoke_once(world: &World, flags: &str) -> (Output, Value) {
    let up = world
        .up()
        .flag("--capacity", "cpus:2;mem:256")
        .flag("--resources", "cpus:2;mem:200");
    let up = up.fixed_pool("cpus:1;mem:200").start();
    let script = format!(
        "echo attempt $GLEANER_ATTEMPT; [ $GLEANER_ATTEMPT != 1 ] || exec {} workload exit-on-term 0 hold 130 touch held stay",
        world.workload_path().display()
    );
    let run = up
        .client("run --revocable --name job --mem 160M")
        .words(flags)
        .sh(&script)
        .spawn();
    world.wait_for_file("held");

    let service = up
        .client("run --mem 200M")
        .workload("grow 160 5 await done")
        .spawn();
    up.wait_for_job("job", "is revoked", |job| {
        job["attempts"][0]["revoked"] == true
    });
    world.touch("done");
    service.wait().assert_code(0);
    (run.wait(), up.job("job"))
}

fn a_revoked_job_is_queued_again_at_no_cost_in_retries(world: &World) {
    let (output, job) = revoke_once(world, "--retries 0");
    let output = output.assert_code(0).assert_stderr_has("revoked");
    assert_contains(&output.stdout, "attempt 2\n");
    assert_eq!(job["state"], "succeeded");
    assert_eq!(job["revocations"], 1);
}

fn no_requeue_makes_a_revocation_final(world: &World) {
    let (output, job) = revoke_once(world, "--no-requeue --retries 2");
    assert_ne!(output.assert_stderr_has("revoked").code, 0);
    assert_eq!(job["state"], "failed");
    assert_eq!(list(&job["attempts"]).len(), 1);
}
