//! Mounts a task's volumes, in a mount namespace that only the task has.
//!
//! The host never sees these mounts, so nothing that cleans up after a task can reach a volume.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use super::spec::Command;
use crate::records::{LaunchFailure, LaunchFailureKind};
use crate::users::{Credentials, effective_uid};

const NONE: Option<&Path> = None;

/// The later steps of a launch believe what they find there.
const KERNEL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeMount {
    pub source: OsString,
    /// From the working directory, unless it is absolute.
    pub target: String,
    pub read_only: bool,
}

pub(super) fn mount_all(command: &Command) -> Result<(), LaunchFailure> {
    if command.volumes.is_empty() {
        return Ok(());
    }
    enter_namespace().map_err(|cause| {
        LaunchFailure::other(format!(
            "cannot make a mount namespace for its volumes: {cause}; the agent needs CAP_SYS_ADMIN, or user namespaces"
        ))
    })?;
    let failed = |cause| LaunchFailure::other(format!("cannot prepare its volumes: {cause}"));
    // All of them first, since a volume may cover the way to the next one's data.
    let sources = command.volumes.iter().map(prepare);
    let sources: Vec<File> = sources.collect::<Result<_, _>>().map_err(failed)?;
    for (volume, source) in command.volumes.iter().zip(sources) {
        let target = command.workdir.join(&volume.target);
        let find = || mount_point(&command.workdir, Path::new(&volume.target));
        let attached = as_user(&command.user, find)
            .and_then(|point| Ok(bind(path_of(&source).as_ref(), path_of(&point).as_ref())?));
        attached.map_err(|cause| LaunchFailure {
            kind: LaunchFailureKind::NoDirectory,
            message: format!(
                "cannot mount a volume on {target:?}: {cause}; choose a directory that exists, or one that the task's user can make"
            ),
        })?;
    }
    Ok(())
}

fn enter_namespace() -> io::Result<()> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    match unshare(CloneFlags::CLONE_NEWNS) {
        // The rights that this gives end at `exec`.
        Err(Errno::EPERM) if !uid.is_root() => {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        }
        unshared => unshared?,
    }
    Ok(mount(
        NONE,
        "/",
        NONE,
        MsFlags::MS_REC | MsFlags::MS_SLAVE,
        NONE,
    )?)
}

/// Gives the data its flags where no task can interfere. A mount of it elsewhere inherits them.
fn prepare(volume: &VolumeMount) -> io::Result<File> {
    let source = Path::new(&volume.source);
    bind(source, source)?;
    let was = statvfs(source)?.flags();
    let mut flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    flags.set(
        MsFlags::MS_RDONLY,
        volume.read_only || was.contains(FsFlags::ST_RDONLY),
    );
    flags.set(MsFlags::MS_NOEXEC, was.contains(FsFlags::ST_NOEXEC));
    mount(NONE, source, NONE, flags, NONE)?;
    open(source)
}

/// A missing working directory is not made: the job belongs on another host.
fn mount_point(workdir: &Path, target: &Path) -> io::Result<File> {
    let mut point = enter(AT_FDCWD, workdir)?;
    for part in target.iter().map(Path::new) {
        point = match enter(point.as_fd(), part) {
            Err(Errno::ENOENT) => match mkdirat(&point, part, Mode::from_bits_truncate(0o777)) {
                Ok(()) | Err(Errno::EEXIST) => enter(point.as_fd(), part)?,
                Err(error) => return Err(error.into()),
            },
            entered => entered?,
        };
    }
    let found = fs::read_link(path_of(&point))?;
    if found == Path::new("/") || KERNEL_DIRECTORIES.iter().any(|it| found.starts_with(it)) {
        return Err(io::Error::other("it is /, or within /dev, /proc or /sys"));
    }
    Ok(point)
}

/// Follows no link such as `/proc/PID/root`, which this process may follow and its user may not.
fn enter(from: BorrowedFd<'_>, path: &Path) -> nix::Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let how = OpenHow::new()
        .flags(flags)
        .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let opened = match openat2(from, path, how) {
        // An old kernel, or a container's system call filter.
        Err(Errno::ENOSYS | Errno::EPERM) => openat(from, path, flags, Mode::empty()),
        opened => opened,
    };
    opened.map(File::from)
}

/// With the user's rights to files, so that a path gains them nothing.
fn as_user<T>(user: &Credentials, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if effective_uid() != 0 || user.uid == 0 {
        return work();
    }
    let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
    unistd::setgroups(&groups)?;
    let (gid, uid) = (
        unistd::setfsgid(user.gid.into()),
        unistd::setfsuid(user.uid.into()),
    );
    // These calls report no errors, only the id that was in force.
    let done = if unistd::setfsuid(user.uid.into()).as_raw() == user.uid {
        work()
    } else {
        Err(Errno::EPERM.into())
    };
    unistd::setfsuid(uid);
    unistd::setfsgid(gid);
    done
}

fn open(directory: &Path) -> io::Result<File> {
    let flags = libc::O_PATH | libc::O_DIRECTORY;
    OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(directory)
}

/// Names the very directory that was opened, whatever has become of its path.
fn path_of(directory: &File) -> String {
    format!("/proc/self/fd/{}", directory.as_raw_fd())
}

fn bind(from: &Path, to: &Path) -> nix::Result<()> {
    mount(Some(from), to, NONE, MsFlags::MS_BIND, NONE)
}
