//! Jobs run exactly once while daemons are killed and paused at random.
//!
//! `BLACKBOX_CHAOS_JOBS` and `BLACKBOX_CHAOS_SEED` change the size and the order of the faults.

use std::collections::BTreeMap;

use super::fleet::{self, Store, client, leader};
use crate::harness::prelude::*;

/// One fault for about so many jobs.
const JOBS_PER_FAULT: usize = 25;

pub fn tests() -> Vec<Test> {
    tests! {
        [Cgroups, Namespaces, Host] => every_job_runs_once_on_sqlite;
        [Cgroups, Namespaces, Etcd] => every_job_runs_once_on_etcd;
    }
}

fn every_job_runs_once_on_sqlite(world: &World) {
    every_job_runs_once(world, &Store::sqlite(world), 1);
}

fn every_job_runs_once_on_etcd(world: &World) {
    every_job_runs_once(world, &Store::etcd(world, 3), 2);
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillLeader,
    PauseLeader,
    PauseEtcd,
}

fn every_job_runs_once(world: &World, store: &Store, masters: u16) {
    let jobs = setting("BLACKBOX_CHAOS_JOBS", 150);
    let mut seed = setting("BLACKBOX_CHAOS_SEED", 1) as u64;
    let mut below = |bound: usize| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(seed >> 40).unwrap() % bound
    };
    let mut masters = store.masters(masters);
    let mut agents = [
        fleet::agent(&masters).start(),
        fleet::agent(&masters).start(),
    ];
    let script = "echo $GLEANER_ITEM >> ran; sleep 0.1; exit $((GLEANER_ITEM % 7))";
    client(&masters, "run -d --name chaos --mem 32 --jobs 6 --each -")
        .input(fleet::numbers(jobs))
        .sh(script)
        .ok();

    let ran = || world.read("ran").lines().count();
    let progress = |more: usize| {
        let goal = (ran() + more).min(jobs);
        wait_until("more jobs have run", || ran() >= goal);
    };
    let kinds = &[
        Fault::KillAgent,
        Fault::KillLeader,
        Fault::PauseLeader,
        Fault::PauseEtcd,
    ][..if store.etcd.is_empty() { 2 } else { 4 }];
    let mut faults = BTreeMap::<Fault, usize>::new();
    for round in 0.. {
        progress(1 + below(JOBS_PER_FAULT));
        if ran() >= jobs {
            break;
        }
        // Each kind comes once before chance takes over.
        let fault = kinds[if round < kinds.len() {
            round
        } else {
            below(kinds.len())
        }];
        *faults.entry(fault).or_default() += 1;
        match fault {
            Fault::KillAgent => {
                let agent = &mut agents[below(2)];
                agent.crash();
                agent.start_again();
            }
            Fault::KillLeader => {
                let lead = leader(&masters);
                masters[lead].crash();
                masters[lead].start_again();
            }
            Fault::PauseLeader => {
                let lead = leader(&masters);
                masters[lead].signal(Signal::SIGSTOP);
                leader(std::slice::from_ref(&masters[1 - lead]));
                masters[lead].signal(Signal::SIGCONT);
            }
            Fault::PauseEtcd => {
                let member = &store.etcd[below(store.etcd.len())];
                member.signal(Signal::SIGSTOP);
                // More than are running, so some must be stored without that member.
                progress(8);
                member.signal(Signal::SIGCONT);
            }
        }
    }

    client(&masters, "wait chaos").fails(1);
    let mut ran: Vec<usize> = world
        .read("ran")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    ran.sort_unstable();
    assert_eq!(ran, (1..=jobs).collect::<Vec<_>>());
    let batch = client(&masters, "ps --json chaos").json();
    let codes: Vec<_> = batch[0]["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["exit_code"].clone())
        .collect();
    assert_eq!(
        codes,
        (1..=jobs)
            .map(|number| json!(number % 7))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        faults.len(),
        kinds.len(),
        "the jobs ran out before each kind of fault had come"
    );
    if std::env::var_os("BLACKBOX_CHAOS_JOBS").is_some() {
        println!("{jobs} jobs ran once each through {faults:?}");
    }
}
