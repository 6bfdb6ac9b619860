//! Sliding maxima, in constant amortised time.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Amount;

/// The largest value in a window. The latest value stays, however old it is.
#[derive(Debug, Default)]
pub(crate) struct Peak {
    /// Times rise and values fall: a value below a later one can never be the peak again.
    candidates: VecDeque<(Duration, u64)>,
}

impl Peak {
    pub(crate) fn record(&mut self, time: Duration, value: u64, window: Duration) {
        while self
            .candidates
            .pop_back_if(|(_, earlier)| *earlier <= value)
            .is_some()
        {}
        let expired = |(then, _): &mut (Duration, u64)| time.saturating_sub(*then) >= window;
        while self.candidates.pop_front_if(expired).is_some() {}
        self.candidates.push_back((time, value));
    }

    pub(crate) fn get(&self) -> u64 {
        self.candidates.front().map_or(0, |(_, value)| *value)
    }
}

#[derive(Debug, Default)]
pub(crate) struct AmountPeak {
    millicpus: Peak,
    mem_bytes: Peak,
}

impl AmountPeak {
    pub(crate) fn record(&mut self, time: Duration, amount: Amount, window: Duration) {
        self.millicpus.record(time, amount.millicpus, window);
        self.mem_bytes.record(time, amount.mem_bytes, window);
    }

    pub(crate) fn get(&self) -> Amount {
        Amount {
            millicpus: self.millicpus.get(),
            mem_bytes: self.mem_bytes.get(),
        }
    }
}
