//! Benchmarks and the soak. They are listed only with `BLACKBOX_MEASURE` set.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::fleet::{self, Store, client, leader};
use crate::harness::prelude::*;
use crate::mesos::client::{Kind, Scheduler, framework};

const ROUNDS: usize = 5;

pub fn tests() -> Vec<Test> {
    if std::env::var_os("BLACKBOX_MEASURE").is_none() {
        return Vec::new();
    }
    tests! {
        [Cgroups, Namespaces, Alone] => bench_agent_restart_with_200_tasks, soak;
        [Cgroups, Namespaces, Etcd, Alone] => bench_failover_to_first_offer;
    }
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!(
        "{what}: median {:.2?}, from {:.2?} to {:.2?}",
        times[times.len() / 2],
        times[0],
        times[times.len() - 1]
    );
}

/// From the start of the process until the master has welcomed it, beside an agent with no tasks.
fn bench_agent_restart_with_200_tasks(world: &World) {
    let masters = Store::sqlite(world).masters(1);
    let mut agents = ["empty", "full"].map(|name| {
        fleet::agent(&masters)
            .flag("--hostname", name)
            .flag("--capacity", "cpus:2;mem:4096")
            .start()
    });
    client(&masters, "run -d --on full --cpus 0.01 --mem 8 --each -")
        .input(fleet::numbers(200))
        .sh("echo $$ >> pids; exec sleep 900")
        .ok();
    wait_until("200 tasks run", || {
        world.read("pids").lines().count() == 200
    });
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (agent, times) in agents.iter_mut().zip(&mut times) {
            agent.crash();
            let start = Instant::now();
            agent.start_again();
            times.push(start.elapsed());
        }
    }
    assert_eq!(
        world
            .read("pids")
            .lines()
            .filter(|pid| is_alive(pid.parse().unwrap()))
            .count(),
        200
    );
    let [empty, full] = times;
    report("an agent with no tasks is back in", empty);
    report("an agent with 200 tasks is back in", full);
}

fn bench_failover_to_first_offer(world: &World) {
    let mut masters = Store::etcd(world, 3).masters(3);
    fleet::agent(&masters).start();
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let old = leader(&masters);
        let start = Instant::now();
        masters[old].crash();
        Scheduler::subscribe(&masters[leader(&masters)], &framework("bench", &[]))
            .offer(Kind::Regular);
        times.push(start.elapsed());
        masters[old].start_again();
    }
    report(
        "from the leader's SIGKILL to the next one's first offer",
        times,
    );
}

fn bytes_under(path: &Path) -> u64 {
    let own = fs::symlink_metadata(path).map_or(0, |metadata| metadata.len());
    own + fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| bytes_under(&entry.path()))
        .sum::<u64>()
}

/// Each with how much it may drift, beyond a tenth.
fn gauges(name: &str, daemon: &Daemon) -> [(String, u64, u64); 3] {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let memory = status
        .lines()
        .find_map(|line| {
            line.strip_prefix("RssAnon:")?
                .trim()
                .strip_suffix(" kB")?
                .parse()
                .ok()
        })
        .unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
        .unwrap()
        .count() as u64;
    [
        (format!("{name} anonymous memory, KiB"), memory, 1024),
        (format!("{name} descriptors"), descriptors, 2),
        (
            format!("{name} state, KiB"),
            bytes_under(daemon.state_dir()) / 1024,
            256,
        ),
    ]
}

/// Batches that succeed, fail, time out and are killed, for `BLACKBOX_SOAK_MINUTES`.
fn soak(world: &World) {
    let minutes: u64 =
        std::env::var("BLACKBOX_SOAK_MINUTES").map_or(30, |minutes| minutes.parse().unwrap());
    let masters = Store::sqlite(world).masters(1);
    let agent = fleet::agent(&masters).flag("--output-limit", "1M").start();
    client(&masters, "run -d --name chatty")
        .sh("while head -c 100000 /dev/zero; do sleep 1; done")
        .ok();
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(60 * minutes) {
        let script = "echo $GLEANER_ITEM; sleep 0.3; [ $GLEANER_ITEM != 9 ] || sleep 9; exit $((GLEANER_ITEM % 2))";
        client(
            &masters,
            "run -r --name round --jobs 2 --timeout 2s --each -",
        )
        .input(fleet::numbers(40))
        .sh(script)
        .fails(1);
        client(&masters, "run -d --name victim -- sleep 100").ok();
        client(&masters, "kill victim").ok();
        client(&masters, "wait victim").output();
        client(&masters, "rm round victim").ok();
        drop(Scheduler::subscribe(&masters[0], &framework("visitor", &[])).offer(Kind::Regular));
        let cgroups = ("cgroups".to_owned(), world.cgroup().tree().len() as u64, 0);
        samples.push(
            [
                &gauges("master", &masters[0])[..],
                &gauges("agent", &agent),
                &[cgroups],
            ]
            .concat(),
        );
    }
    client(&masters, "kill chatty").ok();

    // The first half fills the histories, which are capped.
    println!(
        "{} tasks in {minutes} minutes; medians of each quarter:",
        samples.len() * 41
    );
    let mut grown = Vec::new();
    for (index, (name, _, slack)) in samples[0].iter().enumerate() {
        let median = |quarter: usize| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut values: Vec<u64> = part.iter().map(|sample| sample[index].1).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        let quarters = [0, 1, 2, 3].map(median);
        println!("{name}: {quarters:?}");
        if quarters[3] > quarters[2] + quarters[2] / 10 + slack {
            grown.push(name);
        }
    }
    assert!(grown.is_empty(), "still growing: {grown:?}");
}
