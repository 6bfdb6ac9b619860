//! Whether a daemon may believe what it finds in a state directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::geteuid;

/// Refuses a directory that another user could have filled, or could swap for their own. Parts
/// of the path that do not exist yet are no obstacle.
pub fn check_trusted(dir: &Path) -> Result<(), String> {
    // Whoever called sudo is root already.
    let sudoer = std::env::var("SUDO_UID")
        .ok()
        .and_then(|uid| uid.parse().ok());
    check_as(
        dir,
        geteuid().as_raw(),
        sudoer.filter(|_| geteuid().is_root()),
    )
}

fn check_as(dir: &Path, own_uid: u32, sudoer: Option<u32>) -> Result<(), String> {
    let refuse = |path: &Path, problem| {
        Err(format!(
            "cannot keep state in {}: {} {problem}; choose another --state-dir",
            dir.display(),
            path.display()
        ))
    };
    if fs::metadata(dir).is_ok_and(|found| found.mode() & 0o002 != 0) {
        return refuse(dir, "can be written by anyone");
    }
    let resolved = dir.ancestors().find_map(|part| part.canonicalize().ok());
    let parts = dir
        .ancestors()
        .chain(resolved.iter().flat_map(|path| path.ancestors()));
    // In a user namespace, even the root directory may seem to be someone else's.
    let top_uid = fs::metadata("/").map_or(0, |top| top.uid());
    let is_trusted = |uid| [0, own_uid, top_uid].contains(&uid) || Some(uid) == sudoer;
    // An ordinary user's daemon has nothing to lose to the owner of a shared parent but its own state.
    let mut checked = parts.filter(|part| {
        own_uid == 0 || *part == dir || Some(*part) == resolved.as_deref().filter(|_| dir.exists())
    });
    match checked
        .find(|part| fs::symlink_metadata(part).is_ok_and(|found| !is_trusted(found.uid())))
    {
        Some(foreign) => refuse(foreign, "belongs to another user"),
        None => Ok(()),
    }
}
