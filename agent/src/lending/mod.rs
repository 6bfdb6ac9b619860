//! From the kernel's readings to the pool, and to the tiers' limits.

pub(crate) mod gate;
pub(crate) mod hours;
mod memory;
mod meter;
mod onlooker;
pub(crate) mod regular;
pub(crate) mod reporter;
mod sampler;
pub(crate) mod tiers;

pub(crate) use meter::Measurement;
pub(crate) use onlooker::Onlooker;
pub(crate) use sampler::{Gauge, Lender};
pub(crate) use tiers::Tiers;
