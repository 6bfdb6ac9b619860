//! What an agent tells of itself for `status`, `top` and `why`. `proto/gleaner/insight.proto`
//! describes it.

use std::time::Duration;

pub use crate::generated::gleaner::insight::*;

impl Service {
    pub fn is_configured(&self) -> bool {
        self.probed || self.keep_free_millicpus > 0 || self.keep_free_bytes > 0
    }
}

impl Intervention {
    pub fn is_in_force(&self) -> bool {
        self.until_ms.is_none()
    }

    pub fn is_on_tier(&self) -> bool {
        self.container_id.is_empty()
    }

    /// Reads well after "it was".
    pub fn participle(&self) -> &str {
        match (self.step.as_str(), self.shortage.as_str()) {
            ("throttle", "disk_io") => "throttled on disk",
            ("throttle", "network") => "throttled on the network",
            ("throttle", _) => "throttled",
            ("reclaim", _) => "made to give memory back",
            ("freeze", _) => "frozen",
            ("page_out", _) => "paged out",
            ("ask_to_stop", _) => "asked to stop",
            ("kill", _) => "killed",
            (newer, _) => newer,
        }
    }
}

/// A span of time in its two largest units.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// From one time in milliseconds to a later one.
pub fn between(from_ms: u64, to_ms: u64) -> String {
    brief(Duration::from_millis(to_ms.saturating_sub(from_ms)))
}
