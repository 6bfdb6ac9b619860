//! The master's state behind a lock, and the thread that stores what changes.
//!
//! Any task may change the state. The thread then takes a step, commits its writes with one
//! sync however many changes there were, and only then sends its effects and lets replies go.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use tokio::sync::oneshot;

use super::routes::Routes;
use crate::clock::Now;
use crate::state::{State, Step};
use crate::store::{Store, StoreError};

/// The master is stopping, or can no longer store anything.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the master is stopping")]
pub struct Stopped;

impl From<Stopped> for tonic::Status {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable(stopped.to_string())
    }
}

/// Why a running master gave up.
#[derive(Debug, thiserror::Error)]
#[error("the master cannot go on: {0}")]
pub struct Failure(pub(super) String);

struct Inner {
    state: State,
    /// Steps that were taken early, for a reader, and have yet to be stored.
    taken: Vec<Result<Step, StoreError>>,
    waiting: Vec<oneshot::Sender<()>>,
    touched: bool,
    stopped: bool,
}

pub struct Hub {
    inner: Mutex<Inner>,
    wake: Condvar,
    pub routes: Routes,
}

impl Hub {
    pub fn new(state: State) -> Arc<Self> {
        let inner = Inner {
            state,
            taken: Vec::new(),
            waiting: Vec::new(),
            touched: true,
            stopped: false,
        };
        Arc::new(Self {
            inner: Mutex::new(inner),
            wake: Condvar::new(),
            routes: Routes::default(),
        })
    }

    fn enter(&self) -> Result<MutexGuard<'_, Inner>, Stopped> {
        let mut inner = self
            .inner
            .lock()
            .ok()
            .filter(|inner| !inner.stopped)
            .ok_or(Stopped)?;
        inner.touched = true;
        self.wake.notify_one();
        Ok(inner)
    }

    /// For a change that nobody is answered for.
    pub fn change<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> Result<T, Stopped> {
        Ok(change(&mut self.enter()?.state, Now::read()))
    }

    /// Returns once the change is stored.
    pub async fn commit<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> Result<T, Stopped> {
        self.once_stored(|inner, now| change(&mut inner.state, now))
            .await
    }

    /// Sees no half-handled event, and returns once what it saw is stored.
    pub async fn read<T>(&self, read: impl FnOnce(&State, Now) -> T) -> Result<T, Stopped> {
        self.once_stored(|inner, now| {
            let step = inner.state.step(now);
            inner.taken.push(step);
            read(&inner.state, now)
        })
        .await
    }

    async fn once_stored<T>(&self, act: impl FnOnce(&mut Inner, Now) -> T) -> Result<T, Stopped> {
        let (stored, wait) = oneshot::channel();
        let result = {
            let mut inner = self.enter()?;
            inner.waiting.push(stored);
            act(&mut inner, Now::read())
        };
        wait.await.map(|()| result).map_err(|_| Stopped)
    }

    /// Refuses further changes. The thread stores those already made, and ends.
    pub fn stop(&self) {
        if let Ok(mut inner) = self.enter() {
            inner.stopped = true;
        }
    }

    /// The storing thread.
    pub fn run(&self, mut store: Store) -> Result<(), Failure> {
        let result = self.store_until_stopped(&mut store);
        let mut inner = self
            .inner
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        inner.stopped = true;
        inner.waiting.clear();
        result
    }

    fn store_until_stopped(&self, store: &mut Store) -> Result<(), Failure> {
        loop {
            let mut inner = self
                .wait_for_work()
                .ok_or_else(|| Failure("a request left its state inconsistent".into()))?;
            inner.touched = false;
            let last = inner.state.step(Now::read());
            let (steps, waiting, stopped) = (
                std::mem::take(&mut inner.taken),
                std::mem::take(&mut inner.waiting),
                inner.stopped,
            );
            drop(inner);

            let failure = |error: StoreError| Failure(error.to_string());
            let (mut writes, mut effects) = (Vec::new(), Vec::new());
            for step in steps.into_iter().chain([last]) {
                let step = step.map_err(failure)?;
                writes.extend(step.writes);
                effects.extend(step.effects);
            }
            store.commit(&writes).map_err(failure)?;
            self.routes.send(effects);
            for reply in waiting {
                // A client that has gone needs no answer.
                let _ = reply.send(());
            }
            if stopped {
                return Ok(());
            }
        }
    }

    fn wait_for_work(&self) -> Option<MutexGuard<'_, Inner>> {
        let inner = self.inner.lock().ok()?;
        let idle = |inner: &mut Inner| !inner.touched;
        match inner.state.next_deadline() {
            Some(deadline) => Some(
                self.wake
                    .wait_timeout_while(
                        inner,
                        deadline.saturating_duration_since(Now::read().instant),
                        idle,
                    )
                    .ok()?
                    .0,
            ),
            None => self.wake.wait_while(inner, idle).ok(),
        }
    }
}
