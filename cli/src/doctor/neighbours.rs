//! The checks of other daemons that get in gleaner's way.

use std::collections::BTreeSet;
use std::path::Path;

use super::Finding;

/// Each program's name is also its unit's.
const OOM_DAEMONS: [&str; 4] = ["earlyoom", "nohang", "oomd", "systemd-oomd"];
const ENGINES: [&str; 3] = ["containerd", "dockerd", "lxd"];

/// An engine that is not running may be started by its socket.
pub fn has_engine_socket() -> bool {
    let sockets = ["/run/docker.sock", "/run/podman/podman.sock"];
    sockets.iter().any(|socket| Path::new(socket).exists())
}

pub fn judge(programs: &BTreeSet<String>, has_engine_socket: bool) -> Vec<Finding> {
    let runs = |name: &&str| programs.contains(*name);
    let rivals = OOM_DAEMONS.into_iter().filter(runs).map(|name| {
        Finding::warning(
            "oom daemons",
            format!("{name} is running"),
            "it may kill before gleaner acts and by rules of its own: a service, or a job that then counts as failed and not as revoked",
            format!("systemctl mask --now {name}"),
        )
    });
    let mut findings: Vec<_> = rivals.collect();
    if findings.is_empty() {
        findings.push(Finding::ok("oom daemons", "no other is running"));
    }
    let engine = ENGINES.into_iter().rev().find(runs);
    findings.push(match engine.or(has_engine_socket.then_some("a container engine")) {
        Some(engine) => Finding::warning(
            "escapes",
            format!("{engine} takes work on this host"),
            "work that a task hands to it escapes the task and becomes host load: it is not limited or taken back, and it shrinks the pool",
            "gpasswd --delete USER docker    # for each user whose jobs must stay within their tasks",
        ),
        None => Finding::ok(
            "escapes",
            "no dockerd is running; work handed to such a daemon escapes its task and becomes host load",
        ),
    });
    findings
}

#[cfg(test)]
mod tests {
    use super::super::Level;
    use super::*;

    fn warnings(programs: &[&str], socket: bool) -> Vec<String> {
        let programs = programs.iter().map(ToString::to_string).collect();
        let findings = judge(&programs, socket).into_iter();
        findings
            .filter(|it| it.level != Level::Ok)
            .map(|it| it.found)
            .collect()
    }

    #[test]
    fn only_the_daemons_that_matter_are_named() {
        assert!(warnings(&["nginx", "oom_reaper"], false).is_empty());
        assert_eq!(
            warnings(&["containerd", "dockerd", "systemd-oomd"], true),
            ["systemd-oomd is running", "dockerd takes work on this host"]
        );
        assert_eq!(warnings(&[], true).len(), 1);
    }
}
