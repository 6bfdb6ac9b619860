//! Keeps what the estimator has learned in the state directory.

use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use gleaner_estimator::{Adaptive, AdaptiveSettings, Estimator};

use crate::disk::StateDir;

/// A young estimator learns fast, so saves start close together and grow apart.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What was learned can be learned again, so no fault in it keeps the agent from starting.
pub(super) fn recall(state: &StateDir, settings: AdaptiveSettings) -> Adaptive {
    let path = state.estimator_path();
    let why = match state.read_estimator() {
        Ok(None) => return Adaptive::new(settings),
        Ok(Some(saved)) => match Adaptive::restore(settings, &saved) {
            Ok(estimator) => {
                tracing::info!("the estimator goes on from {}", path.display());
                return estimator;
            }
            Err(error) => error.to_string(),
        },
        Err(error) => error.to_string(),
    };
    let fate = match state.set_estimator_aside() {
        Ok(aside) => format!("it is kept as {}", aside.display()),
        Err(error) => error.to_string(),
    };
    tracing::warn!(
        "the estimator starts cold, since {} cannot be used: {why}; {fate}",
        path.display()
    );
    Adaptive::new(settings)
}

/// Hands states to a thread that writes them, so that a slow disk delays no sample.
pub(super) struct Saver {
    queue: SyncSender<Vec<u8>>,
    pause: Duration,
    due: Instant,
}

impl Saver {
    /// Returns when `work` has, and all that it handed over is written.
    pub fn during(state: &StateDir, work: impl FnOnce(Self)) {
        let (queue, states) = mpsc::sync_channel::<Vec<u8>>(1);
        let write = move || {
            let mut was_failing = false;
            for saved in states {
                let result = state.store_estimator(&saved);
                if let (false, Err(error)) = (was_failing, &result) {
                    tracing::warn!("a restart would lose what the estimator has learned: {error}");
                }
                was_failing = result.is_err();
            }
        };
        thread::scope(|scope| {
            let writer = thread::Builder::new().name("gleaner-save".to_owned());
            if let Err(error) = writer.spawn_scoped(scope, write) {
                tracing::warn!("what the estimator learns will not be saved: {error}");
            }
            work(Self {
                queue,
                pause: FIRST_PAUSE,
                due: Instant::now() + FIRST_PAUSE,
            });
        });
    }

    pub fn save_if_due(&mut self, estimator: &dyn Estimator) {
        if Instant::now() < self.due {
            return;
        }
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.due = Instant::now() + self.pause;
        if let Some(saved) = estimator.save() {
            // If the disk is still busy with earlier ones, the next will do.
            drop(self.queue.try_send(saved));
        }
    }

    pub fn save_last(self, estimator: &dyn Estimator) {
        if let Some(saved) = estimator.save() {
            drop(self.queue.send(saved));
        }
    }
}
