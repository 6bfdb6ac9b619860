//! The light master: cluster state, allocator, store, job queue, and the APIs that reach them.
//!
//! `state` and all beneath it (`cluster`, `allocator`, `jobs`) decide, with no I/O and no clock.
//! `mesos` and `control` translate to and from the wire. `server` does the I/O.

mod allocator;
mod auth;
mod clock;
mod cluster;
mod config;
mod control;
mod ids;
mod jobs;
mod mesos;
mod scheduler;
mod server;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use config::Config;
pub use server::{Failure, Master, StartError, start};
