//! What an agent can do beyond running a command.
//!
//! An older agent skips the fields that it does not know, and would run a task without what they
//! ask for. So each agent lists its features, and the master sends it nothing that needs another.

use std::collections::BTreeSet;

use crate::task::Command;

pub const DOWNLOADS: &str = "downloads";
pub const EXECUTORS: &str = "executors";
pub const HEALTH_CHECKS: &str = "health checks";
pub const RESERVATIONS: &str = "dynamic reservations";
pub const PAUSING: &str = "pausing";
pub const PRIORITIES: &str = "priorities";
pub const RESIZE: &str = "resizing";
pub const VOLUMES: &str = "volumes";

/// Those of this release's agent.
pub fn all() -> BTreeSet<String> {
    [
        DOWNLOADS,
        EXECUTORS,
        HEALTH_CHECKS,
        PAUSING,
        PRIORITIES,
        RESERVATIONS,
        RESIZE,
        VOLUMES,
    ]
    .map(str::to_owned)
    .into()
}

/// Those without which `command` must not be launched.
pub fn needed_by(command: &Command) -> impl Iterator<Item = &'static str> {
    [
        (DOWNLOADS, !command.downloads.is_empty()),
        (HEALTH_CHECKS, command.health_check.is_some()),
    ]
    .into_iter()
    .filter_map(|(feature, needed)| needed.then_some(feature))
}
