//! One load of one resource, and its predicted peak at each horizon.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecaster::{Forecaster, Now, Shape};
use super::record::Appetite;
use super::rhythm::Rhythm;
use super::tasks::Departure;

/// The minute, the hour and the day.
pub(super) type PerHorizon<T> = [T; 3];

const SHAPES: PerHorizon<Shape> = [
    // A rise that comes once a day is too rare to matter to a minute, so it has no rhythm.
    Shape {
        step_seconds: 5,
        old_peak_shares: &[0.3],
        old_peak_steps: 12.0,
        days_back: &[],
        caution_steps: 12.0,
        caution: 0.012,
    },
    Shape {
        step_seconds: 300,
        old_peak_shares: &[0.55, 0.2, 0.85],
        old_peak_steps: 216.0,
        days_back: &[1, 2, 7, 14],
        caution_steps: 5.0,
        caution: 0.025,
    },
    Shape {
        step_seconds: 7200,
        old_peak_shares: &[0.55, 0.2, 0.85],
        old_peak_steps: 84.0,
        days_back: &[7, 14],
        caution_steps: 12.0,
        caution: 0.05,
    },
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub clock: Duration,
    pub wall: Duration,
    pub load: u64,
    /// To predict this much is to lend nothing.
    pub ceiling: u64,
    /// The amount that margins are weighed against.
    pub scale: u64,
    /// What tasks with too short a history might add to the load.
    pub newcomers: PerHorizon<f32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Series {
    rhythm: Rhythm,
    forecasters: PerHorizon<Forecaster>,
}

impl Series {
    pub fn observe(&mut self, moment: &Moment, appetite: Appetite) -> PerHorizon<u64> {
        let load = moment.load as f32;
        self.rhythm.record(moment.wall, load);
        let mut at_least = load;
        std::array::from_fn(|span| {
            let now = Now {
                seconds: moment.clock.as_secs(),
                load,
                ceiling: moment.ceiling as f32,
                scale: (moment.scale as f32).max(1.0),
                newcomers: moment.newcomers[span],
                at_least,
            };
            at_least = self.forecasters[span].observe(&SHAPES[span], &now, &self.rhythm, appetite);
            if at_least >= now.ceiling {
                return moment.ceiling.max(moment.load);
            }
            whole(at_least).min(moment.ceiling).max(moment.load)
        })
    }

    /// The minute drops all that a departed task used. The hour and the day drop only what it
    /// used for long, since where short tasks have run more are likely to.
    pub fn forget(&mut self, departure: Departure) {
        let [minute, hour, day] = &mut self.forecasters;
        minute.lower(departure.recent_peak);
        hour.lower(departure.lasting_use);
        day.lower(departure.lasting_use);
        self.rhythm.lower(departure.lasting_use, departure.lifetime);
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the cast saturates, and a fraction of a byte is nothing"
)]
fn whole(amount: f32) -> u64 {
    amount as u64
}
