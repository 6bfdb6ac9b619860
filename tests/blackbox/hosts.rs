//! One master and several agents. Each host is a UTS namespace with a node name of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::prelude::*;
use crate::jobs::{list, steady, text};

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Host] =>
            a_job_stays_on_the_submitting_host_unless_told_otherwise,
            a_host_with_no_agent_is_refused_with_the_choices,
            a_batch_spreads_over_hosts,
            a_host_that_lacks_the_user_is_skipped,
            a_job_that_no_host_can_run_fails_with_each_reason,
            an_unreachable_agents_job_is_not_run_again;
        [DirectCgroups, Namespaces, Host] => a_host_that_lacks_the_directory_or_program_is_skipped;
    }
}

/// The master runs on `home`, beside one of the agents.
fn master_and_home(world: &World) -> Daemon {
    let master = world.master().node_name("home").start();
    steady(master.agent()).node_name("home").start();
    master
}

fn remote(master: &Daemon, name: &str) -> DaemonPlan {
    steady(master.tcp_agent())
        .node_name(name)
        .switch("--allow-root")
}

fn at_home(master: &Daemon, words: &str) -> Cmd {
    master.client(words).node_name("home")
}

/// Takes every CPU of `home`, until the job `blocker` is killed.
fn block_home(master: &Daemon) {
    at_home(master, "run --detach --name blocker --cpus 2 -- sleep 900").ok();
    master.wait_for_state("blocker", "running");
}

fn host_of(master: &Daemon, job: &str) -> String {
    text(&master.job(job)["attempts"][0]["host"]).to_owned()
}

fn a_job_stays_on_the_submitting_host_unless_told_otherwise(world: &World) {
    let master = master_and_home(world);
    remote(&master, "away").start();
    block_home(&master);

    at_home(&master, "run --detach --name staying -- true").ok();
    for (name, flags) in [
        ("any", "--anywhere"),
        ("named", "--on away"),
        ("listed", "--on home,away"),
    ] {
        assert_eq!(
            at_home(&master, "run --name")
                .arg(name)
                .words(flags)
                .words("-- echo hello")
                .ok(),
            "hello"
        );
        assert_eq!(host_of(&master, name), "away");
    }
    assert_eq!(master.job("staying")["state"], "waiting");

    master.client("kill blocker").ok();
    master.client("wait staying").ok();
    assert_eq!(host_of(&master, "staying"), "home");
}

fn a_host_with_no_agent_is_refused_with_the_choices(world: &World) {
    let master = master_and_home(world);
    let refusal = master.client("run -- true").node_name("laptop").fails(125);
    for word in ["laptop", "--anywhere", "--on", "home"] {
        assert_contains(&refusal, word);
    }
    let refusal = at_home(&master, "run --on home,hoem -- true").fails(125);
    assert_contains(&refusal, "hoem");
    assert_eq!(master.client("ps --all --json").json(), json!([]));
}

fn a_batch_spreads_over_hosts(world: &World) {
    let master = master_and_home(world);
    remote(&master, "east").start();
    remote(&master, "west").start();
    assert_eq!(
        list(&master.client("status --json").json()["hosts"]).len(),
        3
    );

    // Each item takes a whole pool.
    let run = at_home(
        &master,
        "run --name batch --revocable --anywhere --cpus 2 --each -",
    );
    let run = run
        .input("1\n2\n3\n")
        .workload("touch {} await 1 await 2 await 3 say {}");
    let printed = run.ok();
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["1", "2", "3"]);
    let mut hosts = ["batch.1", "batch.2", "batch.3"].map(|item| host_of(&master, item));
    hosts.sort();
    assert_eq!(hosts, ["east", "home", "west"]);
}

/// `run` must be turned down by `away` for `reason`, and then run at home as its first attempt.
fn expect_skip(master: &Daemon, run: Cmd, reason: &str) {
    let run = run.spawn();
    run.wait_for_stderr("skipped away");
    assert_contains(&run.stderr(), reason);

    master.client("kill blocker").ok();
    assert_eq!(run.wait().assert_code(0).stdout, "1\n");
}

fn a_host_that_lacks_the_user_is_skipped(world: &World) {
    let master = master_and_home(world);
    remote(&master, "away").start();
    block_home(&master);
    let run = at_home(&master, "run --anywhere -- printenv GLEANER_ATTEMPT").uid(4321);
    expect_skip(&master, run, "no user");
}

fn a_host_that_lacks_the_directory_or_program_is_skipped(world: &World) {
    fs::create_dir_all(world.path("local/data")).unwrap();
    let program = world.write("local/program", "#!/bin/sh\necho $GLEANER_ATTEMPT\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let master = master_and_home(world);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            world.mount_private_tmpfs(world.path("local"));
            remote(&master, "away")
                .flag("--placement", "direct")
                .start();
        });
    });

    block_home(&master);
    let run = at_home(&master, "run --anywhere -- printenv GLEANER_ATTEMPT")
        .dir(world.path("local/data"));
    expect_skip(&master, run, "local/data");

    block_home(&master);
    expect_skip(
        &master,
        at_home(&master, "run --anywhere -- local/program"),
        "local/program",
    );
}

fn a_job_that_no_host_can_run_fails_with_each_reason(world: &World) {
    let master = master_and_home(world);
    remote(&master, "away").without("--allow-root").start();
    let output = at_home(&master, "run --anywhere --retries 3 -- no-such-program").output();
    assert_ne!(output.code, 0);
    for word in ["home: ", "no-such-program", "away: ", "--allow-root"] {
        assert_contains(&output.stderr, word);
    }
}

fn an_unreachable_agents_job_is_not_run_again(world: &World) {
    let master = world
        .master()
        .node_name("home")
        .flag("--agent-timeout", "2s")
        .start();
    let mut away = remote(&master, "away").start();
    let run = at_home(&master, "run --name job --revocable --anywhere");
    let run = run
        .workload("append starts %a touch ready await go say done")
        .spawn();
    world.wait_for_file("ready");

    away.crash();
    wait_until("the master gives up on the agent", || {
        let request = Request::post(master.address(), "/api/v1");
        let request = request.credential(master.operator_credential());
        let reply = request.json(&json!({"type": "GET_TASKS"})).send().json();
        reply["get_tasks"]["unreachable_tasks"][0].is_object()
    });
    steady(master.agent()).node_name("home").start();
    at_home(&master, "run --revocable --anywhere -- true").ok();

    world.touch("go");
    away.start_again();
    assert_eq!(run.wait().assert_code(0).stdout, "done\n");
    assert_eq!(world.read("starts"), "1\n");
}
