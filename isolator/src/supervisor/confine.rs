//! What is taken from a task that runs as root.
//!
//! Any other user is kept from the agent's state and from cgroup files by their modes. Root owns
//! them, so its task gets a view of the mounts in which they are hidden or read-only.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};
use procfs::process::Process;

use crate::error::{Attempt, Error, Result};

const NONE: Option<&Path> = None;

/// The parts of /proc that change the whole kernel.
const KERNEL_SETTINGS: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];

/// Whether this process may give a task its own mounts, which a container often forbids.
pub(crate) fn is_possible() -> bool {
    // The namespace belongs to the thread, and ends with it.
    std::thread::Builder::new()
        .spawn(|| own_mounts().is_ok())
        .is_ok_and(|thread| thread.join().unwrap_or(false))
}

/// Where that is not possible it does nothing: the agent has said so at its start.
pub(super) fn restrict_view(hidden: &[PathBuf]) -> Result<()> {
    match own_mounts() {
        Err(Errno::EPERM | Errno::EACCES) => return Ok(()),
        made => made.attempt("make a mount namespace for", "/")?,
    }
    let mounts = Process::myself()
        .and_then(|process| process.mountinfo())
        .map_err(|error| Error::Unworkable(format!("cannot list the mounts: {error}")))?;
    for point in mounts {
        if matches!(point.fs_type.as_str(), "cgroup" | "cgroup2" | "sysfs") {
            match make_read_only(&point.mount_point) {
                // Another mount lies over it, so the task cannot reach it either.
                Err(Errno::ENOENT | Errno::EINVAL) => {}
                made => made.attempt("protect", &point.mount_point)?,
            }
        }
    }
    for path in KERNEL_SETTINGS
        .map(Path::new)
        .into_iter()
        .filter(|it| it.exists())
    {
        bind(path, path)
            .and_then(|()| make_read_only(path))
            .attempt("protect", path)?;
    }
    hidden
        .iter()
        .try_for_each(|path| hide(path).attempt("hide", path))
}

/// It limits what any later `exec` can grant.
pub(super) fn empty_bounding_set() {
    for capability in 0..64_usize {
        // SAFETY: the call takes only integers. It fails past the last capability, and without
        // CAP_SETPCAP. With no new privileges, the empty sets below are then enough.
        if unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0_usize, 0_usize, 0_usize) } < 0
        {
            break;
        }
    }
}

/// Empties the effective, permitted and inheritable sets.
pub(super) fn clear_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: version 3 reads a header of two words and two sets of three.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) })
        .map(drop)
}

/// The host's later mounts still come in, and none of ours goes out.
fn own_mounts() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

fn bind(from: &Path, to: &Path) -> nix::Result<()> {
    mount(
        Some(from),
        to,
        NONE,
        MsFlags::MS_BIND | MsFlags::MS_REC,
        NONE,
    )
}

fn make_read_only(point: &Path) -> nix::Result<()> {
    // A user namespace refuses a remount that would drop one of these.
    let was = statvfs(point)?.flags();
    let kept = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let flags = kept
        .into_iter()
        .filter_map(|(old, new)| was.contains(old).then_some(new))
        .fold(
            MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY,
            MsFlags::union,
        );
    mount(NONE, point, NONE, flags, NONE)
}

/// A file then reads as empty. A directory shows only what is open to other users.
fn hide(path: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(path) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(_) => return Ok(bind(Path::new("/dev/null"), path)?),
    };
    // What is renamed or removed meanwhile is the agent's own business.
    let open = |entry: fs::DirEntry| {
        let handle = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_NOFOLLOW)
            .open(entry.path())
            .ok()?;
        let found = handle.metadata().ok()?;
        let link = fs::read_link(entry.path()).ok();
        (found.permissions().mode() & 0o005 != 0).then(|| (entry.path(), handle, found, link))
    };
    let public: Vec<_> = entries.flatten().filter_map(open).collect();
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(
        Some("gleaner"),
        path,
        Some("tmpfs"),
        flags,
        Some("mode=755"),
    )?;
    for (entry, handle, found, link) in public {
        if let Some(target) = link {
            symlink(target, &entry)?;
            continue;
        }
        if found.is_dir() {
            fs::create_dir(&entry)?;
        } else {
            File::create(&entry)?;
        }
        match bind(
            format!("/proc/self/fd/{}", handle.as_raw_fd()).as_ref(),
            &entry,
        ) {
            Ok(()) | Err(Errno::ENOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(make_read_only(path)?)
}
