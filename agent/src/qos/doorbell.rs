//! A bell for a thread that also waits on the kernel's alarms.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gleaner_isolator::Alarms;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::bell::Wake;

pub(crate) struct Doorbell {
    /// Without it the thread hears of things at its next look.
    rings: Option<EventFd>,
    closed: AtomicBool,
}

impl Default for Doorbell {
    fn default() -> Self {
        Self {
            rings: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok(),
            closed: AtomicBool::new(false),
        }
    }
}

impl Doorbell {
    pub fn ring(&self) {
        if let Some(rings) = &self.rings {
            let _ = rings.write(1);
        }
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.ring();
    }

    pub fn wait(&self, alarms: &mut Alarms, timeout: Duration) -> Wake {
        let alarmed = alarms.wait(self.rings.as_ref().map(AsFd::as_fd), timeout);
        let rung = self.rings.as_ref().is_some_and(|it| it.read().is_ok());
        if self.closed.load(Ordering::SeqCst) {
            Wake::Closed
        } else if alarmed || rung {
            Wake::Rung
        } else {
            Wake::TimedOut
        }
    }
}
