//! Getting a killed task's memory back at once, on a host whose CPUs are busy.
//!
//! A process frees its memory on its own CPU time, and in the idle class it gets none. Once it
//! has begun to exit, neither `process_mrelease` nor a move to another cgroup reaches it.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::kill::BATCH;
use super::process::Process;
use super::{Cgroup, Controller, Version};
use crate::kernel;

/// The tier stays out of the idle class only while that frees memory. Shared memory is all
/// unmapped before any of it is freed.
const WITHOUT_PROGRESS: Duration = Duration::from_secs(1);
/// A victim that holds less is not worth disturbing anybody for.
const NEGLIGIBLE_BYTES: u64 = 4 << 20;
const LOOK: Duration = Duration::from_millis(2);

static RUSHES: AtomicU32 = AtomicU32::new(0);

/// Whether this process has taken the revocable tier out of the idle class on purpose.
pub(crate) fn is_rushing() -> bool {
    RUSHES.load(Ordering::SeqCst) > 0
}

/// Processes that have been sent SIGKILL.
pub(crate) struct Struck(Vec<Process>);

impl Cgroup {
    /// Sends SIGKILL, and waits for nothing: not even for the kernel's cgroup lock, which
    /// `cgroup.kill` takes and a move can hold for 25 ms. [`Self::hasten`] must follow.
    pub fn strike(&self) -> Struck {
        // v1's freezer keeps the victim from beginning to exit, and so within reach.
        if self.version == Version::V1 {
            let _ = self.set_frozen(true);
        }
        let mut struck = Vec::new();
        // What this misses, the kill that follows finds.
        let _ = self.each_batch(|batch| {
            (batch.iter()).for_each(|process| process.signal(Signal::SIGKILL));
            struck.extend(batch.into_iter().take(BATCH.saturating_sub(struck.len())));
            Ok(())
        });
        Struck(struck)
    }

    /// Frees what it can on the caller's CPU time, and gets the victims the CPU for the rest.
    /// It only hastens their end, so nothing that fails here is the kill's failure.
    pub fn hasten(&self, Struck(victims): Struck, refuge: Option<&Cgroup>) {
        // Whatever the tier gets then goes to the victims. The cgroup is about to be removed.
        let _ = self.set_weight(u64::MAX);
        victims.iter().for_each(Process::release_memory);
        if self.quota().is_some() {
            let _ = self.set_quota(None);
        }
        let is_alive = |process: &Process| process.has_exited() != Some(true);
        // The kernel does not list a process that is exiting, so an empty list may hide one.
        let mut out_of_reach = victims.is_empty();
        for process in victims.iter().filter(|it| is_alive(it)) {
            if let Some(refuge) = refuge {
                let _ = refuge.set(Controller::Cpu, "cgroup.procs", process.pid);
            }
            out_of_reach |= is_exiting(process.pid);
        }
        let _ = self.thaw();
        let held = || {
            let is_dying = victims.is_empty() || victims.iter().any(is_alive);
            (self.anonymous_bytes()).filter(|bytes| is_dying && *bytes > NEGLIGIBLE_BYTES)
        };
        if out_of_reach
            && let Some((tier, bytes)) = self.revocable_tier().zip(held())
            && tier.join("cpu.idle").exists()
        {
            rush(tier, bytes, held);
        }
    }

    fn anonymous_bytes(&self) -> Option<u64> {
        let stat = kernel::read(&self.file(Controller::Memory, "memory.stat")?).ok()?;
        let prefix = self.by_version("total_", "");
        let field = |key| kernel::keyed(&stat, &format!("{prefix}{key}"));
        field("active_anon")?.checked_add(field("inactive_anon")?)
    }

    /// A container is its child, or under systemd its grandchild.
    fn revocable_tier(&self) -> Option<&Path> {
        let mut above = self.dir(Controller::Cpu)?.ancestors().skip(1).take(2);
        above.find(|dir| {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("gleaner") && name.trim_end_matches(".slice").ends_with("revocable")
        })
    }
}

/// Whether a thread of it has begun to exit, and so may have been left behind by a move.
fn is_exiting(pid: i32) -> bool {
    const PF_EXITING: u64 = 4;
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"));
    let flags = |thread: std::fs::DirEntry| {
        let stat = kernel::read(&thread.path().join("stat")).ok()?;
        kernel::number(stat.rsplit_once(") ")?.1.split(' ').nth(6)?)
    };
    (threads.into_iter().flatten().flatten().take(BATCH))
        .filter_map(flags)
        .any(|flags| flags & PF_EXITING != 0)
}

/// Takes the tier out of the idle class until `held` gives `None` or stops falling. Unlike a
/// move, this takes effect at once and reaches a process that is already exiting.
fn rush(tier: &Path, mut least: u64, held: impl Fn() -> Option<u64>) {
    let idle = tier.join("cpu.idle");
    RUSHES.fetch_add(1, Ordering::SeqCst);
    let mut progress = Instant::now();
    while let Some(bytes) = held().filter(|_| progress.elapsed() < WITHOUT_PROGRESS) {
        if bytes < least {
            (least, progress) = (bytes, Instant::now());
        }
        // Another victim's rush may just have ended.
        if kernel::read_number(&idle) == Some(1) {
            let _ = kernel::write(&idle, 0);
        }
        sleep(LOOK);
    }
    // Should this fail, the repair of drift puts it right.
    let _ = kernel::write(&idle, 1);
    RUSHES.fetch_sub(1, Ordering::SeqCst);
}
