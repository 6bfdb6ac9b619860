//! Clearing a host of what a stopped agent left running.

use std::path::Path;
use std::time::Duration;

use crate::StartError;
use crate::disk::StateDir;

const GRACE: Duration = Duration::from_secs(10);

/// Ends the tasks and removes the cgroups. Returns how many containers still ran. It blocks.
pub fn tear_down(state_dir: &Path) -> Result<usize, StartError> {
    if state_dir.try_exists().is_ok_and(|exists| !exists) {
        return Ok(0);
    }
    // Its lock keeps an agent out, which would make the cgroups again.
    let state = StateDir::open(state_dir)?;
    Ok(gleaner_isolator::dismantle(&state.path, GRACE)?)
}
