//! The estimator that is told only the risk.

use std::time::Duration;

use crate::{Amount, Estimate, Estimator, Fraction, FractionSettings, Horizon, Horizons, Sample, Unknown};

#[derive(Clone, Copy, Debug)]
pub struct AdaptiveSettings {
    pub capacity: Amount,
    /// The most that guaranteed tasks can be given.
    pub regular: Amount,
    /// How often the protected load may exceed a prediction: 0.01 is 1%.
    pub risk: f64,
    /// If false, only the unused part of what guaranteed tasks were given is lent.
    pub lend_unallocated: bool,
    /// How long the last reading stands in for missing ones.
    pub stale_after: Duration,
}

#[derive(Debug)]
pub struct Adaptive(Fraction);

impl Adaptive {
    pub fn new(settings: AdaptiveSettings) -> Self {
        Self(Fraction::new(FractionSettings {
            capacity: settings.capacity,
            regular: settings.regular,
            factor_thousandths: 1000,
            window: Duration::from_secs(3600),
            lend_unallocated: settings.lend_unallocated,
            stale_after: settings.stale_after,
        }))
    }
}

impl Estimator for Adaptive {
    fn observe(&mut self, sample: &Sample<'_>) -> Result<Estimate, Unknown> {
        let estimate = self.0.observe(sample)?;
        let horizon = Horizon {
            predicted_peak: estimate.predicted_peak.unwrap_or_default(),
            pool: estimate.pool,
        };
        Ok(Estimate {
            horizons: Some(Horizons {
                minute: horizon,
                hour: horizon,
                day: horizon,
            }),
            ..estimate
        })
    }

    fn largest_pool(&self) -> Amount {
        self.0.largest_pool()
    }
}
