//! What one user, job or reader must not be able to do to another.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Stdio;

use crate::harness::prelude::*;

const STRANGER: u32 = 60123;

pub fn tests() -> Vec<Test> {
    tests! {
        [Root, Host] => root_keeps_no_state_where_another_user_could_change_it;
        [Cgroups, Host] =>
            cleaning_up_deletes_only_what_the_tasks_user_could,
            a_stalled_onlooker_does_not_hold_a_task_up,
            a_job_that_outgrows_the_pool_fails_instead_of_looping;
        [Cgroups, Host] => a_slow_reader_gets_every_attempt;
    }
}

fn root_keeps_no_state_where_another_user_could_change_it(world: &World) {
    let theirs = world.path("theirs");
    fs::create_dir(&theirs).unwrap();
    chown(&theirs, Some(STRANGER), None).unwrap();
    let master = world.master().start();
    for plan in [world.up(), world.master(), master.agent()] {
        let beneath = plan.clone().flag("--state-dir", theirs.join("state"));
        assert_contains(
            &beneath.command().fails(1),
            "theirs belongs to another user",
        );
    }
    assert_eq!(fs::read_dir(&theirs).unwrap().count(), 0);
    let open = world.master().flag("--state-dir", world.dir());
    assert_contains(&open.command().fails(1), "can be written by anyone");
}

fn cleaning_up_deletes_only_what_the_tasks_user_could(world: &World) {
    let up = world.up().start();
    fs::create_dir_all(world.path("project/closed")).unwrap();
    world.write("project/closed/precious", "root's");
    fs::set_permissions(
        world.path("project/closed"),
        fs::Permissions::from_mode(0o700),
    )
    .unwrap();
    chown(world.path("project"), Some(STRANGER), Some(STRANGER)).unwrap();

    let script = "mv project $TMPDIR; cd $TMPDIR; mkdir -p own/a; touch own/a/b; chmod 0 own/a own .; echo $TMPDIR";
    let tmp = up.client("run").uid(STRANGER).sh(script).ok();
    let names = || {
        world
            .command("find")
            .arg(&tmp)
            .words("-printf %f,")
            .output()
            .stdout
    };
    wait_until("the user's own files are gone", || {
        !names().split(',').any(|name| name == "own" || name == "b")
    });
    up.stop();
    assert_contains(&names(), "precious");
}

fn a_stalled_onlooker_does_not_hold_a_task_up(world: &World) {
    let up = world.up().flag("--output-limit", "1M").start();
    up.client("run -d --name job")
        .workload("say first await go flood 16 touch done")
        .ok();
    let onlooker = up.client("logs -f job").stdout(Stdio::piped()).spawn();
    let mut unread = onlooker.take_stdout();
    std::io::Read::read_exact(&mut unread, &mut [0; 5]).unwrap();
    world.touch("go");
    world.wait_for_file("done");
}

fn a_job_that_outgrows_the_pool_fails_instead_of_looping(world: &World) {
    let up = world.up().fixed_pool("cpus:1;mem:64").start();
    for flags in ["run --revocable", "run --revocable --mem 64"] {
        let error = up.client(flags).workload("hold 150").fails(137);
        assert_contains(&error, "out of memory at its limit of 64 MiB");
    }
}

fn a_slow_reader_gets_every_attempt(world: &World) {
    let up = world.up().start();
    let script = "echo attempt $GLEANER_ATTEMPT; seq 30000; touch ran$GLEANER_ATTEMPT; [ $GLEANER_ATTEMPT = 12 ]";
    let run = up
        .client("run --retries 11")
        .sh(script)
        .stdout(Stdio::piped())
        .spawn();
    world.wait_for_file("ran12");
    let output = std::io::read_to_string(run.take_stdout()).unwrap();
    assert_eq!(output.matches("attempt").count(), 12);
    run.wait().assert_code(0);
}
