//! Samples in, predicted peak and pool out.
//!
//! Nothing here does I/O or reads a clock, so a live host and a recorded trace go through the
//! same code.

mod amount;
mod fixed;
mod fraction;
mod sample;
mod window;

pub use amount::Amount;
pub use fixed::Fixed;
pub use fraction::{Fraction, FractionSettings};
pub use sample::{Available, Load, Reading, Sample, TaskSample};

pub trait Estimator: Send {
    /// Takes samples in order of time.
    fn observe(&mut self, sample: &Sample<'_>) -> Result<Estimate, Unknown>;

    /// No sample makes the pool larger than this.
    fn largest_pool(&self) -> Amount;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// The revocable total, what revocable tasks hold included.
    pub pool: Amount,
    /// Of the protected load, if the estimator predicts one.
    pub predicted_peak: Option<Amount>,
}

/// Why there is no estimate. Nothing new may be lent until there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    NoRecentReading,
    AbsurdReading,
}

impl std::fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NoRecentReading => "there is no recent reading of the host's use",
            Self::AbsurdReading => "the readings of the host's use are impossible",
        })
    }
}
