//! Files from a newer release, damaged files, and a second agent.

use std::fs;
use std::path::{Path, PathBuf};

use super::{
    cluster, container_of, entries, expect_one_exit, let_exit, refusal, running, warnings,
};
use crate::harness::prelude::*;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Host] =>
            a_newer_file_of_any_kind_is_refused_untouched,
            damaged_files_are_set_aside_and_the_rest_goes_on,
            a_damaged_identity_ends_no_task,
            a_second_agent_disturbs_nothing;
    }
}

const GARBAGE: &str = "{\"version\":1,\0\0\0";

fn record(master: &Daemon, agent: &Daemon, name: &str) -> PathBuf {
    agent
        .state_dir()
        .join("containers")
        .join(container_of(master, name))
}

fn outcome(master: &Daemon, agent: &Daemon, name: &str) -> PathBuf {
    let runs = agent.state_dir().join("kept-runs");
    runs.join(container_of(master, name)).join("outcome.json")
}

/// The contents of the files that `path` was set aside as.
fn set_aside(path: &Path) -> Vec<String> {
    let prefix = format!("{}.damaged-", path.display());
    let mut files = entries(path.parent().unwrap());
    files.retain(|file| file.to_str().unwrap().starts_with(&prefix));
    files
        .iter()
        .map(|file| fs::read_to_string(file).unwrap())
        .collect()
}

fn a_newer_file_of_any_kind_is_refused_untouched(world: &World) {
    const NEWER: &str = r#"{"version":2,"shape":"unknown"}"#;
    let (master, mut agent) = cluster(world);
    let stays = running(world, &master, "stays", "");
    running(world, &master, "ends", "");
    agent.stop();
    let_exit(world, "ends");
    for path in [
        agent.state_dir().join("agent.json"),
        agent.state_dir().join("cgroups.json"),
        record(&master, &agent, "stays"),
        outcome(&master, &agent, "ends"),
    ] {
        let original = fs::read(&path).unwrap();
        fs::write(&path, NEWER).unwrap();
        let message = refusal(&agent.plan);
        assert_contains(&message, "upgrade gleaner");
        assert_contains(&message, path.to_str().unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), NEWER);
        fs::write(&path, original).unwrap();
    }
    agent.start_again();
    expect_one_exit(world, &master, "ends");
    assert!(is_alive(stays));
}

fn damaged_files_are_set_aside_and_the_rest_goes_on(world: &World) {
    let (master, mut agent) = cluster(world);
    let names = ["no-record", "no-outcome", "sound"];
    let [unrecorded, ..] = names.map(|name| running(world, &master, name, ""));
    agent.crash();
    let_exit(world, "no-outcome");
    let damaged = [
        agent.state_dir().join("cgroups.json"),
        record(&master, &agent, "no-record"),
        outcome(&master, &agent, "no-outcome"),
    ];
    for path in &damaged {
        fs::write(path, GARBAGE).unwrap();
    }
    let sound = record(&master, &agent, "sound");
    fs::copy(&sound, sound.with_extension("bak")).unwrap();
    agent.start_again();

    master.client("wait no-record").fails(125);
    master.client("wait no-outcome").fails(125);
    assert!(
        !is_alive(unrecorded),
        "a task that is reported gone must be"
    );
    for path in &damaged {
        assert_contains(&agent.log(), &format!("{} is damaged", path.display()));
    }
    agent.stop();
    agent.start_again();
    assert_contains(&warnings(&master), "and 2 more; remove them");
    for path in &damaged {
        assert_eq!(set_aside(path), [GARBAGE]);
    }
    let_exit(world, "sound");
    expect_one_exit(world, &master, "sound");
    assert_eq!(world.read("starts").lines().count(), 3);
}

fn a_damaged_identity_ends_no_task(world: &World) {
    let (master, mut agent) = cluster(world);
    running(world, &master, "job", "");
    agent.stop();
    let path = agent.state_dir().join("agent.json");
    let backup = fs::read(&path).unwrap();
    fs::write(&path, GARBAGE).unwrap();
    // A service manager would try again at once.
    for _ in 0..2 {
        assert_contains(&refusal(&agent.plan), "restore it");
    }
    assert_eq!(set_aside(&path), [GARBAGE]);
    fs::write(&path, backup).unwrap();
    agent.start_again();
    let_exit(world, "job");
    expect_one_exit(world, &master, "job");
}

fn a_second_agent_disturbs_nothing(world: &World) {
    let (master, agent) = cluster(world);
    let cgroup = Cgroup::of(running(world, &master, "job", ""));
    let alias = world.path("alias");
    std::os::unix::fs::symlink(agent.state_dir(), &alias).unwrap();
    let second = master
        .agent()
        .flag("--state-dir", alias)
        .flag("--max-pids", "9");
    assert_contains(&refusal(&second), "another agent is using");
    assert_eq!(cgroup.read("pids.max"), "4096");
    let_exit(world, "job");
    expect_one_exit(world, &master, "job");
}
