//! How much idle CPU becomes finished batch work, beside a service whose load rises and falls.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::figures::Figures;
use super::loads::TIDE;
use super::stage::{Gleaner, Stage, cpus};
use super::{rotated, rounds};
use crate::harness::prelude::*;

const HOST_MIB: u64 = 1024;
const SERVICE_MIB: u64 = 512;
const PERIOD: Duration = Duration::from_secs(8);
const MEASURED: Duration = Duration::from_secs(16);
const JOB_CPU: Duration = Duration::from_millis(600);
const JOB_MIB: u64 = 96;
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arm {
    StaticSplit,
    KillEverything,
    Gleaner,
}

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, V1, Alone] => batch_work_beside_a_tide;
    }
}

/// A job notes its CPU time a step at a time, so that what a kill destroys is known.
fn job_steps(name: &str) -> String {
    const STEPS: u32 = 20;
    let step = format!(
        "burn {} append progress {name} ",
        (JOB_CPU / STEPS).as_millis()
    );
    format!(
        "hold {JOB_MIB} {} append done {name}",
        step.repeat(STEPS as usize)
    )
}

fn batch_work_beside_a_tide(world: &World) {
    let (stage, mut figures) = (Stage::limited_to(world, HOST_MIB), Figures::default());
    for round in 0..rounds(5) {
        for arm in rotated(
            &[Arm::StaticSplit, Arm::KillEverything, Arm::Gleaner],
            round,
        ) {
            measure(&stage, arm, &mut figures);
        }
    }
    figures.print("Batch work beside a tide", 1);
}

fn measure(stage: &Stage, arm: Arm, figures: &mut Figures) {
    let (world, service) = (&stage.world, stage.group("service"));
    for file in ["progress", "done", "task"] {
        drop(std::fs::remove_file(world.path(file)));
    }
    let up = (arm == Arm::Gleaner).then(|| Gleaner(stage.gleaner().start()));
    let tide = format!("tide {} {SERVICE_MIB}", PERIOD.as_millis());
    let tide = world.workload(&tide).in_cgroup(&service.0).spawn();
    let start = Instant::now();
    let batch = match &up {
        Some(up) => under_gleaner(world, up),
        None => under_peer(stage, arm, &service.0),
    };
    let elapsed = start.elapsed().as_secs_f64();
    let idle = elapsed * cpus() as f64 - service.0.cpu_usage_usec() as f64 / 1e6;
    let (progress, done) = (world.read("progress"), world.read("done"));
    assert!(tide.is_running(), "the service was killed");
    drop(up);

    let was_lost = |name: &&str| batch.killed.iter().any(|killed| killed == name);
    let lost = progress.lines().filter(was_lost).count() as f64 / progress.lines().count() as f64;
    let row = format!("{arm:?}");
    figures.add(&row, "jobs finished", done.lines().count() as f64);
    figures.add(&row, "idle CPU used, %", 100.0 * batch.cpu_seconds / idle);
    figures.add(&row, "of that, lost to kills, %", 100.0 * lost);
}

struct Batch {
    cpu_seconds: f64,
    /// The names of attempts.
    killed: Vec<String>,
}

fn under_gleaner(world: &World, up: &Daemon) -> Batch {
    let run = format!(
        "run -d --revocable --mem {} --jobs {} --each -",
        JOB_MIB + 8,
        2 * cpus()
    );
    let items: String = (1..=200).map(|item| format!("{item}\n")).collect();
    let steps = format!("pid task {}", job_steps("{}.%a"));
    let started = Instant::now();
    let job = up.client(&run).input(items).workload(&steps).ok();
    let tier = Cgroup::of(world.wait_for_pid("task")).parent();
    sleep(MEASURED.saturating_sub(started.elapsed()));
    let cpu_seconds = tier.cpu_usage_usec() as f64 / 1e6;
    let mut killed = Vec::new();
    for item in up.job(&job)["items"].as_array().unwrap() {
        let attempts = item["attempts"].as_array().unwrap().iter();
        let revoked = attempts.filter(|attempt| attempt["revoked"] == true);
        killed.extend(revoked.map(|attempt| format!("{}.{}", item["number"], attempt["number"])));
    }
    Batch {
        cpu_seconds,
        killed,
    }
}

fn under_peer(stage: &Stage, arm: Arm, service: &Cgroup) -> Batch {
    let (world, group) = (&stage.world, stage.group("batch"));
    let cpus = cpus() as f64;
    let at_once = if arm == Arm::StaticSplit {
        // What the service's peak leaves.
        group.0.write(
            "cpu.cfs_quota_us",
            &format!("{:.0}", (1.0 - TIDE.1) * cpus * 1e5),
        );
        (HOST_MIB - SERVICE_MIB - 64) / JOB_MIB
    } else {
        group.0.write("cpu.shares", &format!("{:.0}", 10.0 * cpus));
        2 * super::stage::cpus() as u64
    };
    let (start, mut running, mut killed) =
        (Instant::now(), Vec::<(String, Process)>::new(), Vec::new());
    let (mut launched, mut last, mut overloaded) = (0, (start, service.cpu_usage_usec()), false);
    while start.elapsed() < MEASURED {
        // Mesos reads a load average of minutes. This tide is as much quicker as the reading is.
        if arm == Arm::KillEverything && last.0.elapsed() >= PERIOD / 40 {
            let now = (Instant::now(), service.cpu_usage_usec());
            overloaded =
                (now.1 - last.1) as f64 / 1e6 > 0.5 * cpus * (now.0 - last.0).as_secs_f64();
            last = now;
        }
        running.retain(|(_, job)| job.is_running());
        if overloaded {
            for (name, job) in running.drain(..) {
                job.signal(Signal::SIGKILL);
                killed.push(name);
            }
        } else if (running.len() as u64) < at_once {
            launched += 1;
            let name = launched.to_string();
            let job = world
                .workload(&job_steps(&name))
                .in_cgroup(&group.0)
                .spawn();
            running.push((name, job));
        }
        sleep(TICK);
    }
    let cpu_seconds = group.0.cpu_usage_usec() as f64 / 1e6;
    Batch {
        cpu_seconds,
        killed,
    }
}
