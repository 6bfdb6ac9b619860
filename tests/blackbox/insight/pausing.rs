//! `pause` and `resume`.

use super::{host, wait_for_why};
use crate::harness::prelude::*;
use crate::jobs::steady;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            a_pause_outlasts_both_daemons_until_resume,
            only_an_operator_pauses_and_only_the_host_that_is_named;
    }
}

fn a_pause_outlasts_both_daemons_until_resume(world: &World) {
    let mut master = world.master().start();
    let mut agent = steady(master.agent()).start();
    master
        .client("pause")
        .output()
        .assert_stderr_has("lends nothing");
    agent.wait_for_log("lending is paused");
    let job = master.client("run -r -d").workload("touch lent").ok();

    master.crash();
    agent.crash();
    master.start_again();
    agent.start_again();
    agent.wait_for_log("lending is paused");
    master
        .client("pause")
        .output()
        .assert_stderr_has("paused already");
    master.client("run --mem 32M -- true").ok();
    wait_for_why(&master, &job, "user \"root\" paused lending");
    let paused = host(&master);
    assert_eq!(
        (&paused["paused"], &paused["pool"]["mem_bytes"]),
        (&json!(true), &json!(0))
    );
    assert!(!world.path("lent").exists());

    master.client("resume").ok();
    master.client("wait").arg(job).ok();
    master
        .client("resume")
        .output()
        .assert_stderr_has("was not paused");
}

fn only_an_operator_pauses_and_only_the_host_that_is_named(world: &World) {
    let master = world.master().start();
    assert_contains(&master.client("pause").fails(1), "no agent has joined");
    let _agents =
        ["db.east", "db.west"].map(|name| steady(master.agent()).flag("--hostname", name).start());
    assert_contains(
        &master.client("pause db.east").uid(1234).fails(1),
        "may not pause",
    );
    assert_contains(&master.client("pause db").fails(1), "ambiguous");
    assert_contains(&master.client("pause web").fails(1), "no agent is called");
    master.client("pause db.west").ok();
    assert_contains(
        &master.client("resume db.west").uid(1234).fails(1),
        "may not pause",
    );
    let status = master.client("status --json").json();
    assert_eq!(
        [0, 1].map(|index| &status["hosts"][index]["paused"]),
        [false, true]
    );
}
