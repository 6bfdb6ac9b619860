//! A queue that is bounded in bytes, and whose sender never waits.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What any item weighs beyond its payload.
const OVERHEAD_BYTES: usize = 1024;

pub(super) type Share = OwnedSemaphorePermit;
pub(super) type Receiver<T> = mpsc::UnboundedReceiver<(T, Share)>;

#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub fn take(&self, bytes: usize) -> Option<Share> {
        let bytes = u32::try_from(bytes + OVERHEAD_BYTES).ok()?;
        Arc::clone(&self.0).try_acquire_many_owned(bytes).ok()
    }
}

#[derive(Clone)]
pub(super) struct Sender<T> {
    items: mpsc::UnboundedSender<(T, Share)>,
    budget: Budget,
}

pub(super) fn channel<T>(bytes: usize) -> (Sender<T>, Receiver<T>) {
    let ((items, receiver), budget) = (mpsc::unbounded_channel(), Budget::new(bytes));
    (Sender { items, budget }, receiver)
}

impl<T> Sender<T> {
    /// False if there is no room, or no receiver.
    pub fn send(&self, item: T, bytes: usize) -> bool {
        let share = self.budget.take(bytes);
        share.is_some_and(|share| self.items.send((item, share)).is_ok())
    }

    pub async fn closed(&self) {
        self.items.closed().await;
    }
}
