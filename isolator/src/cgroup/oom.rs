//! Noticing an OOM kill in a container, and whose limit caused it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::{Cgroup, Controller, Version};
use crate::error::{Attempt, Result};
use crate::kernel::{self, Held};
use crate::records::Oom;

/// v1 announces an OOM before it has chosen a victim, so the count is watched for a while.
const ALERT_FOR: Duration = Duration::from_secs(1);
const WHILE_ALERT: Duration = Duration::from_millis(5);

/// v1 does not announce the whole machine's OOM at all.
const WHILE_CALM: Duration = Duration::from_secs(2);

pub(crate) struct OomWatch {
    counters: Held,
    v1: Option<Announcements>,
}

/// v1 announces an OOM to the cgroup whose limit was hit and to all beneath it. So one that
/// the container heard of and its tier did not was the container's own.
struct Announcements {
    to_container: Listener,
    to_tier: Listener,
    latest: Option<Instant>,
}

struct Listener {
    events: EventFd,
    heard: u64,
}

impl Listener {
    fn register(dir: &Path) -> Result<Self> {
        let events = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .attempt("watch for OOM in", dir)?;
        let control =
            File::open(dir.join("memory.oom_control")).attempt("watch for OOM in", dir)?;
        let request = format!("{} {}", events.as_raw_fd(), control.as_raw_fd());
        kernel::write(&dir.join("cgroup.event_control"), request)?;
        Ok(Self { events, heard: 0 })
    }

    fn hears_more(&mut self) -> bool {
        let more = self.events.read().unwrap_or(0);
        self.heard += more;
        more > 0
    }
}

impl OomWatch {
    /// `None` without a memory controller.
    pub fn start(container: &Cgroup) -> Option<Self> {
        let dir = container.dir(Controller::Memory)?;
        let counters =
            Held::open(&dir.join(container.by_version("memory.oom_control", "memory.events")))?;
        // Real-time kernels refuse to register. The kill is then still counted at the end.
        let announcements = || {
            let to_tier = Listener::register(dir.parent()?).ok()?;
            Some(Announcements {
                to_container: Listener::register(dir).ok()?,
                to_tier,
                latest: None,
            })
        };
        let v1 = if container.version == Version::V1 {
            announcements()
        } else {
            None
        };
        Some(Self { counters, v1 })
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        match &self.v1 {
            Some(v1) => PollFd::new(v1.to_container.events.as_fd(), PollFlags::POLLIN),
            None => PollFd::new(self.counters.0.as_fd(), PollFlags::POLLPRI),
        }
    }

    /// How soon to check even if the descriptor stays quiet.
    pub fn check_within(&self) -> Option<Duration> {
        let alert = self
            .v1
            .as_ref()?
            .latest
            .is_some_and(|latest| latest.elapsed() < ALERT_FOR);
        Some(if alert { WHILE_ALERT } else { WHILE_CALM })
    }

    /// An error means that the cgroup has gone.
    pub fn check(&mut self) -> std::io::Result<Option<Oom>> {
        let counters = self.counters.read()?;
        let counted = |key| kernel::keyed(&counters, key).is_some_and(|count| count > 0);
        let own_limit = match &mut self.v1 {
            Some(v1) => {
                if v1.to_container.hears_more() {
                    v1.latest = Some(Instant::now());
                }
                v1.to_tier.hears_more();
                v1.to_container.heard > v1.to_tier.heard
            }
            None => counted("oom"),
        };
        Ok(counted("oom_kill").then_some(if own_limit {
            Oom::OwnLimit
        } else {
            Oom::Outside
        }))
    }
}
