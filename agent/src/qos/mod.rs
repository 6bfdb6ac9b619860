//! Takes memory back when the protected load needs it.

mod headroom;
pub(crate) mod watchdog;

use std::time::Duration;

pub use headroom::{HeadroomPolicy, margin_for};

/// Pure. Times are since any fixed origin.
pub trait QosPolicy: Send {
    /// Sees every reading of the headroom, and says whether the containers are worth reading.
    fn is_concerned(&mut self, headroom_bytes: u64) -> bool;

    fn correct(&mut self, now: Duration, situation: &Situation) -> Vec<Correction>;

    fn next_look(&self, headroom_bytes: u64) -> Duration;
}

#[derive(Clone, Debug)]
pub struct Situation {
    /// Read after the containers, so that memory being freed is never missed by both.
    pub headroom_bytes: u64,
    pub revocable: Vec<Borrower>,
}

/// A revocable container whose memory is known.
#[derive(Clone, Copy, Debug)]
pub struct Borrower {
    /// Rises with the time of launch.
    pub key: u64,
    pub working_set_bytes: u64,
    /// The part of the working set that may outlive the container.
    pub shared_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Correction {
    Kill { key: u64, why: String },
}
