//! From the kernel's readings to the pool, and to the tiers' limits.

mod meter;
pub(crate) mod regular;
pub(crate) mod reporter;
mod sampler;
pub(crate) mod tiers;

pub(crate) use meter::Measurement;
pub(crate) use sampler::{Gauge, Lender};
pub(crate) use tiers::Tiers;
