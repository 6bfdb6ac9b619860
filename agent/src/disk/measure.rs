//! The space that a tree takes, when a task may be changing it. No link is followed and no mount
//! is entered.

use std::collections::HashSet;
use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, openat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};

use super::remove::{DIRECTORY, names, open_on_same_mount};

const BLOCK_BYTES: u64 = 512;
/// Each level holds a descriptor.
pub(super) const MOST_DEPTH: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooDeep;

/// What cannot be read counts as nothing: an unknown use ends no task.
pub(super) fn used_bytes(path: &Path, going_on: impl Fn() -> bool) -> Result<u64, TooDeep> {
    let Ok(top) = openat(AT_FDCWD, path, DIRECTORY, Mode::empty()) else {
        return Ok(0);
    };
    let mut total = fstat(&top).map_or(0, |found| bytes(&found));
    let mut linked = HashSet::new();
    let mut open = vec![listed(top)];
    while let Some((dir, left)) = open.last_mut().filter(|_| going_on()) {
        let Some(name) = left.pop() else {
            open.pop();
            continue;
        };
        let Ok(found) = fstatat(&*dir, name.as_c_str(), AtFlags::AT_SYMLINK_NOFOLLOW) else {
            continue;
        };
        if SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT == SFlag::S_IFDIR {
            let Ok(child) = open_on_same_mount(dir, &name) else {
                continue;
            };
            if open.len() >= MOST_DEPTH {
                return Err(TooDeep);
            }
            open.push(listed(child));
        } else if found.st_nlink > 1 && !linked.insert(found.st_ino) {
            continue;
        }
        total = total.saturating_add(bytes(&found));
    }
    Ok(total)
}

fn listed(dir: OwnedFd) -> (OwnedFd, Vec<CString>) {
    let names = names(&dir).unwrap_or_default();
    (dir, names)
}

fn bytes(found: &FileStat) -> u64 {
    u64::try_from(found.st_blocks).map_or(0, |blocks| blocks.saturating_mul(BLOCK_BYTES))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use gleaner_protocol::size::MIB;

    use super::*;

    #[test]
    fn blocks_count_once_and_holes_and_links_not_at_all() {
        let root = tempfile::tempdir().unwrap();
        let (tree, outside) = (root.path().join("tree"), root.path().join("outside"));
        let noise: Vec<u8> = (0..65_536)
            .flat_map(|_| *uuid::Uuid::new_v4().as_bytes())
            .collect();
        fs::create_dir_all(tree.join("a/b")).unwrap();
        for file in [&tree.join("a/b/data"), &outside] {
            fs::write(file, &noise).unwrap();
            File::open(file).unwrap().sync_all().unwrap();
        }
        fs::hard_link(tree.join("a/b/data"), tree.join("again")).unwrap();
        std::os::unix::fs::symlink(root.path(), tree.join("link")).unwrap();
        File::create(tree.join("hole"))
            .unwrap()
            .set_len(1000 * MIB)
            .unwrap();

        assert_eq!(used_bytes(&tree, || true).unwrap() / MIB, 1);
    }

    #[test]
    fn a_tree_too_deep_to_measure_says_so() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("d/".repeat(MOST_DEPTH))).unwrap();
        assert_eq!(used_bytes(root.path(), || true), Err(TooDeep));
    }
}
