//! What the service manager is told. Without one, none of this does anything.

use std::convert::Infallible;

use sd_notify::NotifyState;

/// Several in each of the watchdog's periods, so that one slow round is forgiven.
const FEEDS_PER_PERIOD: u32 = 4;

pub fn is_present() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    let mut states = vec![NotifyState::Reloading];
    states.extend(NotifyState::monotonic_usec_now());
    tell(&states);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Feeds the watchdog after each pulse of the control loop, and at no other time.
pub async fn feed_watchdog<F: Future<Output = ()>>(pulse: F) {
    let Some(period) = sd_notify::watchdog_enabled() else {
        match std::future::pending::<Infallible>().await {}
    };
    pulse.await;
    tell(&[NotifyState::Watchdog]);
    tokio::time::sleep(period / FEEDS_PER_PERIOD).await;
}

fn tell(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
