//! The systemd units that a test's agents made, which lie outside the test's cgroup.

use std::path::Path;
use std::process::Command;

use super::needs::{has_systemd, is_root};

fn systemctl(args: &[&str]) -> String {
    let output = Command::new("systemctl")
        .args(args)
        .output()
        .expect("cannot run systemctl");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The live units that were made for a state directory beneath `dir`.
pub fn made_for(dir: &Path) -> Vec<String> {
    if !has_systemd() || !is_root() {
        return Vec::new();
    }
    let prefix = format!("{}/", dir.display());
    let listing = systemctl(&["list-units", "--plain", "--no-legend", "--full", "gleaner*"]);
    let ours = listing.lines().filter(|line| line.contains(&prefix));
    ours.filter_map(|line| line.split_whitespace().next().map(String::from))
        .collect()
}

pub fn destroy(units: &[String]) {
    if units.is_empty() {
        return;
    }
    for verb in [&["kill", "--signal=SIGKILL"][..], &["stop"]] {
        let args: Vec<_> = verb
            .iter()
            .copied()
            .chain(units.iter().map(String::as_str))
            .collect();
        systemctl(&args);
    }
}
