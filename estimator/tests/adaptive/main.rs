//! The adaptive estimator on generated hosts and on a recorded one.

#![allow(clippy::unwrap_used)]

mod calibration;
mod host;
mod live;
mod memory;
mod recorded;
mod rules;
