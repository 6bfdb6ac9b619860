//! Signalling and killing everything in a cgroup.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::process::Process;
use super::{Cgroup, Controller, Version, subtree};
use crate::error::{Error, Result, UnlessGone};
use crate::{kernel, waiting};

const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Time for a victim to die unaided, which is cheaper than moving it.
const UNAIDED: Duration = Duration::from_millis(1);

/// The most pidfds open at once.
pub(super) const BATCH: usize = 256;

impl Cgroup {
    /// The processes in this cgroup and beneath it.
    pub fn members(&self) -> Result<BTreeSet<i32>> {
        let mut members = BTreeSet::new();
        // A victim's move leaves it in these, unless they are mounted with `cpu`.
        let steady = [
            Controller::Freezer,
            Controller::Pids,
            Controller::Memory,
            Controller::Cpu,
        ];
        let Some(top) = steady
            .into_iter()
            .find_map(|controller| self.dir(controller))
        else {
            return Ok(members);
        };
        for dir in subtree(top)? {
            members.extend(listed_in(&dir)?);
        }
        Ok(members)
    }

    /// The processes in this very cgroup, in any hierarchy.
    pub fn own_members(&self) -> Result<BTreeSet<i32>> {
        self.paths().try_fold(BTreeSet::new(), |mut members, dir| {
            members.extend(listed_in(dir)?);
            Ok(members)
        })
    }

    /// Sends SIGTERM to every process, and wakes those that are stopped so that they see it.
    pub fn terminate(&self) -> Result<()> {
        self.each_batch(|batch| {
            for process in batch {
                process.signal(Signal::SIGTERM);
                process.signal(Signal::SIGCONT);
            }
            Ok(())
        })?;
        self.thaw()
    }

    /// Kills every process, and blocks until all are dead.
    ///
    /// A killed process in the idle class gets no CPU to die on while the host is busy. Given a
    /// `refuge` outside that class, those that linger are moved there.
    pub fn kill(&self, refuge: Option<&Cgroup>) -> Result<()> {
        let mut moved = Vec::new();
        let mut first_round = true;
        let all_dead = waiting::until(KILL_PATIENCE, || {
            moved.retain(|process: &Process| process.has_exited() == Some(false));
            if self.members()?.is_empty() {
                return Ok(moved.is_empty());
            }
            self.send_kill(!std::mem::take(&mut first_round))?;
            self.each_batch(|batch| {
                // It may have been forked since, and only the doomed may leave the cgroup.
                batch
                    .iter()
                    .for_each(|process| process.signal(Signal::SIGKILL));
                batch.iter().for_each(Process::release_memory);
                if let Some(refuge) = refuge {
                    let lingering = refuge.shelter(batch)?;
                    moved.extend(
                        lingering
                            .into_iter()
                            .take(BATCH.saturating_sub(moved.len())),
                    );
                }
                Ok(())
            })?;
            Ok(false)
        })?;
        if all_dead {
            return Ok(());
        }
        Err(Error::Unworkable(format!(
            "processes of {} still live {} s after SIGKILL; they may be waiting for a disk or a network file system",
            self.paths()
                .next()
                .map(|path| path.display().to_string())
                .unwrap_or_default(),
            KILL_PATIENCE.as_secs()
        )))
    }

    /// Freezing stops forks from outrunning the signals, but delays the first of them.
    fn send_kill(&self, freeze: bool) -> Result<()> {
        if self.version == Version::V2
            && self
                .set(Controller::Freezer, "cgroup.kill", 1)
                .unless_gone()?
                != Some(false)
        {
            return Ok(());
        }
        if freeze {
            self.set_frozen(true)?;
        }
        let sent = self.each_batch(|batch| {
            batch
                .iter()
                .for_each(|process| process.signal(Signal::SIGKILL));
            Ok(())
        });
        // On v1 a frozen process does not die, whoever froze it.
        self.thaw().and(sent)
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        if !frozen {
            return self.thaw();
        }
        let (name, value) = self.by_version(("freezer.state", "FROZEN"), ("cgroup.freeze", "1"));
        (self.set(Controller::Freezer, name, value).unless_gone()).map(drop)
    }

    pub(super) fn thaw(&self) -> Result<()> {
        let Some(top) = self.dir(Controller::Freezer) else {
            return Ok(());
        };
        let (name, thawed) = self.by_version(("freezer.state", "THAWED"), ("cgroup.freeze", "0"));
        subtree(top)?.iter().try_for_each(|dir| {
            kernel::write(&dir.join(name), thawed)
                .unless_gone()
                .map(drop)
        })
    }

    /// Moves here those of the killed processes that linger, and returns them.
    fn shelter(&self, mut victims: Vec<Process>) -> Result<Vec<Process>> {
        let is_alive = |process: &Process| process.has_exited() != Some(true);
        waiting::until(UNAIDED, || Ok(!victims.iter().any(is_alive)))?;
        // The move only hastens the end, so its failure is none of the kill's.
        victims.retain(|process| {
            is_alive(process)
                && self
                    .set(Controller::Cpu, "cgroup.procs", process.pid)
                    .is_ok()
        });
        Ok(victims)
    }

    /// Visits the members. One that is still listed after its pidfd was opened is either
    /// ours or dead, whatever has become of its pid.
    pub(super) fn each_batch(
        &self,
        mut visit: impl FnMut(Vec<Process>) -> Result<()>,
    ) -> Result<()> {
        let listed: Vec<i32> = self.members()?.into_iter().collect();
        for pids in listed.chunks(BATCH) {
            let mut batch: Vec<Process> = pids.iter().copied().filter_map(Process::open).collect();
            let confirmed = self.members()?;
            batch.retain(|process| confirmed.contains(&process.pid));
            visit(batch)?;
        }
        Ok(())
    }
}

fn listed_in(dir: &Path) -> Result<Vec<i32>> {
    let listed = match kernel::read(&dir.join("cgroup.procs")) {
        // A threaded cgroup's processes are listed by its parent.
        Err(error) if error.is(Errno::EOPNOTSUPP) => None,
        listed => listed.unless_gone()?,
    };
    let pids = listed
        .iter()
        .flat_map(|text| text.lines())
        .flat_map(str::parse::<i32>);
    // A process in another pid namespace is listed as 0.
    Ok(pids.filter(|pid| *pid > 0).collect())
}
