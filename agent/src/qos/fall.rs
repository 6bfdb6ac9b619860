//! How fast the headroom is falling.

use std::collections::VecDeque;
use std::time::Duration;

pub(super) const WINDOW: Duration = Duration::from_millis(250);
/// One page fault between two close readings is no trend.
const SHORTEST_SPAN: Duration = Duration::from_millis(4);

/// Measures from the latest peak, so that memory which a kill has just freed hides no fall.
#[derive(Debug, Default)]
pub(super) struct Fall {
    /// Oldest first, and each lower than the one before.
    peaks: VecDeque<(Duration, u64)>,
}

impl Fall {
    pub fn note(&mut self, now: Duration, headroom: u64) {
        // The previous look's reading stays, however old it is. One look may take two.
        while (self.peaks.get(1)).is_some_and(|next| next.0 + SHORTEST_SPAN <= now)
            && self.peaks[0].0 + WINDOW < now
        {
            self.peaks.pop_front();
        }
        while self.peaks.back().is_some_and(|peak| peak.1 <= headroom) {
            self.peaks.pop_back();
        }
        self.peaks.push_back((now, headroom));
    }

    /// How far it would go in `span` at its present pace.
    pub fn over(&self, span: Duration) -> u64 {
        let (bytes, took) = self.latest();
        let scaled = u128::from(bytes) * span.as_micros() / took.max(SHORTEST_SPAN).as_micros();
        u64::try_from(scaled).unwrap_or(u64::MAX)
    }

    /// How far it has really gone within the window.
    pub fn depth(&self) -> u64 {
        self.latest().0.min(self.over(WINDOW))
    }

    fn latest(&self) -> (u64, Duration) {
        (self.peaks.front().zip(self.peaks.back()))
            .map(|(peak, last)| (peak.1 - last.1, last.0.saturating_sub(peak.0)))
            .unwrap_or_default()
    }
}
