//! Being woken by the kernel: PSI triggers, `memory.events` and v1's eventfds.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::kernel::{self, Held};

/// Stalls of 5% of a window. Without CAP_SYS_RESOURCE the window must be a multiple of 2 s.
const TRIGGERS: [&str; 2] = ["some 25000 500000\0", "some 100000 2000000\0"];

/// A set of the kernel's notifications. One that cannot be had is left out: whoever waits on
/// them also polls.
#[derive(Debug)]
pub struct Alarms {
    alarms: Vec<Alarm>,
    /// Steady reclaim would otherwise ring without a pause.
    rest: Duration,
}

#[derive(Debug)]
struct Alarm {
    source: Source,
    rang: Option<Instant>,
}

#[derive(Debug)]
enum Source {
    Trigger(File),
    Events(Held),
    Counter(EventFd),
}

impl Alarms {
    /// Each alarm is ignored for `rest` after it has rung.
    pub(crate) fn new(rest: Duration) -> Self {
        let alarms = Vec::new();
        Self { alarms, rest }
    }

    pub(crate) fn on_pressure(&mut self, path: &Path) {
        let register = |trigger: &str| {
            let mut file = OpenOptions::new().read(true).write(true).open(path).ok()?;
            file.write_all(trigger.as_bytes()).ok()?;
            Some(Source::Trigger(file))
        };
        self.add(TRIGGERS.into_iter().find_map(register));
    }

    pub(crate) fn on_events(&mut self, path: &Path) {
        let held = Held::open(path).filter(|held| held.read().is_ok());
        self.add(held.map(Source::Events));
    }

    /// Blocks for about 13 ms for a threshold.
    pub(crate) fn on_v1_event(&mut self, dir: &Path, name: &str, argument: &str) {
        let register = || {
            let events =
                EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
            let watched = File::open(dir.join(name)).ok()?;
            let request = format!("{} {} {argument}", events.as_raw_fd(), watched.as_raw_fd());
            kernel::write(&dir.join("cgroup.event_control"), request.trim_end()).ok()?;
            Some(Source::Counter(events))
        };
        self.add(register());
    }

    fn add(&mut self, source: Option<Source>) {
        (self.alarms).extend(source.map(|source| Alarm { source, rang: None }));
    }

    pub fn count(&self) -> usize {
        self.alarms.len()
    }

    /// Waits for an alarm, for `bell` to be readable, or for the timeout. True for an alarm.
    pub fn wait(&mut self, bell: Option<BorrowedFd<'_>>, timeout: Duration) -> bool {
        let rest = self.rest;
        let is_armed = |alarm: &Alarm| alarm.rang.is_none_or(|at| at.elapsed() >= rest);
        let armed: Vec<bool> = self.alarms.iter().map(is_armed).collect();
        let mut watched: Vec<PollFd> = (self.alarms.iter().zip(&armed))
            .filter(|(_, armed)| **armed)
            .map(|(alarm, _)| alarm.source.poll_fd())
            .chain(bell.map(|bell| PollFd::new(bell, PollFlags::POLLIN)))
            .collect();
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
        if !matches!(poll(&mut watched, timeout), Ok(1..)) {
            return false;
        }
        let answers: Vec<_> = watched.iter().map(PollFd::revents).collect();
        let (mut armed, mut answers, mut any) = (armed.into_iter(), answers.into_iter(), false);
        self.alarms.retain_mut(|alarm| {
            let answer = (armed.next() == Some(true)).then(|| answers.next().flatten());
            let Some(flags) = answer.flatten().filter(|flags| !flags.is_empty()) else {
                return true;
            };
            (alarm.rang, any) = (Some(Instant::now()), true);
            alarm.source.rearm(flags)
        });
        any
    }
}

impl Source {
    fn poll_fd(&self) -> PollFd<'_> {
        match self {
            Self::Trigger(file) | Self::Events(Held(file)) => {
                PollFd::new(file.as_fd(), PollFlags::POLLPRI)
            }
            Self::Counter(events) => PollFd::new(events.as_fd(), PollFlags::POLLIN),
        }
    }

    /// False if its cgroup has gone.
    fn rearm(&self, flags: PollFlags) -> bool {
        match self {
            Self::Trigger(_) => !flags.contains(PollFlags::POLLERR),
            Self::Events(held) => held.read().is_ok(),
            Self::Counter(events) => events.read().is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_rests_after_it_has_rung_and_is_not_lost() {
        let mut alarms = Alarms::new(Duration::from_secs(3600));
        let events = EventFd::from_value_and_flags(1, EfdFlags::EFD_NONBLOCK).unwrap();
        let mut ringer = File::from(events.as_fd().try_clone_to_owned().unwrap());
        alarms.add(Some(Source::Counter(events)));
        assert!(alarms.wait(None, Duration::ZERO));
        ringer.write_all(&1u64.to_ne_bytes()).unwrap();
        assert!(!alarms.wait(None, Duration::ZERO));
        alarms.rest = Duration::ZERO;
        assert!(alarms.wait(None, Duration::ZERO));
        assert!(!alarms.wait(None, Duration::ZERO));
    }
}
