//! `ps`, `status`, `logs`, `wait`, `kill`, `retry` and `rm`, and finding the master.

use super::{list, steady, text, up};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            a_detached_job_is_listed_read_and_awaited,
            logs_follows_to_the_end_and_ctrl_c_leaves_the_job,
            a_job_goes_by_its_id_a_prefix_or_its_name,
            kill_sends_sigterm_then_sigkill,
            retry_runs_an_ended_job_again_and_rm_forgets_it,
            status_shows_what_is_allocated_and_lent;
        [Host] => a_name_cannot_steer_the_terminal, an_unknown_job_is_an_error_that_names_it;
        [Namespaces, Host] => clients_find_a_local_master_with_no_setting;
    }
}

fn a_detached_job_is_listed_read_and_awaited(world: &World) {
    let up = up(world);
    let run = up.client("run --detach --name nightly --mem 64M --cpus 0.5");
    let started = run
        .workload("say out warn err touch ready await go exit 7")
        .output()
        .assert_code(0);
    let id = started.stdout.strip_suffix('\n').unwrap();
    assert_eq!(started.stderr, "");
    world.wait_for_file("ready");

    let job = up.wait_for_state(id, "running");
    assert_eq!(
        [&job["id"], &job["name"], &job["user"]],
        [id, "nightly", "root"]
    );
    assert_eq!(job["size"], json!({"cpus": 0.5, "mem_bytes": 64 << 20}));
    let table = up.client("ps").ok();
    for cell in [id, "nightly", "running", "64 MiB"] {
        assert_contains(&table, cell);
    }
    wait_until("logs shows the output so far", || {
        let logs = up.client("logs").arg(id).output().assert_code(0);
        (logs.stdout.as_str(), logs.stderr.as_str()) == ("out\n", "err\n")
    });

    let wait = up.client("wait").arg(id).spawn();
    world.touch("go");
    assert_eq!(wait.wait().assert_code(7).stdout, "");
    up.client("wait").arg(id).fails(7);
    assert_eq!(up.client("logs").arg(id).ok(), "out");
    assert_eq!(up.client("ps --json").json(), json!([]));
    assert_eq!(up.client("ps --all --json").json()[0]["exit_code"], 7);
}

fn logs_follows_to_the_end_and_ctrl_c_leaves_the_job(world: &World) {
    let up = up(world);
    up.client("run --detach --name job")
        .workload("say before await go say after")
        .ok();
    let followers = [(); 2].map(|()| up.client("logs -f job").spawn());
    followers
        .iter()
        .for_each(|follower| follower.wait_for_stdout("before"));

    followers[0].signal(Signal::SIGINT);
    followers[0].wait();
    world.touch("go");
    assert_eq!(followers[1].wait().assert_code(0).stdout, "before\nafter\n");
    up.client("wait job").ok();
}

fn a_job_goes_by_its_id_a_prefix_or_its_name(world: &World) {
    let up = up(world);
    let id = up.client("run --detach --name greeting -- echo hello").ok();
    for target in [&id, &id[..id.len() - 1], "greeting"] {
        up.client("wait").arg(target).ok();
        assert_eq!(up.client("logs").arg(target).ok(), "hello");
    }
}

fn kill_sends_sigterm_then_sigkill(world: &World) {
    let up = up(world);
    let script = "trap 'touch warned' TERM; echo $$ > task; while :; do sleep 0.1; done";
    up.client("run --detach --name job --grace 1h")
        .sh(script)
        .ok();
    let task = world.wait_for_pid("task");

    up.client("kill job").ok();
    world.wait_for_file("warned");
    assert!(is_alive(task));

    up.client("kill --grace 100ms job").ok();
    up.client("wait job").fails(137);
    assert!(!is_alive(task));
    up.client("kill job").ok();
}

fn retry_runs_an_ended_job_again_and_rm_forgets_it(world: &World) {
    let up = up(world);
    up.client("run --name job")
        .sh("echo attempt $GLEANER_ATTEMPT; [ -e mended ]")
        .fails(1);
    world.touch("mended");
    assert_eq!(up.client("retry job").ok(), "attempt 2");

    up.client("run --detach --name busy -- sleep 900").ok();
    assert_contains(&up.client("rm busy job").fails(1), "kill");
    let left = up.client("ps --all --json").json();
    assert_eq!(
        list(&left)
            .iter()
            .map(|job| text(&job["name"]))
            .collect::<Vec<_>>(),
        ["busy"]
    );
}

fn status_shows_what_is_allocated_and_lent(world: &World) {
    let up = steady(world.up()).flag("--hostname", "alpha").start();
    up.client("run --detach --name service --cpus 0.5 --mem 100M -- sleep 900")
        .ok();
    up.client("run --detach --name crunch --revocable --cpus 1 --mem 64M -- sleep 900")
        .ok();
    for name in ["service", "crunch"] {
        up.wait_for_state(name, "running");
    }

    let size = |cpus: f64, mebibytes: u64| json!({"cpus": cpus, "mem_bytes": mebibytes << 20});
    let status = up.client("status --json").json();
    let host = &status["hosts"][0];
    assert_eq!(host["capacity"], size(2.0, 1024));
    assert_eq!(host["regular"], size(2.0, 512));
    assert_eq!(host["allocated"], size(0.5, 100));
    assert_eq!(host["pool"], size(2.0, 256));
    assert_eq!(host["lent"], size(1.0, 64));
    assert_eq!(status["counts"]["running"], 2);
    let table = up.client("status").ok();
    assert_contains(&table, "alpha");
    assert_contains(&table, "256 MiB");
}

fn a_name_cannot_steer_the_terminal(world: &World) {
    let master = world.master().start();
    let id = master
        .client("run --detach --")
        .args(["./\x1b[2Jprogram", "\x1b]0;title\x07"])
        .ok();
    for shown in [
        master.client("ps").ok(),
        master.client("ps").arg(id).ok(),
        master.log(),
    ] {
        assert!(!shown.contains(['\x1b', '\x07']), "{shown:?}");
    }
}

fn an_unknown_job_is_an_error_that_names_it(world: &World) {
    let master = world.master().start();
    for (command, code) in [
        ("ps", 1),
        ("logs", 1),
        ("kill", 1),
        ("rm", 1),
        ("wait", 125),
        ("retry", 125),
    ] {
        assert_contains(
            &master.client(command).arg("../missing").fails(code),
            "../missing",
        );
    }
}

fn clients_find_a_local_master_with_no_setting(world: &World) {
    // A user's own socket may be in /tmp.
    world.mount_private_tmpfs("/run");
    world.mount_private_tmpfs("/tmp");
    let status = || world.gleaner("status").env_remove("GLEANER_MASTER");
    assert_contains(&status().fails(1), "gleaner up");

    let master = world.master().without("--socket").start();
    status().ok();
    status().uid(4321).ok();

    master.crash();
    assert_contains(&status().fails(1), "gleaner up");
}
