//! Whether the packaged master, under its own account and confined, can read the files that it is given.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gleaner_master::Config;
use nix::unistd::{Gid, User, getgrouplist};

use super::{Finding, quoted};
use crate::settings::check::SYSTEM_FILE;

/// By its unit's `ProtectHome=` and `PrivateTmp=`.
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

struct Account {
    uid: u32,
    groups: Vec<u32>,
}

impl Account {
    fn of_the_master() -> Option<Self> {
        let user = User::from_name("gleaner").ok()??;
        let groups = getgrouplist(c"gleaner", user.gid).ok()?;
        Some(Self {
            uid: user.uid.as_raw(),
            groups: groups.into_iter().map(Gid::as_raw).collect(),
        })
    }

    /// The file if it cannot be read, or else the nearest directory above it that cannot be entered.
    fn barrier<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.ancestors().find(|part| {
            let needed: u32 = if *part == file { 0o4 } else { 0o1 };
            fs::metadata(part).is_ok_and(|found| {
                let shift = if found.uid() == self.uid {
                    6
                } else if self.groups.contains(&found.gid()) {
                    3
                } else {
                    0
                };
                (found.mode() >> shift) & needed == 0
            })
        })
    }

    fn judge(&self, named: &Path) -> Option<Finding> {
        let real = named.canonicalize().ok()?;
        let path = quoted(named);
        let copy = format!(
            "install -m 640 -g gleaner {path} /etc/gleaner/    # and name the copy in the settings"
        );
        let hidden =
            (HIDDEN.into_iter()).find(|dir| named.starts_with(dir) || real.starts_with(dir));
        let (why, fix) = match (hidden, self.barrier(named).or(self.barrier(&real))) {
            (Some(dir), _) => (format!("its unit hides {dir}"), copy),
            (None, Some(dir)) if dir.is_dir() => {
                (format!("its account cannot enter {}", dir.display()), copy)
            }
            (None, Some(_)) => (
                "its account has no permission".to_owned(),
                format!("chgrp gleaner {path} && chmod g+r {path}"),
            ),
            (None, None) => return None,
        };
        let found = format!("the master cannot read {}: {why}", named.display());
        let lost = "the master neither starts nor reloads";
        Some(Finding::error("permissions", found, lost, fix))
    }
}

pub fn unreadable(master: &Config) -> Vec<Finding> {
    let Some(account) = Account::of_the_master() else {
        return Vec::new();
    };
    let named = [
        &Some(PathBuf::from(SYSTEM_FILE)),
        &master.credentials,
        &master.acls,
        &master.tls_cert,
        &master.tls_key,
        &master.tls_ca,
    ];
    let files = named.into_iter().flatten();
    files.filter_map(|file| account.judge(file)).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_closed_directory_bars_the_way_to_an_open_file_except_for_its_group() {
        let dir = tempfile::tempdir().unwrap();
        let key = dir.path().join("key");
        fs::write(&key, "").unwrap();
        let chmod = |path: &Path, mode| {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        };
        let owner = fs::metadata(&key).unwrap();
        let account = |groups| Account {
            uid: owner.uid() + 1,
            groups,
        };
        let (stranger, member) = (account(vec![]), account(vec![owner.gid()]));
        chmod(dir.path(), 0o710);
        chmod(&key, 0o640);
        assert_eq!(stranger.barrier(&key), Some(key.as_path()));
        assert!(
            member
                .barrier(&key)
                .is_none_or(|it| !it.starts_with(dir.path()))
        );
        chmod(&key, 0o644);
        assert_eq!(stranger.barrier(&key), Some(dir.path()));
    }
}
