//! Removes a tree that a task made. Unlike `fs::remove_dir_all`, this enters no mount and needs
//! the same stack and descriptors however deep the tree is. Neither follows a symlink.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::NixPath;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstat};
use nix::unistd::{UnlinkatFlags, setfsgid, setfsuid, unlinkat};
use uuid::Uuid;

pub(super) const DIRECTORY: OFlag = OFlag::O_DIRECTORY
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

/// A missing tree is no error. No task may be able to write to the parent of `path`.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    if remove_leaf(AT_FDCWD, path)? {
        return Ok(());
    }
    let top = openat(AT_FDCWD, path, DIRECTORY, Mode::empty())?;
    let owner = fstat(&top)?;
    if gleaner_isolator::effective_uid() == 0 && owner.st_uid != 0 {
        // A task can move into its sandbox what it could not delete, and root must not do it for it.
        fchmod(&top, Mode::S_IRWXU)?;
        let as_owner = || become_user(owner.st_uid, owner.st_gid).and_then(|()| empty(&top));
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, as_owner)?
                .join()
                .unwrap_or(Err(Errno::EIO.into()))
        })?;
    } else {
        empty(&top)?;
    }
    Ok(unlinkat(AT_FDCWD, path, UnlinkatFlags::RemoveDir)?)
}

/// Leaves this thread, for the rest of its life, with only that user's rights to files.
fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    // SAFETY: an empty list is not read. libc's wrapper would change every thread's groups.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_setgroups, 0, std::ptr::null::<libc::gid_t>())
    })?;
    setfsgid(gid.into());
    setfsuid(uid.into());
    // These calls report no errors, only the id that was in force.
    if setfsuid(uid.into()).as_raw() == uid {
        Ok(())
    } else {
        Err(Errno::EPERM.into())
    }
}

fn empty(top: &OwnedFd) -> io::Result<()> {
    // Each pass removes one level, and lifts what lay beneath it to the top.
    loop {
        let (mut progress, mut failure) = (false, Ok(()));
        for name in names(top)? {
            match dissolve(top, &name, &mut progress) {
                Ok(()) => progress = true,
                Err(error) => failure = Err(error),
            }
        }
        if !progress {
            return Ok(failure?);
        }
    }
}

fn dissolve(top: &OwnedFd, name: &CStr, progress: &mut bool) -> nix::Result<()> {
    if remove_leaf(top.as_fd(), name)? {
        return Ok(());
    }
    let dir = open_on_same_mount(top, name)?;
    for child in names(&dir)? {
        let moved = remove_leaf(dir.as_fd(), child.as_c_str()).and_then(|removed| {
            let new_name = Uuid::new_v4().to_string();
            if removed {
                Ok(())
            } else {
                renameat(&dir, child.as_c_str(), top, new_name.as_str())
            }
        });
        *progress |= moved.is_ok();
    }
    unlinkat(top, name, UnlinkatFlags::RemoveDir)
}

/// False for a directory that has something in it, which is then open to its owner.
fn remove_leaf<P: NixPath + ?Sized>(parent: BorrowedFd<'_>, name: &P) -> nix::Result<bool> {
    let removed = match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => unlinkat(parent, name, UnlinkatFlags::RemoveDir),
        other => other,
    };
    match removed {
        Ok(()) | Err(Errno::ENOENT) => Ok(true),
        // Root needs no permission, and must not chmod a name that could become a symlink.
        Err(Errno::ENOTEMPTY) if acts_as_root() => Ok(false),
        Err(Errno::ENOTEMPTY) => {
            fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink).map(|()| false)
        }
        Err(error) => Err(error),
    }
}

/// An invalid id changes nothing, and so only reads the one in force.
fn acts_as_root() -> bool {
    setfsuid(u32::MAX.into()).is_root()
}

pub(super) fn open_on_same_mount(parent: &OwnedFd, name: &CStr) -> nix::Result<OwnedFd> {
    match openat2(
        parent,
        name,
        OpenHow::new()
            .flags(DIRECTORY)
            .resolve(ResolveFlag::RESOLVE_NO_XDEV),
    ) {
        // An old kernel, or a container's system call filter.
        Err(Errno::ENOSYS | Errno::EPERM) => {
            let dir = openat(parent, name, DIRECTORY, Mode::empty())?;
            if fstat(&dir)?.st_dev == fstat(parent)?.st_dev {
                Ok(dir)
            } else {
                Err(Errno::EXDEV)
            }
        }
        result => result,
    }
}

pub(super) fn names(dir: &OwnedFd) -> nix::Result<Vec<CString>> {
    Dir::openat(dir, ".", DIRECTORY, Mode::empty())?
        .into_iter()
        .map(|entry| entry.map(|entry| entry.file_name().to_owned()))
        .filter(|name| {
            !name
                .as_ref()
                .is_ok_and(|name| matches!(name.to_bytes(), b"." | b".."))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use nix::sys::stat::mkdirat;

    use super::*;

    #[test]
    fn symlinks_are_removed_and_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (tree, precious) = (root.path().join("tree"), root.path().join("precious"));
        fs::create_dir_all(tree.join("a/read-only")).unwrap();
        fs::create_dir(&precious).unwrap();
        fs::write(precious.join("data"), "x").unwrap();
        for link in ["link", "a/link", "a/read-only/link"] {
            symlink(&precious, tree.join(link)).unwrap();
        }
        fs::set_permissions(tree.join("a/read-only"), fs::Permissions::from_mode(0o500)).unwrap();

        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && precious.join("data").exists());
        remove_tree(&tree).unwrap();
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let mut dir = openat(AT_FDCWD, root.path(), DIRECTORY, Mode::empty()).unwrap();
        for _ in 0..1000 {
            mkdirat(&dir, "deep", Mode::S_IRWXU).unwrap();
            dir = openat(&dir, "deep", DIRECTORY, Mode::empty()).unwrap();
        }
        drop(dir);
        remove_tree(&root.path().join("deep")).unwrap();
        assert!(!root.path().join("deep").exists());
    }
}
