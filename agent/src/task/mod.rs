//! Containers, from the master's desire to the last acknowledgement.

mod admission;
pub(crate) mod driver;
#[cfg(test)]
mod examples;
mod launch;
mod lifecycle;
mod outbox;
mod outcome;
mod record;
mod registry;
mod user;

pub(crate) use lifecycle::SHUTDOWN_GRACE;
pub(crate) use record::{Origin, Record};
pub(crate) use registry::{Enrolled, Registry, Stage};
