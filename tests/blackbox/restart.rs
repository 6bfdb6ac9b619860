//! Tasks outlive their agent, and what the agent keeps on disk for them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups] =>
            tasks_outlive_a_stopped_agent,
            tasks_outlive_a_crashed_agent,
            a_job_lost_with_its_host_runs_again;
        [Cgroups, Host] =>
            a_follower_misses_nothing_across_a_restart,
            an_agent_finds_the_live_master_and_returns_to_it,
            a_kill_sent_to_an_absent_agent_arrives_later,
            a_state_directory_serves_one_agent_of_a_known_version,
            a_user_reaches_the_sandbox_of_a_closed_state_directory,
            short_tasks_leave_nothing_in_the_agent;
    }
}

fn cluster(world: &World) -> (Daemon, Daemon) {
    let master = world.master().start();
    let agent = master.agent().fixed_pool("cpus:1;mem:256").start();
    (master, agent)
}

fn entries(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

fn tasks_outlive_a_stopped_agent(world: &World) {
    tasks_outlive(world, |agent| drop(agent.stop()));
}

fn tasks_outlive_a_crashed_agent(world: &World) {
    tasks_outlive(world, Daemon::crash);
}

fn tasks_outlive(world: &World, end: fn(&Daemon)) {
    let (master, mut agent) = cluster(world);
    let run = |steps| master.client("run --detach --mem 64M").workload(steps).ok();
    let long = run("append starts long pid long await late");
    let short = run("append starts short pid short await early say bye exit 7");
    let (long_pid, short_pid) = (world.wait_for_pid("long"), world.wait_for_pid("short"));

    end(&agent);
    world.touch("early");
    wait_until("the short task has exited", || !is_alive(short_pid));
    agent.start_again();

    master.client("wait").arg(&short).fails(7);
    assert_eq!(master.client("logs").arg(&short).ok(), "bye");
    assert!(is_alive(long_pid));
    world.touch("late");
    master.client("wait").arg(long).ok();
    assert_eq!(world.read("starts").lines().count(), 2);
    assert_eq!(
        master.client("status --json").json()["hosts"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

fn a_follower_misses_nothing_across_a_restart(world: &World) {
    let (master, mut agent) = cluster(world);
    let steps = "say one await go say two touch said await done say three";
    let run = master.client("run --mem 64M").workload(steps).spawn();
    run.wait_for_stdout("one");
    agent.stop();
    world.touch("go");
    world.wait_for_file("said");
    agent.start_again();
    world.touch("done");
    assert_eq!(run.wait().assert_code(0).stdout, "one\ntwo\nthree\n");
}

fn an_agent_finds_the_live_master_and_returns_to_it(world: &World) {
    let mut master = world.master().start();
    let absent = world.path("absent.sock");
    let both = format!("{},{}", absent.display(), master.socket().display());
    let agent = master.agent().flag("--master", both);
    agent.fixed_pool("cpus:1;mem:256").start();
    let job = master.client("run --revocable --detach --mem 256M");
    let id = job.workload("pid task await go exit 7").ok();
    let pid = world.wait_for_pid("task");

    master.stop();
    world.touch("go");
    wait_until("the task has exited", || !is_alive(pid));
    master.start_again();
    master.client("wait").arg(id).fails(7);
    master.client("run --revocable --mem 256M -- true").ok();
}

fn a_kill_sent_to_an_absent_agent_arrives_later(world: &World) {
    let (master, mut agent) = cluster(world);
    let id = master
        .client("run --detach --mem 64M")
        .workload("exit-on-term 0 pid task stay")
        .ok();
    let pid = world.wait_for_pid("task");
    agent.stop();
    let kill = master.client("kill").arg(&id).spawn();
    agent.start_again();
    kill.wait().assert_code(0);
    assert_ne!(
        master.client("wait").arg(&id).output().code,
        0,
        "it was told to stop"
    );
    assert!(!is_alive(pid));
}

fn a_job_lost_with_its_host_runs_again(world: &World) {
    let (master, mut agent) = cluster(world);
    let job = master.client("run --revocable --detach --mem 64M");
    let id = job.workload("pid attempt%a await done").ok();
    let task = world.wait_for_pid("attempt1");
    let status = fs::read_to_string(format!("/proc/{task}/status")).unwrap();
    let supervisor = status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:"))
        .unwrap()
        .trim();

    agent.crash();
    world
        .command("sh")
        .args(["-c", &format!("kill -KILL {supervisor}")])
        .ok();
    agent.start_again();
    world.wait_for_pid("attempt2");
    assert!(!is_alive(task), "two attempts must never run at once");
    world.touch("done");
    master.client("wait").arg(id).ok();
}

fn a_state_directory_serves_one_agent_of_a_known_version(world: &World) {
    let (_master, agent) = cluster(world);
    let refusal = || {
        let output = agent.plan.command().output();
        assert_ne!(output.code, 0);
        output.stderr
    };
    assert_contains(&refusal(), "another agent is using");
    agent.stop();
    fs::write(agent.state_dir().join("agent.json"), r#"{"version": 999}"#).unwrap();
    assert_contains(&refusal(), "upgrade gleaner");
}

fn a_user_reaches_the_sandbox_of_a_closed_state_directory(world: &World) {
    let closed = world.path("closed");
    fs::create_dir(&closed).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    let up = world.up().flag("--state-dir", &closed).start();
    world.write("precious", "");

    let script = r#"cd "$MESOS_SANDBOX" && ln -s "$OLDPWD" "$TMPDIR/link" &&
        stat -c '%U %a' . "$TMPDIR" && echo "$TMPDIR""#;
    let output = up.client("run --mem 64M --user nobody").sh(script).ok();
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[..2], ["nobody 700"; 2]);
    let tmp = Path::new(lines[2]);
    assert!(!tmp.exists() && world.path("precious").exists());
    assert_eq!(
        fs::metadata(&closed).unwrap().permissions().mode() & 0o777,
        0o700
    );
    up.stop();
    assert!(
        !tmp.parent().unwrap().exists(),
        "nothing stays outside the state directory"
    );
}

fn short_tasks_leave_nothing_in_the_agent(world: &World) {
    let (master, agent) = cluster(world);
    let descriptors = || entries(Path::new(&format!("/proc/{}/fd", agent.pid())));
    let before = descriptors();
    let batch = master.client("run --revocable --detach --each - -- true");
    let id = batch.input("item\n".repeat(60)).ok();
    master.client("wait").arg(&id).ok();
    master.client("rm").arg(&id).ok();

    for dir in [
        "containers",
        "drafts",
        "kept-runs",
        "runs",
        "sandboxes",
        "tmp",
    ] {
        wait_until(&format!("{dir} is empty"), || {
            entries(&agent.state_dir().join(dir)) == 0
        });
    }
    wait_until("the descriptors are closed", || {
        descriptors() <= before + 10
    });
}
