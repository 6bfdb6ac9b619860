//! Waits on one of the isolator's event descriptors.

use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const POLL: Duration = Duration::from_millis(200);

/// Without a descriptor it polls.
#[derive(Default)]
pub(crate) struct Changes(Option<AsyncFd<OwnedFd>>);

impl Changes {
    pub fn on(descriptor: Option<OwnedFd>) -> Self {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let register = |fd| unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        Self(descriptor.and_then(|fd| register(fd).ok()))
    }

    /// The caller must then read the source, which drains the descriptor. Cancel safe.
    pub async fn next(&self) {
        if let Some(descriptor) = &self.0
            && let Ok(mut ready) = descriptor.readable().await
        {
            return ready.clear_ready();
        }
        tokio::time::sleep(POLL).await;
    }

    pub fn take(&mut self) -> Option<OwnedFd> {
        self.0.take().map(AsyncFd::into_inner)
    }
}
