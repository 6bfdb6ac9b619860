//! `run` feels like running the command oneself.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::up;
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            streams_stay_apart_and_the_exit_code_is_the_commands,
            user_directory_and_environment_are_the_callers,
            env_and_workdir_override_the_callers,
            arguments_arrive_byte_for_byte,
            a_program_that_cannot_run_exits_as_in_a_shell,
            ctrl_c_ends_the_task,
            a_second_ctrl_c_ends_a_task_that_ignores_the_first,
            without_mem_gleaner_chooses_a_size;
        [Host] => without_a_master_run_fails_and_names_the_address;
    }
}

fn streams_stay_apart_and_the_exit_code_is_the_commands(world: &World) {
    let up = up(world);
    for run in ["run", "run --revocable"] {
        let output = up
            .client(run)
            .sh("echo out; echo err >&2; printf 'no newline'; exit 42")
            .output();
        let output = output.assert_code(42);
        assert_eq!(output.stdout, "out\nno newline");
        assert_eq!(super::output::without_notices(&output.stderr), "err\n");
    }
    up.client("run")
        .sh("kill -USR1 $$")
        .fails(128 + Signal::SIGUSR1 as i32);
}

fn user_directory_and_environment_are_the_callers(world: &World) {
    let up = up(world);
    let gleaner = world.gleaner_path().display();
    let report =
        "id -u; id -g; pwd; umask; echo \"$GREETING|$HOME|$PATH\"; cat; echo ${DAEMONS_OWN-unset}";
    for uid in [0, 4321] {
        let shell = |script: &str| {
            let script = format!("umask 027; {script}");
            let command = world.command("sh").args(["-c", &script]).uid(uid);
            command
                .env("GLEANER_MASTER", up.socket())
                .env("GREETING", "a b\n=c")
                .env("REPORT", report)
        };
        let directly = shell("sh -c \"$REPORT\"").ok();
        let as_a_job = shell(&format!("{gleaner} run -- sh -c \"$REPORT\""))
            .input("not for the job")
            .ok();
        assert_eq!(as_a_job, directly);
    }
}

fn env_and_workdir_override_the_callers(world: &World) {
    let up = super::steady(world.up())
        .env("DAEMONS_OWN", "secret")
        .start();
    fs::create_dir(world.path("sub")).unwrap();
    let run = up
        .client("run --env A=new --env B=x=y --workdir sub")
        .env("A", "old");
    let printed = run.sh("echo $A $B ${DAEMONS_OWN-unset}; pwd").ok();
    assert_eq!(
        printed,
        format!("new x=y unset\n{}", world.path("sub").display())
    );
}

fn arguments_arrive_byte_for_byte(world: &World) {
    let up = up(world);
    let arguments: [&[u8]; 6] = [b"", b"a b", b"$(touch read)", b"*", b"--mem", b"caf\xe9\n"];
    let run = up
        .client("run -- printf [%s]")
        .args(arguments.map(OsStr::from_bytes))
        .spawn();
    run.wait().assert_code(0);
    assert_eq!(
        run.stdout_bytes(),
        b"[][a b][$(touch read)][*][--mem][caf\xe9\n]"
    );
}

fn a_program_that_cannot_run_exits_as_in_a_shell(world: &World) {
    let up = up(world);
    world.write("plain-file", "");
    assert_contains(
        &up.client("run -- no-such-program").fails(127),
        "no-such-program",
    );
    assert_contains(&up.client("run -- ./plain-file").fails(126), "plain-file");
    assert_contains(
        &up.client("run --workdir no-such-dir -- true").fails(125),
        "no-such-dir",
    );
}

fn ctrl_c_ends_the_task(world: &World) {
    let up = up(world);
    let (mut terminal, run) = Terminal::run(
        up.client("run --name job")
            .workload("exit-on-term 0 pid task say ready stay"),
    );
    terminal.wait_for("ready");
    let task = world.wait_for_pid("task");

    terminal.press_ctrl_c();
    run.wait().assert_code(130);
    assert!(!is_alive(task), "the task outlived `run`");
    assert_contains(&terminal.shown(), "terminated");
    assert_eq!(up.job("job")["state"], "killed");
}

fn a_second_ctrl_c_ends_a_task_that_ignores_the_first(world: &World) {
    let up = up(world);
    let run = up
        .client("run --grace 1h")
        .workload("ignore-term pid task stay")
        .spawn();
    let task = world.wait_for_pid("task");

    run.signal(Signal::SIGINT);
    run.wait_for_stderr("Ctrl-C");
    assert!(is_alive(task));
    run.signal(Signal::SIGINT);
    run.wait().assert_code(130);
    wait_until("the task is gone", || !is_alive(task));
}

fn without_mem_gleaner_chooses_a_size(world: &World) {
    let up = up(world);
    up.client("run --detach --name job")
        .workload("pid task stay")
        .ok();
    let limit = Cgroup::of(world.wait_for_pid("task")).memory_limit();
    // It is charged little, and may grow to all of the host's regular memory.
    assert_eq!(limit, Some(512 << 20));
    assert_eq!(up.job("job")["size"]["mem_bytes"], 64 << 20);
}

fn without_a_master_run_fails_and_names_the_address(world: &World) {
    assert_contains(&world.gleaner("run -- true").fails(125), "absent.sock");
}
