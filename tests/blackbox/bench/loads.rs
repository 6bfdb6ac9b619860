//! The benchmarks' own steps for [`crate::workloads`].
//!
//! | step | what it does |
//! |---|---|
//! | `ask SERVICE PORT MILLISECONDS` | sends open-loop load, and prints its p99 |
//! | `thrash MIB` | writes all over that much memory in the background |
//! | `stream FILE PART PARTS` | reads the file round and round in the background, from that part on |
//! | `map MIB KIND THREADS` | takes `plain`, `huge` or `shared` memory as fast as it can, and prints the seconds |
//! | `burn MILLISECONDS` | uses that much CPU time |
//! | `tide MILLISECONDS MIB` | for ever, a load that rises and falls with that period, up to that much memory |
//! | `oom-score N` | sets its own `oom_score_adj` |

use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::services::Service;
use super::{requests, stage};
use crate::workloads::{Steps, forever};

const MIB: usize = 1 << 20;
const PAGE: usize = 4096;

/// The share of the CPUs that `tide` takes, at its lowest and its highest.
pub const TIDE: (f64, f64) = (0.1, 0.7);

pub fn take(step: &str, steps: &mut Steps) {
    let time = |steps: &mut Steps| Duration::from_millis(steps.number());
    match step {
        "ask" => requests::generate(Service::named(&steps.word()), steps.number(), time(steps)),
        "thrash" => thrash(steps.number()),
        "stream" => stream(&steps.word(), steps.number(), steps.number()),
        "map" => map(steps.number(), &steps.word(), steps.number()),
        "burn" => burn(time(steps)),
        "tide" => tide(time(steps), steps.number()),
        "oom-score" => fs::write("/proc/self/oom_score_adj", steps.word()).unwrap(),
        unknown => panic!("{unknown} is not a step"),
    }
}

fn thrash(mebibytes: usize) {
    let (mut memory, mut random) = (vec![1_u8; mebibytes * MIB], fastrand::Rng::with_seed(1));
    forever(move || {
        let place = random.usize(..memory.len());
        black_box(&mut memory)[place] ^= 1;
    });
}

fn stream(path: &str, part: u64, parts: u64) {
    let (file, mut block) = (File::open(path).unwrap(), vec![0; MIB]);
    let length = file.metadata().unwrap().len();
    let mut offset = length / parts * part;
    forever(move || offset = (offset + file.read_at(&mut block, offset).unwrap() as u64) % length);
}

fn map(mebibytes: usize, kind: &str, threads: usize) {
    let bytes = mebibytes * MIB / threads;
    let sharing = if kind == "shared" {
        libc::MAP_SHARED
    } else {
        libc::MAP_PRIVATE
    };
    let advice = if kind == "huge" {
        libc::MADV_HUGEPAGE
    } else {
        libc::MADV_NOHUGEPAGE
    };
    // SAFETY: each thread writes only within a new mapping of its own, which is never unmapped.
    let take = || unsafe {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let start = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            access,
            sharing | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        libc::madvise(start, bytes, advice);
        for offset in (0..bytes).step_by(PAGE) {
            start.cast::<u8>().add(offset).write_volatile(1);
        }
    };
    let start = Instant::now();
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(take))));
    println!("{}", start.elapsed().as_secs_f64());
}

fn burn(time: Duration) {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let until = used() + time;
    while used() < until {
        (0..2000).for_each(|count| _ = black_box(count));
    }
}

fn tide(period: Duration, mebibytes: usize) {
    const SLICE: Duration = Duration::from_millis(10);
    let start = Instant::now();
    let level = move || {
        let angle = start.elapsed().div_duration_f64(period) * std::f64::consts::TAU;
        (1.0 - angle.cos()) / 2.0
    };
    for _ in 0..stage::cpus() {
        forever(move || {
            let began = Instant::now();
            burn(SLICE.mul_f64(TIDE.0 + (TIDE.1 - TIDE.0) * level()));
            thread::sleep(SLICE.saturating_sub(began.elapsed()));
        });
    }
    let mut held = Vec::new();
    loop {
        let wanted =
            (0..mebibytes).take_while(|count| (*count as f64) < level() * mebibytes as f64);
        held.resize_with(wanted.count(), || vec![1_u8; MIB]);
        thread::sleep(SLICE);
    }
}
