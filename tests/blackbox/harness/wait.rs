//! Waiting on conditions, with one deadline for all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::needs::Place;

/// Set by SIGINT and SIGTERM, so that tests fail and clean up instead of dying.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// How long any one thing may take. Only a failing test waits this long.
pub fn patience() -> Duration {
    match Place::current() {
        Some(Place::Guest) => Duration::from_secs(180),
        _ => Duration::from_secs(60),
    }
}

/// Polls until `probe` gives a value or patience runs out. Cleaning up uses this, so an
/// interruption does not cut it short.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    let deadline = start + patience();
    loop {
        let asked = Instant::now();
        if let Some(value) = probe() {
            return Some(value);
        }
        if asked > deadline {
            return None;
        }
        // A costly probe, such as a client under emulation, must leave CPU for what it awaits.
        let pause = (start.elapsed() / 10).min(Duration::from_millis(100));
        sleep(
            pause
                .max(asked.elapsed())
                .clamp(Duration::from_millis(2), Duration::from_secs(1)),
        );
    }
}

/// Waits until `probe` gives a value. `what` completes "timed out waiting until ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let found = poll(|| {
        assert!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        probe()
    });
    match found {
        Some(value) => value,
        None => panic!("timed out waiting until {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}
