//! Waiting for what the kernel does not announce.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::error::Result;

/// Asks until the answer is yes, at growing intervals. False if `patience` ran out first.
pub(crate) fn until(patience: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    let mut pause = Duration::from_micros(250);
    while !done()? {
        if start.elapsed() >= patience {
            return Ok(false);
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    Ok(true)
}

/// Our locks guard caches, which a panic elsewhere leaves usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
