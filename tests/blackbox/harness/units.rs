//! The systemd units that a test's agents made, which lie outside the test's cgroup.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::User;

use super::needs::{SESSION_USER, has_systemd, is_root};

#[derive(Clone, Copy)]
pub enum Manager {
    System,
    SessionUser,
}

impl Manager {
    fn systemctl(self, args: &[&str]) -> String {
        let mut command = Command::new("systemctl");
        if let Self::SessionUser = self {
            let uid = User::from_name(SESSION_USER).unwrap().unwrap().uid.as_raw();
            let runtime = format!("/run/user/{uid}");
            command
                .arg("--user")
                .uid(uid)
                .env("XDG_RUNTIME_DIR", runtime);
        }
        let output = command.args(args).output().expect("cannot run systemctl");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The live units whose description names a state directory beneath `dir`.
    pub fn units_for(self, dir: &Path) -> Vec<String> {
        if !has_systemd() || !is_root() {
            return Vec::new();
        }
        let prefix = format!("{}/", dir.display());
        let listing =
            self.systemctl(&["list-units", "--plain", "--no-legend", "--full", "gleaner*"]);
        let ours = listing.lines().filter(|line| line.contains(&prefix));
        ours.filter_map(|line| line.split_whitespace().next().map(String::from))
            .collect()
    }

    pub fn destroy_units_for(self, dir: &Path) {
        let units = self.units_for(dir);
        if units.is_empty() {
            return;
        }
        let units: Vec<_> = units.iter().map(String::as_str).collect();
        for verb in [&["kill", "--signal=SIGKILL"][..], &["stop"]] {
            self.systemctl(&[verb, &units].concat());
        }
    }
}
