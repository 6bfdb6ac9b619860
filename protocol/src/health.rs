//! How to tell whether a running task is well.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::task::Command;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub probe: Probe,
    /// From the start of the task to the first check.
    pub delay: Duration,
    /// From the end of one check to the next.
    pub interval: Duration,
    pub timeout: Option<Duration>,
    /// Failures do not count this soon after the start, unless a check has passed.
    pub grace: Duration,
    /// This many failures in a row end the task.
    pub most_failures: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// Passes if it exits with 0. Its variables are added to the task's.
    Command(Command),
    /// Passes on a status from 200 to 399. The URL is on the loopback address.
    Http { url: String },
    /// Passes if the loopback address accepts a connection.
    Tcp { port: u16, ipv6: bool },
}
